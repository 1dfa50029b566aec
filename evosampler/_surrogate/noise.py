"""Estimating the trials' true losses from noisy scores."""

from typing import NamedTuple

import numpy as np
import scipy

from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.gp import Kernel, fit_kernel
from evosampler._surrogate.targets import Warp

# The median and the log-deviation of the noise variance, with noise and without.
NOISY_PRIOR, NOISELESS_PRIOR = (0.05, 2.0), (1e-6, 0.01)
# Part of what looks like noise is the function's own roughness, which the true loss includes.
ROUGHNESS_SHARE = 0.05
# Wider than a normal 95% interval, since the leader is chosen for its errors of fit too.
INTERVAL_DEVIATIONS = (-2.0, 2.8)
# Noise is evident at any of these (share of the variance, log posterior odds).
EVIDENCE_LEVELS = [(0.15, 1.0), (0.05, 8.0), (0.003, 14.0)]
# A deterministic grid is rough enough to imitate a share of a quarter.
GRID_EVIDENCE_LEVEL = (0.3, 1.0)
CLOSEST_PAIR_COUNTS, MAX_NEIGHBOR_P_VALUE = (3, 8, 20), 0.05
RUGGED_LENGTH_FACTOR, RUGGED_PENALTY = 0.1, 0.5
NOISE_GRID = np.geomspace(1e-6, 2, 30)
# With more trials, those nearest to the best count most, and a few others give the wider shape.
BEST_COUNT, NEAREST_COUNT, OTHER_COUNT = 10, 110, 30


class Estimates(NamedTuple):
    # Indices into the given losses.
    indices: list[int]
    losses: Floats
    # One row of bounds for each index.
    intervals: Floats
    is_noisy: bool
    # Near the best trials, in the losses' own unit.
    noise_deviation: float


def estimate_true_losses(
    genome: Genome, genes: Floats, losses: Floats, has_varying_repeats: bool
) -> Estimates:
    """`losses` is in ascending order."""
    embedding = Embedding(genome)
    indices = _select_trials(embedding(genes).coordinates)
    points, warp = embedding(genes[indices]), Warp(losses[indices])
    targets = warp(losses[indices])
    kernel = fit_kernel(embedding, points, targets, noise=NOISY_PRIOR)
    means, deviations = _marginalize_noise(kernel, points, targets)
    deviations = np.sqrt(deviations**2 + ROUGHNESS_SHARE * kernel.noise)
    intervals = warp.invert(means[:, None] + deviations[:, None] * INTERVAL_DEVIATIONS)
    is_noisy = has_varying_repeats or _is_noise_evident(embedding, kernel, points, targets, genome)
    deviation = np.ptp(warp.invert(means.min() + np.array([0, kernel.noise**0.5])))
    return Estimates(indices, warp.invert(means), intervals, is_noisy, float(deviation))


def _select_trials(coordinates: Floats) -> list[int]:
    count = len(coordinates)
    if count <= BEST_COUNT + NEAREST_COUNT + OTHER_COUNT:
        return list(range(count))
    distances = ((coordinates - np.median(coordinates[:BEST_COUNT], axis=0)) ** 2).sum(axis=1)
    order = np.argsort(distances, kind="stable")
    others = order[np.linspace(NEAREST_COUNT, count - 1, OTHER_COUNT).astype(int)]
    return sorted({*range(BEST_COUNT), *order[:NEAREST_COUNT].tolist(), *others.tolist()})


def _marginalize_noise(kernel: Kernel, points: Features, targets: Floats) -> tuple[Floats, Floats]:
    """The mean and deviation at `points`, averaged over the posterior of the noise variance."""
    eigenvalues, vectors = np.linalg.eigh(kernel.compute_covariance(points, points))
    eigenvalues, projected = np.maximum(eigenvalues, 0), vectors.T @ targets
    totals = eigenvalues + NOISE_GRID[:, None]
    log_weights = -0.5 * (projected**2 / totals + np.log(totals)).sum(axis=1)
    log_weights -= 0.5 * (np.log(NOISE_GRID / NOISY_PRIOR[0]) / NOISY_PRIOR[1]) ** 2
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    means = (eigenvalues / totals * projected) @ vectors.T
    variances = (eigenvalues / totals * NOISE_GRID[:, None]) @ vectors.T**2
    mean = weights @ means
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def _are_neighbors_alike(points: Features, targets: Floats, noise: float) -> bool:
    """Noise is as large between the closest trials as anywhere, but ruggedness is not."""
    distances = scipy.spatial.distance.pdist(points.coordinates)
    differences = scipy.spatial.distance.pdist(targets[:, None], "sqeuclidean")[
        np.argsort(distances)
    ]
    counts = np.array([n for n in CLOSEST_PAIR_COUNTS if n <= len(differences)])
    p_values = scipy.special.chdtr(counts, np.cumsum(differences)[counts - 1] / (2 * noise))
    return bool(p_values.min() < MAX_NEIGHBOR_P_VALUE)


def _is_noise_evident(
    embedding: Embedding, kernel: Kernel, points: Features, targets: Floats, genome: Genome
) -> bool:
    """Whether noise explains the scores much better than a rougher function does."""
    if _are_neighbors_alike(points, targets, kernel.noise):
        return False
    smooth, rugged = (
        fit_kernel(embedding, points, targets, 0.0, NOISELESS_PRIOR, f)
        for f in (1, RUGGED_LENGTH_FACTOR)
    )
    # Each length scale can be short by itself, and with many of them that would mimic any noise.
    rugged_penalty = RUGGED_PENALTY * (len(genome) + 1)
    log_odds = min(smooth.fit_loss, rugged.fit_loss + rugged_penalty) - kernel.fit_loss
    levels = [GRID_EVIDENCE_LEVEL] if genome.is_discrete.all() else EVIDENCE_LEVELS
    return any(kernel.noise > share and log_odds > odds for share, odds in levels)
