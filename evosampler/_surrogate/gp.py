"""A Gaussian process: Matern 5/2 with a length scale for each gene, plus additive trends.

Equation numbers are from Rasmussen and Williams, Gaussian Processes for Machine Learning.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import NamedTuple

import numpy as np
import scipy
from threadpoolctl import ThreadpoolController

from evosampler._core.ranking import Floats
from evosampler._surrogate.features import Embedding, Features

MIN_NOISE = 1e-6
# The noise variance's median, and the deviation of its logarithm.
NOISE_PRIOR = (0.002, 1.5)
# The prior variance of the constant mean.
OFFSET_VARIANCE = 1.0

_thread_pools_lock = threading.Lock()


@cache
def _find_thread_pools() -> ThreadpoolController:
    import_module("scipy.linalg")  # It has a BLAS of its own.
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def configure_numerics() -> Iterator[None]:
    """Raise on floating-point errors. Use one BLAS thread: at these sizes, more are 4x slower."""
    with (
        _thread_pools_lock,
        _find_thread_pools().limit(limits=1),
        np.errstate(all="raise", under="ignore"),
    ):
        yield


class Kernel(NamedTuple):
    column_scales: Floats
    signal: float
    noise: float
    trend_variances: Floats
    # The negative log posterior of the fit, up to a constant.
    fit_loss: float = 0.0

    def compute_covariance(self, first: Features, second: Features) -> Floats:
        correlation, _ = _compute_matern(
            first.coordinates * self.column_scales, second.coordinates * self.column_scales
        )
        return self.add_trends(correlation, first, second)

    def add_trends(self, correlation: Floats, first: Features, second: Features) -> Floats:
        total = self.signal * correlation
        total += OFFSET_VARIANCE
        weighted = [v * terms for v, terms in zip(self.trend_variances, first.trends, strict=True)]
        total += np.hstack(weighted) @ np.hstack(second.trends).T
        return total

    def compute_variance(self, points: Features) -> Floats:
        squared_norms = np.array([(terms**2).sum(axis=1) for terms in points.trends])
        variance: Floats = self.signal + OFFSET_VARIANCE + self.trend_variances @ squared_norms
        return variance


class Posterior:
    """The GP conditioned on `targets`, which belong to the first `points`.

    Any further points are assumed to equal their predicted mean, which removes the variance
    around them and leaves the mean unchanged.
    """

    def __init__(
        self, kernel: Kernel, points: Features, targets: Floats, variances: Floats | float = 0.0
    ) -> None:
        self.kernel, self._points = kernel, points
        noise = np.full(len(points.coordinates), kernel.noise)
        noise[: len(targets)] += variances
        self._inverse_factor = _invert_cholesky_factor(
            kernel.compute_covariance(points, points), noise
        )
        observed_block = self._inverse_factor[: len(targets), : len(targets)]
        self.weights = observed_block.T @ (observed_block @ targets)

    def predict_means(self, points: Features) -> Floats:
        cross_covariance = self.kernel.compute_covariance(points, self._points)
        return cross_covariance[:, : len(self.weights)] @ self.weights

    def predict(self, points: Features) -> tuple[Floats, Floats]:
        """The mean and the variance, without noise (equations 2.25 and 2.26)."""
        cross_covariance = self.kernel.compute_covariance(points, self._points)
        whitened = cross_covariance @ self._inverse_factor.T
        variance = self.kernel.compute_variance(points) - np.einsum("ij,ij->i", whitened, whitened)
        return cross_covariance[:, : len(self.weights)] @ self.weights, np.maximum(variance, 1e-12)


def compute_correlation(embedding: Embedding, points: Features) -> Floats:
    """Between `points`, at the prior's length scales."""
    scaled = points.coordinates / embedding.prior_lengths[embedding.scale_of_column]
    return _compute_matern(scaled, scaled)[0]


