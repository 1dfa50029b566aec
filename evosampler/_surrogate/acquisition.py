"""Acquisition functions: a child's expected improvement, and the cost that it would have."""

from collections.abc import Sequence

import numpy as np
import scipy

from evosampler._core.ranking import Floats, compute_pareto_ranks
from evosampler._core.strategy import SamplingContext
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.model import Model
from evosampler._surrogate.targets import Warp

DIRECTION_COUNT = 128
INITIAL_EXPONENT, OVERRUN_WEIGHT, OVERRUN_PENALTY = 0.75, 5.0, 1e12
# Below this fraction of the budget, a still cheaper trial saves nothing that matters.
NEGLIGIBLE_FRACTION = 0.002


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


class CostAcquisition:
    def __init__(self, model: Model, context: SamplingContext, budget: float) -> None:
        self._model = model
        self._remaining = budget - context.spent_cost
        if len(running := context.get_running_genes()):
            log_costs, _ = self._predict(running, Embedding.for_genome(context.genome)(running))
            self._remaining -= np.exp(log_costs).sum()
        self._budget = budget

    def compute_log_factor(self, genes: Floats, points: Features) -> Floats:
        """log(probability of finishing / cost ** exponent). Past the budget, cost is ignored."""
        if self._remaining <= 0:
            return np.zeros(len(genes))
        log_costs, deviations = self._predict(genes, points)
        exponent = INITIAL_EXPONENT * self._remaining / self._budget
        log_costs_with_floor = np.logaddexp(log_costs, np.log(NEGLIGIBLE_FRACTION * self._budget))
        log_chances = scipy.special.log_ndtr((np.log(self._remaining) - log_costs) / deviations)
        factors: Floats = OVERRUN_WEIGHT * log_chances - exponent * log_costs_with_floor
        # The improvement's logarithm is unbounded, and could outweigh any finite chance.
        return np.where(
            log_costs + 2 * deviations > np.log(self._remaining),
            OVERRUN_PENALTY * log_chances,
            factors,
        )

    def _predict(self, genes: Floats, points: Features) -> tuple[Floats, Floats]:
        means, variances = self._model.predict(genes, points)
        warp = self._model.observations.warp
        assert warp
        deviations = np.sqrt(variances + self._model.kernel.noise) * warp.deviation
        return np.log(warp.invert(means)), deviations
