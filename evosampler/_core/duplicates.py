"""Detects proposals that duplicate a finished or running trial.

An objective suggests parameters sequentially, so a proposal that matches all parameters of a
trial takes the same code path. The exception is a trial that terminated early.
"""

from collections.abc import Mapping
from enum import IntEnum

from evosampler._core.ranking import Individual, RankClass

Params = Mapping[str, float]
Names = tuple[str, ...]

# For this many trials, a match with a trial that may have terminated early counts as MAYBE.
PARTIAL_MATCH_MAX_AGE = 50


class DuplicateStatus(IntEnum):
    NO = 0
    MAYBE = 1
    YES = 2


class DuplicateIndex:
    def __init__(self) -> None:
        self._finished: dict[Names, dict[tuple[float | None, ...], Individual]] = {}
        self._completed: set[Names] = set()
        self._subsets: dict[Names, list[Names]] = {}
        self._supersets: dict[Names, list[Names]] = {}

    def add(self, individual: Individual) -> None:
        params = individual.params
        names = tuple(sorted(params))
        if not names:
            return
        if names not in self._finished:
            self._register_names(names)
        for subset in self._subsets[names]:
            earlier = self._finished[subset].get(tuple(map(params.get, subset)))
            if earlier and earlier.rank_class < RankClass.PRUNED:
                # The objective has a new parameter, so the earlier trials are not duplicates.
                self._finished[subset].clear()
        self._finished[names][tuple(map(params.get, names))] = individual
        if individual.rank_class < RankClass.PRUNED:
            self._completed.add(names)

    def check_finished(self, params: Params, number: int) -> DuplicateStatus:
        status = DuplicateStatus.NO
        for names, trials in self._finished.items():
            match = trials.get(tuple(map(params.get, names)))
            if match is None:
                continue
            if match.rank_class < RankClass.PRUNED or not self._supersets[names]:
                return DuplicateStatus.YES
            if self._has_extension(match.params, self._supersets[names]):
                continue
            # A single parameter often selects a branch, which one failure must not exclude.
            if names in self._completed and len(names) > 1:
                return DuplicateStatus.YES
            if number - match.number <= PARTIAL_MATCH_MAX_AGE:
                status = DuplicateStatus.MAYBE
        return status

    def check_running(
        self, params: Params, planned_params: Params, known_params: Params, age: int
    ) -> DuplicateStatus:
        if len(planned_params) > len(known_params) and planned_params.items() <= params.items():
            return DuplicateStatus.YES
        if not known_params or not known_params.items() <= params.items():
            return DuplicateStatus.NO
        if len(known_params) == len(params):
            return DuplicateStatus.YES
        supersets = [names for names in self._finished if known_params.keys() < set(names)]
        if age > PARTIAL_MATCH_MAX_AGE or self._has_extension(known_params, supersets):
            return DuplicateStatus.NO
        return DuplicateStatus.MAYBE if supersets else DuplicateStatus.YES

    def _has_extension(self, params: Params, supersets: list[Names]) -> bool:
        """Whether a finished trial had all of `params` and additional parameters."""
        return any(
            params.items() <= other.params.items()
            for names in supersets
            for other in self._finished[names].values()
        )

    def _register_names(self, names: Names) -> None:
        self._subsets[names] = [other for other in self._finished if set(other) < set(names)]
        self._supersets[names] = [other for other in self._finished if set(other) > set(names)]
        for other in self._subsets[names]:
            self._supersets[other].append(names)
        for other in self._supersets[names]:
            self._subsets[other].append(names)
        self._finished[names] = {}
