"""Optuna's halving pruners, with their first rung at the objective's first report.

With a lower `min_resource`, the first report passes several rungs, and is cut at each of them.
"""

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.studies.optuna_private import has_automatic_min_resource, set_min_resource


class _FirstReportMixin:
    # The least `min_resource`, as a fraction of a complete trial's steps.
    min_fraction = 0.0
    _is_initialized = False

    def prune(self, study: optuna.Study, trial: FrozenTrial) -> bool:
        if not self._is_initialized and has_automatic_min_resource(self):
            complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            if not (steps := [step for t in complete for step in t.intermediate_values]):
                return False
            set_min_resource(self, max(min(steps), int(max(steps) * self.min_fraction), 1))
            self._is_initialized = True
        return bool(super().prune(study, trial))  # type: ignore[misc]


class HalvingPruner(_FirstReportMixin, optuna.pruners.SuccessiveHalvingPruner):
    # As in Optuna's own estimate.
    min_fraction = 0.01


class HyperbandPruner(_FirstReportMixin, optuna.pruners.HyperbandPruner):
    pass