def fit_kernel(
    embedding: Embedding,
    points: Features,
    targets: Floats,
    variances: Floats | float = 0.0,
    noise: tuple[float, float] = NOISE_PRIOR,
    length_factor: float = 1.0,
) -> Kernel:
    """Return the MAP kernel under log-normal priors. Columns of `targets` share it."""
    lengths = embedding.prior_lengths * length_factor
    length_count, n_trends = len(lengths), len(points.trends)
    # The median of each prior, and the deviation of its logarithm.
    signal, trend = (0.7, 1.0), (0.4, 0.9)
    length_priors = [(length, 0.9) for length in lengths]
    priors = [*length_priors, signal, noise, *[trend] * n_trends]
    medians, log_deviations = np.array(priors).T
    centre = np.log(medians)

    def build_kernel(scaled: Floats) -> Kernel:
        values = np.exp(centre + log_deviations * scaled)
        scales = 1 / values[embedding.scale_of_column]
        signal_variance, noise_variance = values[length_count : length_count + 2]
        trend_variances = values[length_count + 2 :]
        return Kernel(scales, signal_variance, noise_variance + MIN_NOISE, trend_variances)

    if len(targets) < 2:
        return build_kernel(0 * centre)

    def compute_loss(scaled: Floats) -> tuple[float, Floats]:
        value, column_gradient, variance_gradient = compute_negative_log_likelihood(
            build_kernel(scaled), points, targets, variances
        )
        gradient = np.concatenate(
            [np.bincount(embedding.scale_of_column, column_gradient), variance_gradient]
        )
        return value + float(scaled @ scaled) / 2, gradient * log_deviations + scaled

    bounds = [(-5, 5)] * len(centre)
    options = {"maxiter": 20, "ftol": 1e-3}
    result = scipy.optimize.minimize(
        compute_loss, 0 * centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return build_kernel(result.x)._replace(fit_loss=result.fun)


def compute_negative_log_likelihood(
    kernel: Kernel, points: Features, targets: Floats, variances: Floats | float = 0.0
) -> tuple[float, Floats, Floats]:
    """Equation 5.8, and its gradient (5.9) by the log of each column's length and each variance."""
    scaled = points.coordinates * kernel.column_scales
    correlation, slope = _compute_matern(scaled, scaled, with_slope=True)
    inverse_factor = _invert_cholesky_factor(
        kernel.add_trends(correlation, points, points), kernel.noise + variances
    )
    precision = inverse_factor.T @ inverse_factor
    # With several columns, the mean of their likelihoods.
    columns = targets.reshape(len(targets), -1) / (targets.size / len(targets)) ** 0.5
    weights = precision @ columns
    value = np.vdot(columns, weights) / 2 - np.log(inverse_factor.diagonal()).sum()

    residual = (precision - weights @ weights.T) / 2
    weighted_slope = residual * slope * kernel.signal
    column_gradient = 2 * (
        weighted_slope.sum(axis=1) @ scaled**2 - (scaled * (weighted_slope @ scaled)).sum(axis=0)
    )
    trend_gradient = [np.vdot(terms, residual @ terms) for terms in points.trends]
    signal_gradient = kernel.signal * np.vdot(residual, correlation)
    noise_gradient = (kernel.noise - MIN_NOISE) * residual.trace()
    variance_gradient = [signal_gradient, noise_gradient, *kernel.trend_variances * trend_gradient]
    return value, column_gradient, np.array(variance_gradient)


def _compute_matern(
    first: Floats, second: Floats, with_slope: bool = False
) -> tuple[Floats, Floats]:
    """Equation 4.17, and minus twice its derivative by the squared distance."""
    squared = first @ (-10 * second.T)
    squared += 5 * (first**2).sum(axis=1)[:, None]
    squared += 5 * (second**2).sum(axis=1)
    distance = np.sqrt(np.abs(squared))
    decay = np.exp(-distance)
    distance += 1
    slope = distance * decay * (5 / 3) if with_slope else np.empty(0)
    squared /= 3
    squared += distance
    squared *= decay
    return squared, slope


def _invert_cholesky_factor(covariance: Floats, noise: Floats | float) -> Floats:
    covariance.flat[:: len(covariance) + 1] += noise
    factor, error_code = scipy.linalg.lapack.dpotrf(covariance, lower=True, clean=True)
    if error_code:
        raise np.linalg.LinAlgError("The covariance is not positive definite.")
    inverse: Floats = scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
    return inverse
