"""Signs that a study's parameters do not do what the user expects."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from optuna.trial import FrozenTrial, TrialState

from evosampler._core.sources import Source
from evosampler._importance import estimate_importances
from evosampler._optuna.private import contains, get_enqueued_params
from evosampler._optuna.reevaluations import is_reevaluation
from evosampler._optuna.trials import get_search_space

MIN_EQUAL_PAIRS = 2
# A model of the scores gives an unused parameter a smaller share of their variance than this.
MAX_INEFFECTIVE_SHARE = 1e-5
MAX_COMPARED_TRIALS = 1000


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
    enqueued = get_enqueued_params(trial)
    if unused := sorted(enqueued.keys() - trial.params.keys()):
        yield f"Trial {trial.number} did not use its enqueued {', '.join(unused)}."
    for name in enqueued.keys() & trial.params.keys():
        if not contains(distribution := trial.distributions[name], trial.params[name]):
            yield (
                f"Trial {trial.number} has the enqueued {name}={trial.params[name]}, outside "
                f"{distribution}, so it cannot be the best trial."
            )


def describe_warm_start(sources: Sequence[Source], names: Collection[str]) -> Iterator[str]:
    """`names` are the study's own parameters."""
    source_names = {name for source in sources for params in source["params"] for name in params}
    for name in sorted(source_names.difference(names)):
        similar = difflib.get_close_matches(name, set(names) - source_names, 1)
        hint = f" Did you mean {similar[0]}?" if similar else ""
        yield f"--warm-start has the parameter {name}, which this study has not used.{hint}"
    if unshared := sorted(set(names) - source_names):
        yield f"--warm-start says nothing of {', '.join(unshared)}."
