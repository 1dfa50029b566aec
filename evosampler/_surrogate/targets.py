"""The surrogate's regression targets, computed from trials."""

import numpy as np

from evosampler._core.ranking import Floats

# In units of median - best. The size of a very large loss says little about the good trials.
MAX_GAP = 3.0


def clip_infinite_values(values: Floats) -> Floats:
    """Clip infinities to just beyond the finite values."""
    values = np.where(np.isfinite(values), np.clip(values, -1e150, 1e150), values)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if len(finite) else (0.0, 0.0)
    margin = (high - low) or 1.0
    return np.clip(values, low - margin, high + margin)


class Warp:
    """Standardised log(loss - best + (median - best)), capped at MAX_GAP.

    It compresses high outliers and preserves the differences among the good trials.
    """

    def __init__(self, losses: Floats, max_gap: float = MAX_GAP) -> None:
        self._best, self._max_gap = losses.min(), max_gap
        gaps = np.sort(losses - self._best)
        self._unit = gaps[len(gaps) // 2] or gaps[gaps > 0].min(initial=gaps[-1]) or 1.0
        self._standardize(losses)

    def _standardize(self, losses: Floats) -> None:
        logs = self._compute_logs(losses)
        self._centre, self.deviation = logs.mean(), logs.std() or 1.0

    def _compute_logs(self, losses: Floats) -> Floats:
        """A loss below the best mirrors one above it."""
        limit = self._max_gap * self._unit
        gaps = np.clip(losses - self._best, -limit, limit) / self._unit
        logs: Floats = np.copysign(np.log1p(np.abs(gaps)), gaps)
        return logs

    def _invert_logs(self, logs: Floats) -> Floats:
        losses: Floats = np.copysign(np.expm1(np.abs(logs)), logs) * self._unit + self._best
        return losses

    def __call__(self, losses: Floats) -> Floats:
        warped: Floats = (self._compute_logs(losses) - self._centre) / self.deviation
        return warped

    def invert(self, warped: Floats) -> Floats:
        return self._invert_logs(np.clip(warped * self.deviation + self._centre, -50, 50))


class LogWarp(Warp):
    """The standardised logarithm of positive values."""

    def __init__(self, values: Floats) -> None:
        self._standardize(values if len(values) else np.ones(1))

    def _compute_logs(self, losses: Floats) -> Floats:
        return np.log(losses)

    def _invert_logs(self, logs: Floats) -> Floats:
        return np.exp(logs)


def compute_constraint_targets(values: Floats) -> Floats:
    """Scale `values` to about unit size, keeping zero as the feasibility boundary.

    NaN stands for a constraint that the trial did not set, and so met.
    """
    is_set = ~np.isnan(values)
    values = clip_infinite_values(values)
    scale = np.median(np.abs(values[is_set])) or np.abs(values[is_set]).max() or 1.0
    squashed = np.arcsinh(np.where(is_set, values / scale, -1))
    targets: Floats = squashed / (np.sqrt(np.mean(squashed**2)) or 1.0)
    return targets
