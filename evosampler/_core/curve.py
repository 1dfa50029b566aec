"""A trial's learning curve, and the reports at which it is examined."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

MAX_LOSS = 1e150
# Where a prefix is sampled, as fractions of its steps: its middle, and three points at its end.
SAMPLE_FRACTIONS = np.array([0.5, 0.8, 0.9, 1.0])


class Curve:
    def __init__(self, values: Mapping[int, float], loss_sign: int) -> None:
        self._values, self._loss_sign = values, loss_sign
        self._summaries: dict[float, tuple[float, float]] = {}

    @cached_property
    def steps(self) -> NDArray[np.int64]:
        return np.array(sorted(self._values))

    @cached_property
    def _losses(self) -> NDArray[np.float64]:
        losses = self._loss_sign * np.array([self._values[step] for step in self.steps.tolist()])
        return np.where(np.isfinite(losses), np.clip(losses, -MAX_LOSS, MAX_LOSS), MAX_LOSS)

    @cached_property
    def last_step(self) -> int:
        return max(self._values)

    @cached_property
    def length(self) -> int:
        """The steps that have run, whether they are numbered from 0 or from 1."""
        return self.last_step - self._origin

    @cached_property
    def _origin(self) -> int:
        return min(int(self.steps[0]) - 1, 0)

    def continue_from(self, earlier: "Curve") -> "Curve":
        """A trial that resumes from a checkpoint need not report the earlier steps again."""
        return Curve({**earlier._values, **self._values}, self._loss_sign)

    def summarize(self, length: float) -> tuple[float, float]:
        """The smoothed loss after `length` steps, and the loss halfway there."""
        if length not in self._summaries:
            samples = self._origin + length * SAMPLE_FRACTIONS
            middle, *end = np.interp(samples, self.steps, self._losses).tolist()
            self._summaries[length] = sum(end) / len(end), middle
        return self._summaries[length]


def round_down_to_checkpoint(size: int, divisor: int = 10) -> int:
    """Round `size` down to a fixed series, whose terms grow by 1 / `divisor`."""
    checkpoint = 0
    while (next_checkpoint := checkpoint + 1 + checkpoint // divisor) <= size:
        checkpoint = next_checkpoint
    return checkpoint
