"""How far a study has come: its trials' counts and costs, and when they ran."""

import bisect
import math
from collections.abc import Callable
from itertools import groupby

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.studies.finite_space import FiniteSpace
from evohpo.cli.studies.records import require_settings
from evohpo.cli.studies.selection import get_current_space
from evosampler import is_interrupted
from evosampler.analysis import get_cost, get_source_number, is_reevaluation, select_best_trials

STATE_NAMES = {
    TrialState.COMPLETE: "complete",
    TrialState.PRUNED: "pruned",
    TrialState.FAIL: "failed",
}


def count_states(trials: list[FrozenTrial]) -> dict[str, int]:
    counts = dict.fromkeys([*STATE_NAMES.values(), "interrupted"], 0)
    for trial in trials:
        if trial.state.is_finished() and not is_reevaluation(trial):
            counts["interrupted" if is_interrupted(trial) else STATE_NAMES[trial.state]] += 1
    return counts


def is_counted(trial: FrozenTrial, failures_counted_from: int) -> bool:
    """Whether the trial counts towards its study's total."""
    if trial.state is TrialState.FAIL:
        return not is_interrupted(trial) and trial.number >= failures_counted_from
    return trial.state.is_finished()


class TrialCounts:
    def __init__(self, study: optuna.Study, is_reevaluating: bool = False) -> None:
        """It counts either the search's trials, or the re-evaluations."""
        self.study, self.is_reevaluating = study, is_reevaluating
        settings = require_settings(study)
        self._failures_counted_from = settings.failures_counted_from
        self._space_start = settings.space_start
        self._space = get_current_space(study)
        self._finite_space = FiniteSpace()
        self._has_trial_in_current_space = False
        self._read_count = 0
        self._unfinished_indices: list[int] = []
        # The trials that count towards the study's total.
        self.finished_count = 0
        self.spent_cost = self.spent_seconds = self.shortest_seconds = 0.0
        # Of a complete trial.
        self.lowest_cost = 0.0
        # The cost of the first complete trial: the unit of --trainings.
        self.training_cost = 0.0
        # Pruned trials that no promotion has continued, while a budget may pay for one.
        self.paused_numbers: set[int | None] = set()
        self.can_promote = False
        self.has_success = is_reevaluating
        self.has_params = False
        self.running: list[FrozenTrial] = []
        self.queued: list[FrozenTrial] = []
        self._front: list[FrozenTrial] = []
        # The finished trials since the best value, or the Pareto front, last improved.
        self.stagnant_count = 0
        self.refresh()

    @property
    def best_trial(self) -> FrozenTrial | None:
        return self._front[0] if self._front and len(self.study.directions) == 1 else None

    @property
    def untried_count(self) -> float:
        """An estimate of the untried configurations, which is zero exactly when none is left."""
        if self.is_reevaluating:
            return len(self.queued) + len(self.running)
        count = self._finite_space.untried_count + len(self.queued)
        count += len(self.paused_numbers) * self.can_promote
        # After an edit, only a new trial shows what the space has become.
        return count if self._has_trial_in_current_space else max(count, 1)

    def count_unstarted(self, total: int) -> int:
        return int(min(total - self.finished_count, self.untried_count)) - len(self.running)

    def refresh(self, on_finished: Callable[[FrozenTrial], object] | None = None) -> None:
        trials = self.study.get_trials(deepcopy=False)
        indices = [*self._unfinished_indices, *range(self._read_count, len(trials))]
        indices = [i for i in indices if is_reevaluation(trials[i]) == self.is_reevaluating]
        self._read_count = len(trials)
        self._unfinished_indices = [i for i in indices if not trials[i].state.is_finished()]
        unfinished = [trials[index] for index in self._unfinished_indices]
        self.queued = [trial for trial in unfinished if trial.state is TrialState.WAITING]
        self.running = [trial for trial in unfinished if trial.state is TrialState.RUNNING]
        counted = [
            trials[index]
            for index in indices
            if is_counted(trials[index], self._failures_counted_from)
        ]
        if on_finished is None:
            self._add_trials(counted)
            return
        for trial in counted:
            self._add_trials([trial])
            on_finished(trial)

    def _add_trials(self, trials: list[FrozenTrial]) -> None:
        self.finished_count += len(trials)
        for trial in trials:
            self.has_success |= trial.state is not TrialState.FAIL
            self.spent_cost += get_cost(trial)
            seconds = trial.duration.total_seconds() if trial.duration else 0
            self.spent_seconds += seconds
            self.paused_numbers.discard(get_source_number(trial))
            if trial.state is TrialState.PRUNED:
                self.paused_numbers.add(trial.number)
            if trial.state is TrialState.COMPLETE:
                self.training_cost = self.training_cost or get_cost(trial)
                self.lowest_cost = min(self.lowest_cost or math.inf, get_cost(trial))
                self.shortest_seconds = min(self.shortest_seconds or seconds, seconds)
            self.has_params |= bool(trial.params)
            self._has_trial_in_current_space |= trial.number >= self._space_start
            self._finite_space.add(trial)
        old_values = {tuple(trial.values) for trial in self._front}
        front = select_best_trials([*self._front, *trials], self.study.directions, self._space)
        self._front = list({tuple(trial.values): trial for trial in reversed(front)}.values())
        if new_numbers := [t.number for t in self._front if tuple(t.values) not in old_values]:
            last_improvement = max(new_numbers)
            self.stagnant_count = sum(trial.number > last_improvement for trial in trials)
        elif self._front:
            self.stagnant_count += len(trials)


def get_trial_times(study: optuna.Study) -> list[tuple[FrozenTrial, float, float]]:
    """Return each finished trial, with the seconds at which it started and ended."""
    run_starts = require_settings(study).run_starts
    trials = [t for t in study.get_trials(deepcopy=False) if t.state.is_finished()]
    times: list[tuple[FrozenTrial, float, float]] = []
    offset = 0.0
    for _, run in groupby(trials, key=lambda trial: bisect.bisect(run_starts, trial.number)):
        origin = None
        for trial in run:
            if trial.datetime_start and trial.datetime_complete:
                start = trial.datetime_start.timestamp()
                origin = start - offset if origin is None else origin
                times.append((trial, start - origin, trial.datetime_complete.timestamp() - origin))
        offset = max((end for _, _, end in times), default=0)
    return times
