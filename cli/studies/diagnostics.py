"""Signs that a study's ranges or parameters do not do what the user expects."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import optuna
from optuna.distributions import FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.studies.optuna_private import GIVEN_PARAMS_KEY
from evohpo.cli.studies.selection import rank_trials
from evosampler.analysis import (
    BASELINE_KEY,
    SourceList,
    contains,
    estimate_importances,
    get_enqueued_params,
    get_search_space,
    is_reevaluation,
)

MIN_TRIALS, MIN_VALUES = 10, 4
MIN_TOP_COUNT, MAX_TOP_COUNT = 3, 10
# Within this fraction of its range, a value is at the bound.
BOUND_MARGIN = 0.05
# Good trials must lie nearer the bound than bad ones, or the parameter may just not matter.
MIN_RANK_CORRELATION = 0.25
LOG_WIDENING_FACTOR = 10
MIN_EQUAL_PAIRS = 2
# A model of the scores gives an unused parameter a smaller share of their variance than this.
MAX_INEFFECTIVE_SHARE = 1e-5
MAX_COMPARED_TRIALS = 1000


class ReachedBound(NamedTuple):
    parameter: str
    # "low" or "high".
    bound: str
    value: float
    suggestion: float | None


def find_reached_bounds(study: optuna.Study) -> Iterator[ReachedBound]:
    ranked = rank_trials(study) if len(study.directions) == 1 else []
    if len(ranked) < MIN_TRIALS:
        return
    for name, distribution in ranked[0].distributions.items():
        if isinstance(distribution, FloatDistribution | IntDistribution) and _is_wide(distribution):
            trials = [trial for trial in ranked if name in trial.params]
            if side := _find_side(trials, name, distribution):
                yield ReachedBound(
                    name, side, getattr(distribution, side), _widen_bound(distribution, side)
                )


def _is_wide(distribution: FloatDistribution | IntDistribution) -> bool:
    span = distribution.high - distribution.low
    return span > 0 and span >= (MIN_VALUES - 1) * (distribution.step or 0)


def _find_side(
    ranked: list[FrozenTrial], name: str, distribution: FloatDistribution | IntDistribution
) -> str | None:
    values = np.array(
        [distribution.low, distribution.high, *(t.params[name] for t in ranked)], float
    )
    values = np.log(values) if distribution.log else values
    positions = (values[2:] - values[0]) / (values[1] - values[0])
    top_count = np.clip(len(ranked) // 10, MIN_TOP_COUNT, MAX_TOP_COUNT)
    if len(ranked) < MIN_TRIALS or ranked[0].value == ranked[-1].value or not np.ptp(positions):
        return None
    for side, distances in [("low", positions), ("high", 1 - positions)]:
        is_at_bound = distances[:top_count] <= BOUND_MARGIN
        is_clustered = is_at_bound[0] and is_at_bound.mean() > 0.6
        if is_clustered and np.corrcoef(distances, range(len(ranked)))[0, 1] > MIN_RANK_CORRELATION:
            return side
    return None


def _widen_bound(distribution: FloatDistribution | IntDistribution, side: str) -> float | None:
    """None where a wider range would change the parameter's sign."""
    low, high, is_integer = distribution.low, distribution.high, isinstance(distribution.low, int)
    factor = min(high / low, LOG_WIDENING_FACTOR) if distribution.log else LOG_WIDENING_FACTOR
    if side == "high":
        bound = high * factor if distribution.log else 2 * high - low
    elif distribution.log or 0 < low <= high - low:
        bound = max(low // factor, 1) if is_integer else low / factor
    else:
        bound = 2 * low - high if low else low
    return None if bound == low else round(bound) if is_integer else float(f"{bound:.6g}")


def count_tied_trials(trials: Sequence[FrozenTrial]) -> int:
    """The number of complete trials, if they have other parameters and all one score."""
    complete = [t for t in trials if t.state is TrialState.COMPLETE and not is_reevaluation(t)]
    is_tied = all(trial.values == complete[0].values for trial in complete)
    is_varied = any(trial.params != complete[0].params for trial in complete)
    return len(complete) if is_tied and is_varied else 0


def find_ineffective_parameters(trials: Sequence[FrozenTrial]) -> list[str]:
    """Those whose change alone never changed a score, or that a model of the scores ignores."""
    complete = [t for t in trials if t.state is TrialState.COMPLETE and not is_reevaluation(t)]
    complete = complete[:MAX_COMPARED_TRIALS]
    space = get_search_space(complete)
    if len(space) < 2 or count_tied_trials(complete):
        return []
    pair_counts = {name: _count_equal_pairs(complete, name) for name in space}
    names = [name for name, count in pair_counts.items() if count and count >= MIN_EQUAL_PAIRS]
    undecided = [
        name for name, count in pair_counts.items() if count is not None and name not in names
    ]
    if undecided and len(complete[0].values) == 1 and len(complete) >= 5 * len(space):
        shares, _, is_reliable = estimate_importances(complete, lambda trial: trial.values[0])
        is_everywhere = {name for name in undecided if all(name in t.params for t in complete)}
        names += [n for n in is_everywhere if is_reliable and shares[n] < MAX_INEFFECTIVE_SHARE]
    return sorted(names)


def _count_equal_pairs(trials: Sequence[FrozenTrial], name: str) -> int | None:
    """Pairs that differ only in `name`. None if the scores of any such pair differ."""
    groups: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for trial in (trial for trial in trials if name in trial.params):
        others = repr(sorted(item for item in trial.params.items() if item[0] != name))
        groups[others][repr(trial.params[name])] = trial.values
    if any(len({tuple(values) for values in group.values()}) > 1 for group in groups.values()):
        return None
    return sum(len(group) - 1 for group in groups.values())


def describe_enqueued_params(trial: FrozenTrial) -> Iterator[str]:
    given = trial.system_attrs.get(GIVEN_PARAMS_KEY) if BASELINE_KEY in trial.user_attrs else None
    if given and (absent := sorted(trial.params.keys() - given.keys())):
        yield f"--baseline does not give {', '.join(absent)}, so the center of the range stands in."
    enqueued = get_enqueued_params(trial)
    if unused := sorted(enqueued.keys() - trial.params.keys()):
        yield f"Trial {trial.number} did not use its enqueued {', '.join(unused)}."
    for name in enqueued.keys() & trial.params.keys():
        if not contains(distribution := trial.distributions[name], trial.params[name]):
            yield (
                f"Trial {trial.number} has the enqueued {name}={trial.params[name]}, outside "
                f"{distribution}, so it cannot be the best trial."
            )


def describe_warm_start(sources: SourceList, names: Collection[str]) -> Iterator[str]:
    """`names` are the study's own parameters."""
    source_names = {name for source in sources for params in source["params"] for name in params}
    for name in sorted(source_names.difference(names)):
        similar = difflib.get_close_matches(name, set(names) - source_names, 1)
        hint = f" Did you mean {similar[0]}?" if similar else ""
        yield f"--warm-start has the parameter {name}, which this study has not used.{hint}"
    if unshared := sorted(set(names) - source_names):
        yield f"--warm-start says nothing of {', '.join(unshared)}."
