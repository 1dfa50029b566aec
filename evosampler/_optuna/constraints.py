"""Support for `constraints_func`, as in Optuna's TPE and NSGA-II samplers."""

import math
from collections.abc import Callable, Sequence

from optuna.study import Study
from optuna.trial import FrozenTrial

from evosampler._optuna.private import CONSTRAINTS_KEY, get_constraints, set_system_attr

ConstraintsFunc = Callable[[FrozenTrial], Sequence[float]]


def store_constraints(study: Study, trial: FrozenTrial, constraints_func: ConstraintsFunc) -> None:
    """If `constraints_func` raises, the trial is stored as infeasible."""
    stored = [math.inf]
    try:
        values = list(map(float, constraints_func(trial)))
        if any(map(math.isnan, values)):
            raise ValueError(f"constraints_func returned NaN for trial {trial.number}.")
        stored = values
    finally:
        set_system_attr(study, trial, CONSTRAINTS_KEY, stored)


def require_constraints(study: Study, trial: FrozenTrial) -> None:
    """Optuna treats a trial without constraints as feasible, so it could become the best."""
    if get_constraints(trial):
        return
    set_system_attr(study, trial, CONSTRAINTS_KEY, [math.inf])
    raise ValueError(
        f"The study's earlier trials have constraints from a constraints_func, and trial "
        f"{trial.number} has none, so it is stored as infeasible. Give the sampler the same "
        "constraints_func, or call trial.set_constraint in the objective."
    )
