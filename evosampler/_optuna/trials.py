"""Reading one Optuna trial, and finding those that only run an earlier one again."""

import math
from collections.abc import Sequence
from datetime import datetime
from itertools import takewhile
from numbers import Real

from optuna.distributions import BaseDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.curve import Curve
from evosampler._core.genome import to_internal
from evosampler._core.ranking import Individual, RankClass
from evosampler._optuna.lineage import is_exploratory, trial_lineage
from evosampler._optuna.private import get_constraints, get_enqueued_params

# The user attribute of a trial that failed for a reason unrelated to its parameters.
INTERRUPTED = "interrupted"
# The system attribute that lists parameters which were suggested, but which the trial never read.
UNUSED_PARAMS_KEY = "evosampler:unused"
COST_KEY = "cost"
# The user attribute of the trial that a search is to beat: "given" by the user, or the "center".
BASELINE_KEY = "baseline"
# User attributes: the index, from 1, and the number of the trial that is run again.
INDEX_KEY, ORIGINAL_KEY = "reevaluation", "reevaluation_of"
# Marks the one repeat that only tests whether the scores are noisy.
CONFIRMATION_KEY = "confirmation"


def is_interrupted(trial: FrozenTrial) -> bool:
    """Whether the trial failed with the INTERRUPTED attribute set, and so does not count."""
    return trial.state is TrialState.FAIL and bool(trial.user_attrs.get(INTERRUPTED))


def is_counted_trial(trial: FrozenTrial) -> bool:
    return trial.state.is_finished() and not is_interrupted(trial)


def get_used_params(trial: FrozenTrial) -> dict[str, float]:
    distributions, unused = trial.distributions, trial.system_attrs.get(UNUSED_PARAMS_KEY, ())
    return {
        name: to_internal(distributions[name], value)
        for name, value in trial.params.items()
        if not distributions[name].single() and name not in unused
    }


def get_search_space(trials: Sequence[FrozenTrial]) -> dict[str, BaseDistribution]:
    """The latest range of each parameter that can vary."""
    oldest_first = sorted(trials, key=lambda trial: trial.number)
    space = {name: d for trial in oldest_first for name, d in trial.distributions.items()}
    return {name: d for name, d in space.items() if not d.single()}


def get_fixed_params(trial: FrozenTrial, space: dict[str, BaseDistribution]) -> dict[str, float]:
    fixed = {}
    for name, value in get_enqueued_params(trial).items():
        try:
            fixed[name] = to_internal(space[name], value)
        except (KeyError, ValueError):
            continue  # The enqueued trial itself reports an invalid value.
    return fixed


def get_losses(trial: FrozenTrial, directions: Sequence[StudyDirection]) -> tuple[float, ...]:
    """The trial's values, negated where they are maximized. A missing value is infinite."""
    values = trial.values or [math.nan] * len(directions)
    losses = []
    for value, direction in zip(values, directions, strict=True):
        loss = -value if direction is StudyDirection.MAXIMIZE else value
        losses.append(math.inf if math.isnan(loss) else loss)
    return tuple(losses)


def get_rank_class(trial: FrozenTrial, directions: Sequence[StudyDirection]) -> RankClass:
    if trial.state is TrialState.PRUNED and trial.last_step is not None:
        return RankClass.PRUNED
    is_finite = all(map(math.isfinite, get_losses(trial, directions)))
    if trial.state is not TrialState.COMPLETE or not is_finite:
        return RankClass.FAILED
    is_feasible = all(value <= 0 for value in get_constraints(trial).values())
    return RankClass.FEASIBLE if is_feasible else RankClass.INFEASIBLE


def get_cost(trial: FrozenTrial) -> float:
    """The user attribute `cost` if it is a valid number, and otherwise the duration in seconds."""
    cost = trial.user_attrs.get(COST_KEY)
    if isinstance(cost, Real) and 0 <= float(cost) < math.inf:
        return float(cost)
    end = trial.datetime_complete or datetime.now()
    return max((end - (trial.datetime_start or end)).total_seconds(), 0.0)


def build_curve(trial: FrozenTrial, directions: Sequence[StudyDirection]) -> Curve | None:
    if not trial.intermediate_values:
        return None
    return Curve(trial.intermediate_values, -1 if directions[0] is StudyDirection.MAXIMIZE else 1)


def build_individual(
    trial: FrozenTrial, directions: Sequence[StudyDirection], source: Individual | None = None
) -> Individual:
    """`source` is the trial that a promotion continues."""
    curve = build_curve(trial, directions)
    if source and source.curve:
        curve = curve.continue_from(source.curve) if curve else source.curve
    rank_class, constraints = get_rank_class(trial, directions), get_constraints(trial)
    penalty = 0.0
    if rank_class is RankClass.PRUNED:
        penalty = float(-(trial.last_step or 0))
    elif rank_class is RankClass.INFEASIBLE:
        penalty = sum(max(value, 0.0) for value in constraints.values())
    lineage_record = trial_lineage(trial)
    return Individual(
        number=trial.number,
        params=get_used_params(trial),
        rank_class=rank_class,
        losses=get_losses(trial, directions),
        penalty=penalty,
        constraints=constraints,
        operator=lineage_record.operator if lineage_record else None,
        parents=lineage_record.parents if lineage_record else (),
        curve=curve,
        cost=get_cost(trial),
        source=source,
        is_exploratory=is_exploratory(trial),
    )


def is_reevaluation(trial: FrozenTrial) -> bool:
    return ORIGINAL_KEY in trial.user_attrs


def get_final_reevaluations(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Those after the last trial of the search. Earlier ones ranked an outdated selection."""
    newest_first = (trial for trial in reversed(trials) if not is_interrupted(trial))
    final_trials = list(takewhile(is_reevaluation, newest_first))[::-1]
    return [trial for trial in final_trials if CONFIRMATION_KEY not in trial.user_attrs]
