"""The public pruner."""

import threading
from contextlib import suppress
from typing import Any

import numpy as np
from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial

from evosampler._core.curve import round_down_to_checkpoint
from evosampler._optuna.history import History
from evosampler._optuna.private import get_study_identity
from evosampler._optuna.trials import build_curve, get_used_params
from evosampler._strategies.stateless import StatelessStrategy

MAX_CACHED_DECISIONS = 1000


class EvoPruner(BasePruner):
    """Stops a trial when its chance of becoming the best is small. It works with any sampler.

    It learns from the study's complete trials how far each step predicts the final value. Where
    their curves tell nothing, it stops nothing.

    Example:
        >>> import optuna
        >>> from evosampler import EvoPruner, EvoSampler
        >>> def objective(trial):
        ...     x = trial.suggest_float("x", -5, 5)
        ...     for step in range(1, 21):
        ...         trial.report(x**2 + 1 / step, step)
        ...         if trial.should_prune():
        ...             raise optuna.TrialPruned
        ...     return x**2
        >>> study = optuna.create_study(sampler=EvoSampler(seed=0), pruner=EvoPruner())
        >>> study.optimize(objective, n_trials=30)
        >>> study.best_value < 0.01, any(t.state.name == "PRUNED" for t in study.trials)
        (True, True)
    """

    __module__ = "evosampler"

    def __init__(self) -> None:
        self._history = History(StatelessStrategy(), {}, paper_rules=False)
        self._decisions: dict[object, bool] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        checkpoint = round_down_to_checkpoint(len(trial.intermediate_values), 5)
        key = get_study_identity(study), trial.number, trial.datetime_start, checkpoint
        with self._lock:
            if len(self._decisions) > MAX_CACHED_DECISIONS:
                self._decisions.clear()
            if key not in self._decisions:
                self._decisions[key] = self._decide(study, trial)
            return self._decisions[key]

    def _decide(self, study: Study, trial: FrozenTrial) -> bool:
        # Only this needs SciPy.
        from evosampler._surrogate.gp import configure_numerics
        from evosampler._surrogate.pruning import should_prune

        if (curve := build_curve(trial, study.directions)) is None:
            return False
        history = self._history
        history.sync(study, trial.number)
        with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
            return should_prune(curve, get_used_params(trial), history.current_space_trials, history.genome)
        return False
