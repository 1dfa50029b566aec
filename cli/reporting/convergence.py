"""A study's best result so far, against the budget that it has spent."""

import math
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.studies.optuna_private import compute_hypervolume
from evohpo.cli.studies.progress import get_trial_times, is_counted
from evohpo.cli.studies.records import require_settings
from evohpo.objectives.errors import InputError
from evosampler.analysis import get_cost, get_losses, is_reevaluation, select_best_trials

# The reference point lies this fraction of the fronts' span beyond their worst values.
REFERENCE_MARGIN = 0.1


class Run(NamedTuple):
    """A study's trials within a budget, and the budget that was spent at each one's end."""

    study: optuna.Study
    costs: list[float]
    trials: list[FrozenTrial]
    best_trials: list[FrozenTrial]

    @classmethod
    def from_study(
        cls, study: optuna.Study, total: int, timeout: float | None, trainings: float | None
    ) -> "Run":
        first_counted = require_settings(study).failures_counted_from
        times = [
            entry
            for entry in get_trial_times(study)
            if is_counted(entry[0], first_counted) and not is_reevaluation(entry[0])
        ]
        points = [
            (float(count), trial) for count, (trial, _, _) in enumerate(times[:total], start=1)
        ]
        if trainings is not None:
            run_trials = [trial for _, trial in points]
            unit = next((get_cost(t) for t in run_trials if t.state is TrialState.COMPLETE), 1)
            spent = (cost / unit for cost in accumulate(map(get_cost, run_trials)))
            points = [p for p in zip(spent, run_trials, strict=True) if p[0] <= trainings + 1e-9]
        elif timeout is not None:
            # As with --timeout itself, a trial counts if it started in time.
            points = [(min(end, timeout), t) for t, start, end in times[:total] if start <= timeout]
            points.sort(key=lambda point: point[0])
        trials = [trial for _, trial in points]
        if not (best_trials := select_best_trials(trials, study.directions)):
            raise InputError(
                f"The study {study.study_name} has no finite, feasible result. Give more --trials "
                "or --timeout."
            )
        return cls(study, [cost for cost, _ in points], trials, best_trials)

    def sample_losses(self, budgets: Any, reference_point: Any) -> Any:
        """The best loss so far. With a `reference_point`, minus the hypervolume."""
        directions = self.study.directions
        losses = [
            get_losses(t, directions) if select_best_trials([t], directions) else None
            for t in self.trials
        ]
        if reference_point is None:
            curve = [math.inf, *accumulate((loss[0] if loss else math.inf for loss in losses), min)]
        else:
            curve = _track_hypervolume(losses, reference_point)
        return np.array(curve)[np.searchsorted(self.costs, budgets, side="right")]


def find_reference_point(runs: list[Run]) -> Any:
    """One point for all runs, or None with one objective."""
    losses = np.array(
        [get_losses(t, run.study.directions) for run in runs for t in run.best_trials]
    )
    if losses.shape[1] == 1:
        return None
    spans = np.ptp(losses, axis=0)
    return losses.max(axis=0) + REFERENCE_MARGIN * np.where(spans > 0, spans, 1)


def _track_hypervolume(losses: list[tuple[float, ...] | None], reference_point: Any) -> list[float]:
    front, curve = np.empty((0, len(reference_point))), [0.0]
    for loss in losses:
        curve.append(curve[-1])
        if loss and (loss < reference_point).all() and not (front <= loss).all(axis=1).any():
            front = np.vstack([front[~(front >= loss).all(axis=1)], loss])
            curve[-1] = -compute_hypervolume(front, reference_point)
    return curve
