"""Acquisition functions: a child's expected improvement, given the surrogate's prediction."""

from collections.abc import Sequence

import numpy as np
import scipy

from evosampler._core.ranking import Floats, compute_pareto_ranks
from evosampler._surrogate.targets import Warp

DIRECTION_COUNT = 128


def compute_log_expected_improvement(gain: Floats, deviation: Floats) -> Floats:
    """log(deviation * (pdf(z) + z cdf(z))), written so that it does not underflow."""
    deviation = np.maximum(deviation, gain / 25)
    z = np.maximum(gain / deviation, -1e5)
    tail = np.log1p(z * np.sqrt(np.pi / 2) * scipy.special.erfcx(-z / np.sqrt(2)))
    logs: Floats = np.log(deviation / np.sqrt(2 * np.pi)) - z**2 / 2 + tail
    return logs


class HypervolumeAcquisition:
    """Expected gain in hypervolume, for any number of objectives.

    Hypervolume is proportional to the mean, over directions from the reference point, of the
    front's radius to the power of the objective count. Each direction gets one posterior sample.
    """

    def __init__(self, warped: Floats, warps: Sequence[Warp], rng: np.random.Generator) -> None:
        self._warps = warps
        losses = self._unwarp(warped.T).T
        front = losses[compute_pareto_ranks(losses) == 0]
        worst = np.maximum(front.max(axis=0), np.median(losses, axis=0))
        span = worst - front.min(axis=0)
        self._reference_point, self._span = worst + 0.1 * span, np.where(span > 0, span, 1.0)
        directions = np.abs(rng.normal(size=(len(warps), DIRECTION_COUNT)))
        self._directions = directions / np.linalg.norm(directions, axis=0)
        self._draws = rng.normal(size=directions.shape)
        self._front_radii = self._compute_radii(front.T[:, :, None]).max(axis=0).clip(0)

    def compute_log_gain(self, means: Floats, deviations: Floats) -> Floats:
        samples = means[:, :, None] + deviations[:, :, None] * self._draws[:, None]
        radii = self._compute_radii(self._unwarp(samples))
        objective_count = len(self._warps)
        volumes = np.maximum(radii, self._front_radii) ** objective_count
        gain = (volumes - self._front_radii**objective_count).mean(axis=1)
        # Children with no gain in any sample are ordered by their distance to the front.
        best_margins = (radii - self._front_radii).max(axis=1)
        logs: Floats = np.where(gain > 0, np.log(gain + 1e-12), best_margins - 30)
        return logs

    def _unwarp(self, warped: Floats) -> Floats:
        return np.array([warp.invert(row) for warp, row in zip(self._warps, warped, strict=True)])

    def _compute_radii(self, losses: Floats) -> Floats:
        margins = (self._reference_point[:, None, None] - losses) / self._span[:, None, None]
        radii: Floats = (margins / self._directions[:, None]).min(axis=0)
        return radii
