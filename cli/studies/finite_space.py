"""Counting the configurations of a finite space that no trial has run."""

import math
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.trial import FrozenTrial

from evohpo.cli.studies import optuna_private

# No study has this many trials, so a larger count stands for an infinite one.
MAX_COUNT = 10**7


@dataclass
class _Node:
    """The parameter that the objective asks for after a given sequence of values."""

    name: str | None = None
    distribution: BaseDistribution | None = None
    children: dict[float, "_Node"] = field(default_factory=dict)
    # Kept up to date, so that adding a trial costs only its path.
    untried_count_in_children: int = 0
    max_child_size: int = 1

    @property
    def size(self) -> int:
        return min(_count_values(self.distribution) * self.max_child_size, MAX_COUNT)

    @property
    def untried_count(self) -> int:
        """An untried value is assumed to lead to as many configurations as its largest sibling."""
        if self.distribution is None:
            return 0
        untried_count = _count_values(self.distribution) - len(self.children)
        return self.untried_count_in_children + untried_count * self.max_child_size

    def set_parameter(self, name: str, distribution: BaseDistribution) -> None:
        """After an edit of the range, keep the values that it still contains."""
        is_same_range_type = (name, type(distribution)) == (self.name, type(self.distribution))
        self.children = {
            value: child
            for value, child in self.children.items()
            if is_same_range_type and optuna_private.contains_internal(distribution, value)
        }
        self.name, self.distribution = name, distribution
        self.untried_count_in_children = sum(
            child.untried_count for child in self.children.values()
        )


class FiniteSpace:
    """A tree of the values that the trials drew, in the order in which they drew them."""

    def __init__(self) -> None:
        self._root = _Node()

    @property
    def untried_count(self) -> float:
        """Zero exactly when every configuration has run, and otherwise an estimate."""
        return self._root.untried_count if self._root.distribution else math.inf

    def add(self, trial: FrozenTrial) -> None:
        node, path = self._root, []
        for name, distribution in trial.distributions.items():
            if (node.name, node.distribution) != (name, distribution):
                node.set_parameter(name, distribution)
            value = distribution.to_internal_repr(trial.params[name])
            is_finite = _count_values(distribution) < MAX_COUNT
            if not is_finite or not optuna_private.contains_internal(distribution, value):
                break
            # Rounded, so that 0.1 + 0.2 and 0.3 are one step of a range.
            child = node.children.setdefault(float(f"{value:.12g}"), _Node())
            path.append((node, child, child.untried_count))
            node = child
        for parent, child, previous_count in reversed(path):
            parent.max_child_size = max(parent.max_child_size, child.size)
            parent.untried_count_in_children += child.untried_count - previous_count


def _count_values(distribution: Any) -> int:
    if distribution is None or distribution.single():
        return 1
    if isinstance(distribution, CategoricalDistribution):
        return len(distribution.choices)
    if distribution.step is None:
        return MAX_COUNT
    return min(round((distribution.high - distribution.low) / distribution.step) + 1, MAX_COUNT)
