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
        self._summaries: dict[int, tuple[float, float]] = {}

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
    def checkpoint_step(self) -> int:
        """The latest step at which the curve is examined."""
        return int(self.steps[round_down_to_checkpoint(len(self._values), 5) - 1])

    def summarize(self, step: int) -> tuple[float, float]:
        """The smoothed loss at `step`, and the loss halfway there."""
        if step not in self._summaries:
            first_step = self.steps[0]
            samples = first_step + (step - first_step) * SAMPLE_FRACTIONS
            middle, *end = np.interp(samples, self.steps, self._losses).tolist()
            self._summaries[step] = sum(end) / len(end), middle
        return self._summaries[step]


def round_down_to_checkpoint(size: int, divisor: int = 10) -> int:
    """Round `size` down to a fixed series, whose terms grow by 1 / `divisor`."""
    checkpoint = 0
    while (next_checkpoint := checkpoint + 1 + checkpoint // divisor) <= size:
        checkpoint = next_checkpoint
    return checkpoint
