"""Detects that an objective has permanently added or removed a parameter."""

from collections.abc import Sequence

import numpy as np

from evosampler._core.genome import Genome
from evosampler._core.ranking import Individual

# A change counts only if the parameter was absent, or present, for this many trials before it.
MIN_TRIALS_BEFORE_CHANGE = 10


class SpaceChangeDetector:
    """Finds a parameter that appears or disappears at one trial, independently of the others."""

    def __init__(self) -> None:
        # By name: the first and last index among the complete trials, and how many used it.
        self._usage: dict[str, tuple[int, int, int]] = {}
        self._trial_count = 0
        self._confirmed_indices: set[int] = set()
        # The index of the first complete trial in the current space.
        self.start_index = 0
        self.removed_names: set[str] = set()

    def update(self, complete: Sequence[Individual], genome: Genome) -> None:
        if len(complete) == self._trial_count:
            return
        for index in range(self._trial_count, len(complete)):
            for name in complete[index].params:
                first, _, count = self._usage.get(name, (index, index, 0))
                self._usage[name] = first, index, count + 1
        self._trial_count = len(complete)
        self.start_index, self.removed_names = 0, set()
        for name, (first, last, count) in self._usage.items():
            if count != last - first + 1:
                continue
            is_removed = last + 1 < len(complete)
            change_index, duration = (last + 1, count) if is_removed else (first, first)
            if duration >= MIN_TRIALS_BEFORE_CHANGE and self._confirm_change(
                change_index, complete, genome
            ):
                self.start_index = max(self.start_index, change_index)
                if is_removed:
                    self.removed_names.add(name)

    def _confirm_change(
        self, change_index: int, complete: Sequence[Individual], genome: Genome
    ) -> bool:
        if change_index not in self._confirmed_indices:
            values = genome.build_value_matrix([individual.params for individual in complete])
            columns = zip(values.T, genome.is_choice, strict=True)
            if not any(
                _is_separated(column, change_index, is_choice) for column, is_choice in columns
            ):
                self._confirmed_indices.add(change_index)
        return change_index in self._confirmed_indices


def _is_separated(values: np.ndarray, change_index: int, is_choice: bool) -> bool:
    """Whether `values` from `change_index` on are disjoint from the rest, as in a new branch."""
    before, after = values[:change_index], values[change_index:]
    before, after = before[~np.isnan(before)], after[~np.isnan(after)]
    if not len(before) or len(after) < len(values) - change_index:
        return False
    if is_choice:
        return not np.isin(after, before).any()
    return bool(after.min() > before.max() or after.max() < before.min())
