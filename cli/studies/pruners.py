"""Optuna's halving pruners, with their first rung at the objective's first report.

With a lower `min_resource`, the first report passes several rungs, and is cut at each of them.
"""

from functools import wraps
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.studies.optuna_private import set_min_resource

# Optuna's own estimate of `min_resource` is this fraction of a complete trial's steps.
AUTO_RESOURCE_FRACTION = 0.01


class HalvingPruner(optuna.pruners.SuccessiveHalvingPruner):
    @wraps(optuna.pruners.SuccessiveHalvingPruner.__init__)  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._is_initialized = "min_resource" in settings

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if not self._is_initialized:
            steps = _get_complete_steps(study)
            if not steps:
                return False
            set_min_resource(self, max(min(steps), int(max(steps) * AUTO_RESOURCE_FRACTION), 1))
            self._is_initialized = True
        return super().prune(study, trial)


class HyperbandPruner(optuna.pruners.HyperbandPruner):
    @wraps(optuna.pruners.HyperbandPruner.__init__)  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._is_initialized = "min_resource" in settings

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if not self._is_initialized:
            steps = _get_complete_steps(study)
            if not steps:
                return False
            set_min_resource(self, max(min(steps), 1))
            self._is_initialized = True
        return super().prune(study, trial)


def _get_complete_steps(study: optuna.Study) -> list[int]:
    trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    return [step for trial in trials for step in trial.intermediate_values]
