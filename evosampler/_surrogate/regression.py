"""Bayesian linear regression, averaged over which one gene has an effect of its own."""

from typing import NamedTuple

import numpy as np

from evosampler._core.conditions import Mask
from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats

MAX_LEVEL_COUNT = 8
# A numeric gene's effect is piecewise linear between this many points.
KNOT_COUNT = 3
# The prior probability that no gene has an effect.
NULL_PROBABILITY = 0.6


class Prior(NamedTuple):
    means: Floats
    # As multiples of the residual variance.
    variances: Floats
    gene_variance: float
    residual_variance: float
    # The residual variance counts as this many observations.
    strength: float = 2.0


class Fit(NamedTuple):
    means: Floats
    variances: Floats
    residual_variance: float


def build_gene_features(genome: Genome, genes: Floats) -> Floats:
    """By gene, trial and level: a choice's indicator, or a number's nearness to each knot."""
    has_few_values = genome.n_values <= np.where(genome.is_choice, MAX_LEVEL_COUNT, KNOT_COUNT + 1)
    counts = np.where(has_few_values, genome.n_values, KNOT_COUNT)
    numbers = np.where(
        has_few_values, np.floor(genes * counts), np.clip(genes, 0, 1) * (counts - 1)
    )
    positions = np.where(genome.is_categorical, genes % MAX_LEVEL_COUNT, numbers).T
    levels = np.arange(MAX_LEVEL_COUNT if genome.is_categorical.any() else counts.max(initial=1))
    features = np.nan_to_num(np.maximum(1 - np.abs(positions[:, :, None] - levels), 0))
    level_count = np.flatnonzero(features.any(axis=(0, 1))).max(initial=0) + 1
    return np.asarray(features[:, :, :level_count])


def predict_targets(
    design: Floats, gene_features: Floats, rows: Mask, targets: Floats, prior: Prior
) -> Fit:
    """Fit the `targets` of the rows that the mask `rows` marks, and predict every row."""
    gene_count, row_count, level_count = gene_features.shape
    features = np.zeros((gene_count + 1, row_count, design.shape[1] + level_count))
    features[:, :, : design.shape[1]] = design
    features[1:, :, design.shape[1] :] = gene_features
    variances = np.append(prior.variances, [prior.gene_variance] * level_count)
    prior_means = design @ prior.means
    observed, residuals = features[:, rows], targets - prior_means[rows]
    precisions = observed.swapaxes(1, 2) @ observed + np.diag(1 / variances)
    covariances, projections = np.linalg.inv(precisions), residuals @ observed
    weights = (covariances @ projections[:, :, None])[:, :, 0]
    errors = np.maximum(residuals @ residuals - (weights * projections).sum(axis=1), 0)
    count = prior.strength + len(targets)
    noises = (prior.strength * prior.residual_variance + errors) / count
    log_evidence = -(np.linalg.slogdet(precisions)[1] + count * np.log(noises)) / 2
    log_evidence[1:] += np.log((1 / NULL_PROBABILITY - 1) / max(gene_count, 1))
    shares = np.exp(log_evidence - log_evidence.max())
    shares /= shares.sum()
    means = (features @ weights[:, :, None])[:, :, 0]
    spreads = noises[:, None] * (1 + ((features @ covariances) * features).sum(axis=2))
    mean = shares @ means
    return Fit(prior_means + mean, shares @ (spreads + (means - mean) ** 2), shares @ noises)
