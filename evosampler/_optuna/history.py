"""A cache of the state derived from a study's trials. It reads only new and unfinished trials."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.conditions import Conditions
from evosampler._core.curve import round_down_to_checkpoint
from evosampler._core.duplicates import DuplicateIndex, DuplicateStatus, Params
from evosampler._core.genome import Genome
from evosampler._core.ranges import RangeTracker
from evosampler._core.ranking import Individual, RankClass
from evosampler._core.space_changes import SpaceChangeDetector
from evosampler._core.strategy import State, Strategy
from evosampler._optuna.lineage import get_source_number, get_stored_proposal
from evosampler._optuna.private import CONSTRAINTS_KEY, get_all_trials, get_study_identity
from evosampler._optuna.trials import (
    build_individual,
    get_cost,
    get_fixed_params,
    get_used_params,
    is_counted_trial,
)


@dataclass(frozen=True, slots=True)
class UnfinishedTrial:
    number: int
    known_params: Params
    planned_params: Params
    source_number: int | None
    # None while it waits in the queue.
    cost: float | None


class History(Generic[State]):
    def __init__(
        self,
        strategy: Strategy[State],
        declared_space: dict[str, BaseDistribution],
        paper_rules: bool,
    ) -> None:
        self._paper_rules = paper_rules
        self._declared_space = declared_space
        self._strategy = strategy
        self._reset(None)

    def _reset(self, study_identity: object) -> None:
        self._study_identity = study_identity
        self._current_number = -1
        self._seen_count = 0
        self._unfinished_indices: list[int] = []
        self._last_added: tuple[int, FrozenTrial] | None = None
        self._ranges = RangeTracker(self._paper_rules)
        self._ranges.observe(-1, self._declared_space)
        self._duplicates = DuplicateIndex()
        self._states = [self._strategy.create_initial_state()]
        self._complete: list[Individual] = []
        self._space_changes = SpaceChangeDetector()
        # The number of the first trial in the current space, if the space has changed.
        self._restart_number: int | None = None
        self._scores: set[tuple[object, ...]] = set()
        self._scored_count = 0
        self._name_sets: set[frozenset[str]] = set()
        self._count_at_last_new_name_set = 0
        self._conditions: tuple[int, Genome, Conditions] | None = None
        # Whether the latest complete trial has constraints from a `constraints_func`.
        self.has_constraints_func = False
        self.spent_cost = 0.0
        self.has_pruned_trials = False
        self._grid: tuple[Genome, int, set[tuple[float, ...]]] | None = None
        self.finished: list[Individual] = []
        self.unfinished: list[UnfinishedTrial] = []

    @property
    def space(self) -> dict[str, BaseDistribution]:
        """Single-valued parameters included."""
        return self._ranges.space

    @property
    def genome(self) -> Genome:
        return self._ranges.genome

    @property
    def state(self) -> State:
        """The strategy's state after all finished trials, told in the order of their numbers."""
        for individual in self.finished[len(self._states) - 1 :]:
            state = self._states[-1]
            if individual.number == self._restart_number:
                state = self._strategy.restart(state)
            self._states.append(self._strategy.tell(state, individual))
        return self._states[-1]

    @property
    def current_space_trials(self) -> list[Individual]:
        """The finished trials since the space last gained or lost a parameter."""
        start = bisect.bisect_left(self.finished, self._restart_number or 0, key=lambda i: i.number)
        return self.finished[start:]

    @property
    def is_exhausted(self) -> bool:
        """Whether the space is a grid, and each of its points has a complete trial."""
        genome = self.genome
        if not genome.is_discrete.all() or len(self._name_sets) != 1:
            return False
        if math.prod(genome.n_values.tolist()) > len(self._complete):
            return False
        if self._grid is None or self._grid[0] is not genome:
            self._grid = genome, 0, set()
        _, count, points = self._grid
        values = genome.build_value_matrix([i.params for i in self._complete[count:]])
        is_on_grid = np.isclose(genome.decode(genome.encode(values)), values, 1e-9, 0).all(axis=1)
        points.update(map(tuple, values[is_on_grid].tolist()))
        self._grid = genome, len(self._complete), points
        return len(points) >= math.prod(genome.n_values.tolist())

    @property
    def is_flat(self) -> bool:
        """Whether several trials have finished, and all failed or all the rest scored the same."""
        if len(self.finished) < 2 or self._scored_count == 1:
            return False
        return len(self._scores) < 2

    @property
    def conditions(self) -> Conditions:
        if len(self._name_sets) < 2:
            size = 0
        else:
            checkpoint = round_down_to_checkpoint(len(self._complete))
            size = max(checkpoint, self._count_at_last_new_name_set)
        if self._conditions is None or self._conditions[:2] != (size, self.genome):
            individuals = self._complete[self._space_changes.start_index : size]
            values = self.genome.build_value_matrix([i.params for i in individuals])
            self._conditions = size, self.genome, Conditions(self.genome, values)
        return self._conditions[2]

    def is_synced(self, study: Study, current_number: int) -> bool:
        is_same_study = self._study_identity == get_study_identity(study)
        return is_same_study and self._current_number == current_number

    def sync(self, study: Study, current_number: int) -> None:
        """Update the cache from storage, excluding trial `current_number`."""
        trials = get_all_trials(study)
        if not self._is_cache_valid(study, trials):
            self._reset(get_study_identity(study))
        indices = [*self._unfinished_indices, *range(self._seen_count, len(trials))]
        self._seen_count = len(trials)
        self._unfinished_indices = []
        self._current_number = current_number
        unfinished = []
        for index in indices:
            trial = trials[index]
            if is_counted_trial(trial):
                self._ranges.observe(trial.number, trial.distributions)
                individual = build_individual(trial, study.directions, self.find_source(trial))
                self._add_individual(individual, get_stored_proposal(trial))
                self._last_added = index, trial
                if trial.state is TrialState.COMPLETE:
                    self.has_constraints_func = CONSTRAINTS_KEY in trial.system_attrs
            elif not trial.state.is_finished():
                self._unfinished_indices.append(index)
                if trial.number != current_number:
                    self._ranges.observe(trial.number, trial.distributions)
                    unfinished.append(trial)
        if len(self._name_sets) > 1:
            self._apply_space_changes()
        self.unfinished = [self._build_unfinished_trial(trial) for trial in unfinished]

    def find_source(self, trial: FrozenTrial) -> Individual | None:
        """The pruned trial that `trial` continues, if it is a promotion."""
        if (number := get_source_number(trial)) is None:
            return None
        index = bisect.bisect_left(self.finished, number, key=lambda i: i.number)
        return next((i for i in self.finished[index : index + 1] if i.number == number), None)

    def get_duplicate_status(self, params: Params, number: int) -> DuplicateStatus:
        status = self._duplicates.check_finished(params, number)
        for other in self.unfinished:
            age = number - other.number
            running_status = self._duplicates.check_running(
                params, other.planned_params, other.known_params, age
            )
            status = max(status, running_status)
        return status

    def _apply_space_changes(self) -> None:
        """Restart when a parameter is added or removed: earlier scores are not comparable."""
        changes = self._space_changes
        changes.update(self._complete, self.genome)
        self._ranges.exclude(changes.removed_names)
        restart_number = self._complete[changes.start_index].number if changes.start_index else None
        if restart_number != self._restart_number:
            self._restart_number, self._conditions = restart_number, None
            del self._states[1:]

    def _is_cache_valid(self, study: Study, trials: list[FrozenTrial]) -> bool:
        if get_study_identity(study) != self._study_identity or len(trials) < self._seen_count:
            return False
        if self._last_added is None:
            return True
        # SQLite gives a deleted study's id to the next one.
        index, cached = self._last_added
        stored = trials[index]
        is_same_number = stored.number == cached.number
        return is_same_number and stored.datetime_complete == cached.datetime_complete

    def _add_individual(self, individual: Individual, proposal: Params) -> None:
        index = bisect.bisect(self.finished, individual.number, key=lambda i: i.number)
        self.finished.insert(index, individual)
        del self._states[index + 1 :]
        self.spent_cost += individual.cost
        self.has_pruned_trials |= individual.rank_class is RankClass.PRUNED
        self._duplicates.add(individual)
        proposed = {name: proposal.get(name, value) for name, value in individual.params.items()}
        if proposed != individual.params:
            # The proposal was outside a range, and would be rejected again.
            self._duplicates.add(replace(individual, params=proposed))
        if individual.rank_class is not RankClass.FAILED and len(self._scores) < 2:
            self._scores.add((individual.rank_class, individual.penalty, individual.losses))
            self._scored_count += 1
        if individual.rank_class < RankClass.PRUNED:
            self._complete.append(individual)
            if (names := frozenset(individual.params)) not in self._name_sets:
                self._name_sets.add(names)
                self._count_at_last_new_name_set = len(self._complete)

    def _build_unfinished_trial(self, trial: FrozenTrial) -> UnfinishedTrial:
        known_params = get_fixed_params(trial, self.genome.distributions) | get_used_params(trial)
        planned_params = get_stored_proposal(trial) | known_params
        cost = get_cost(trial) if trial.state is TrialState.RUNNING else None
        return UnfinishedTrial(
            trial.number, known_params, planned_params, get_source_number(trial), cost
        )
