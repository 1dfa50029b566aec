"""Each gene's total effect on the surrogate, over its whole range (Jansen 1999)."""

from typing import NamedTuple

import numpy as np

from evosampler._core.conditions import Conditions
from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.gp import Posterior, fit_kernel

POINT_COUNT = 128
RESAMPLE_COUNT, RESAMPLE_FRACTION = 20, 0.8
# A value this many times further from the median than the early trials lie is capped.
MAX_DISTANCE, EARLY_COUNT = 5.0, 10
MIN_EXPLAINED_VARIANCE = 0.2


class Effects(NamedTuple):
    # They sum to 1.
    shares: Floats
    # The lowest and highest shares when part of the trials is left out.
    ranges: Floats
    # Whether the surrogate predicts trials that it has not seen.
    is_predictive: bool


def estimate_effects(genome: Genome, values: Floats, losses: Floats) -> Effects:
    """`values` is the trials' value matrix, oldest first."""
    rng, embedding = np.random.default_rng(0), Embedding(genome)
    distances = losses - np.median(losses)
    limit = MAX_DISTANCE * np.quantile(np.abs(distances[:EARLY_COUNT]), 0.8) or np.inf
    targets = np.clip(distances, -limit, limit)
    targets = (targets - targets.mean()) / (targets.std() or 1.0)
    points = embedding(genome.encode(values))
    kernel = fit_kernel(embedding, points, targets)
    subsets = [np.arange(len(targets))]
    subsets += [
        rng.permutation(len(targets))[: int(RESAMPLE_FRACTION * len(targets)) or 1]
        for _ in range(RESAMPLE_COUNT)
    ]
    weights = np.zeros((len(targets), len(subsets)))
    for column, rows in enumerate(subsets):
        subset = Features(points.coordinates[rows], tuple(terms[rows] for terms in points.trends))
        weights[rows, column] = Posterior(kernel, subset, targets[rows]).weights
    conditions = Conditions(genome, values)

    def predict(genes: Floats) -> Floats:
        genes = genome.encode(decoded := genome.decode(genes))
        if conditions:
            genes = np.where(conditions.get_inactive_mask(decoded), np.nan, genes)
        return kernel.compute_covariance(embedding(genes), points) @ weights

    base, other = genome.sample_uniform(rng, POINT_COUNT), genome.sample_uniform(rng, POINT_COUNT)
    predictions, masks = predict(base), np.eye(len(genome), dtype=bool)
    effects = np.array(
        [((predict(np.where(m, other, base)) - predictions) ** 2).mean(axis=0) for m in masks]
    )
    shares = effects / np.maximum(effects.sum(axis=0), 1e-300)
    errors = (kernel.compute_covariance(points, points) @ weights - targets[:, None])[weights == 0]
    is_predictive = (
        targets.any() and len(errors) and np.mean(errors**2) < 1 - MIN_EXPLAINED_VARIANCE
    )
    return Effects(
        shares[:, 0], np.column_stack([shares.min(axis=1), shares.max(axis=1)]), bool(is_predictive)
    )
