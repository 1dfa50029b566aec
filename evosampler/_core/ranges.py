"""The search space, inferred incrementally from the trials."""

import copy
from collections import deque
from collections.abc import Mapping

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution

from evosampler._core.genome import Genome

RECENT_TRIAL_COUNT = 10


class RangeTracker:
    """Tracks each parameter's latest range.

    A range that changes repeatedly, as in `suggest_int("b", a, 10)`, is widened to the union of
    its recent ranges.
    """

    def __init__(self, paper_rules: bool) -> None:
        self._paper_rules = paper_rules
        self._excluded: set[str] = set()
        self._changes: dict[str, deque[tuple[int, BaseDistribution]]] = {}
        self._last_seen: dict[str, int] = {}
        self.space: dict[str, BaseDistribution] = {}
        self._genome: Genome | None = None

    @property
    def genome(self) -> Genome:
        if self._genome is None:
            search_space = {
                name: distribution
                for name, distribution in self.space.items()
                if not distribution.single() and name not in self._excluded
            }
            self._genome = Genome(search_space, self._paper_rules)
        return self._genome

    def exclude(self, names: set[str]) -> None:
        if names != self._excluded:
            self._excluded, self._genome = names, None

    def observe(self, number: int, distributions: Mapping[str, BaseDistribution]) -> None:
        for name, distribution in distributions.items():
            if number <= self._last_seen.get(name, -2):
                continue
            self._last_seen[name] = number
            changes = self._changes.get(name)
            if changes is None:
                changes = self._changes[name] = deque(maxlen=RECENT_TRIAL_COUNT)
            if not changes or changes[-1][1] != distribution:
                changes.append((number, distribution))
            elif len(changes) < 3:
                continue
            if len(changes) >= 3 and changes[-2][0] > number - RECENT_TRIAL_COUNT:
                distribution = _widen_distribution(distribution, [d for _, d in changes])
            if distribution != self.space.get(name):
                self.space[name] = distribution
                self._genome = None


def _widen_distribution(
    latest: BaseDistribution, others: list[BaseDistribution]
) -> BaseDistribution:
    if not isinstance(latest, FloatDistribution | IntDistribution):
        return latest
    numeric = [d for d in others if isinstance(d, type(latest))]
    widened = copy.copy(latest)
    widened.low = min(d.low for d in numeric)
    widened.high = max(d.high for d in numeric)
    return widened
