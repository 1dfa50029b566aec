"""The public pruner."""

import math
import threading
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial

from evosampler._core.ranking import RankClass
from evosampler._core.validation import validate_minimum
from evosampler._optuna.curves import build_curve_model, build_plan
from evosampler._optuna.history import History
from evosampler._optuna.private import get_study_identity, refresh_system_attrs
from evosampler._optuna.trials import build_individual
from evosampler._strategies.stateless import StatelessStrategy

if TYPE_CHECKING:
    from evosampler._strategies.schedule import BudgetPlan

MAX_CACHED_DECISIONS = 1000
# Without a plan, a curve is examined each time that it has grown by 1 / this.
CHECKPOINT_DIVISOR = 4


class EvoPruner(BasePruner):
    """Stops a trial that is unlikely to become the best. It works with any sampler.

    It learns from the study's curves how far each step predicts the final value. Beside
    EvoSampler no stop is final: that sampler promotes a pruned trial which turns out promising.
    If the sampler has a `cost_budget`, the two divide it between short runs and long ones.

    Args:
        max_resource: The steps of a full training. With it, trials are cut from the start of the
            study. Without it, and without a budget, none is until the curves prove predictive.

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

    def __init__(self, max_resource: int | None = None) -> None:
        if max_resource is not None:
            validate_minimum(1, max_resource=max_resource)
        self.max_resource = max_resource
        self._history = History(StatelessStrategy(), {}, paper_rules=False)
        # By trial, the length of its curve at which it is next examined, and the last decision.
        self._decisions: dict[object, tuple[float, bool]] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), () if self.max_resource is None else (self.max_resource,)

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if (step := trial.last_step) is None:
            return False
        key = get_study_identity(study), trial.number, trial.datetime_start
        with self._lock:
            if len(self._decisions) > MAX_CACHED_DECISIONS:
                self._decisions.clear()
            if step >= self._decisions.get(key, (-math.inf, False))[0]:
                self._decisions[key] = self._decide(study, trial)
            return self._decisions[key][1]

    def _decide(self, study: Study, trial: FrozenTrial) -> tuple[float, bool]:
        """Return the step at which to decide again, and whether to prune until then."""
        # Only this needs SciPy.
        from evosampler._surrogate.gp import configure_numerics
        from evosampler._surrogate.pruning import should_prune

        history, trial = self._history, refresh_system_attrs(study, trial)
        history.sync(study, trial.number)
        running = build_individual(trial, study.directions, source := history.find_source(trial))
        running, step = replace(running, rank_class=RankClass.PRUNED), trial.last_step or 0
        if running.is_exploratory:
            return math.inf, False
        if source and source.curve and step <= source.curve.last_step:
            return source.curve.last_step + 1, False
        next_step = step + 1 + step // CHECKPOINT_DIVISOR
        has_complete = any(i.rank_class < RankClass.PRUNED and i.curve for i in history.finished)
        budget = getattr(study.sampler, "cost_budget", None)
        if not has_complete and not (budget and self.max_resource):
            return next_step, False
        with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
            model = build_curve_model(history, self.max_resource, [running])
            assert model
            if budget:
                return self._follow_plan(build_plan(history, model, budget, [running]), step)
            survivor_count = getattr(study.sampler, "survivor_count", 1)
            # A promotion has been allowed its steps already.
            can_promote = getattr(study.sampler, "supports_promotion", False) and not source
            return next_step, should_prune(
                model, bool(self.max_resource), can_promote, survivor_count
            )
        return next_step, False

    def _follow_plan(self, plan: "BudgetPlan", step: int) -> tuple[float, bool]:
        """A trial stops at each rung, unless the plan would promote it at once."""
        running, steps, length = (
            plan.model.individuals[-1],
            plan.model.steps[-1],
            plan.model.lengths[-1],
        )
        limits = np.maximum(np.round(length * plan.rungs[:-1]), 1)
        passed = running.source.curve.length if running.source and running.source.curve else 0
        next_step = step + min(limits[limits > steps] - steps, default=math.inf)
        if steps >= length or not ((limits > passed) & (limits <= steps)).any():
            return next_step, False
        promotion = plan.choose_promotion()
        if promotion and promotion.source is running:
            return (math.inf if promotion.is_exploratory else next_step), False
        return (step + 1, True) if plan.can_pause() else (math.inf, False)
