"""Predicting a trial's final loss from the start of its learning curve."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import scipy

from evosampler._core.curve import Curve
from evosampler._core.ranking import Floats, Individual, RankClass
from evosampler._surrogate.targets import Warp

MIN_CURVES = 3
MAX_REFERENCE_CURVES = 60
# Pruned trials can be much worse than any complete one, and their order still guides the search.
MAX_GAP = 100.0
# For the intercept, the loss at the step, and its fall since halfway. In units of the residual.
PRIOR_COEFFICIENTS, PRIOR_VARIANCES = np.array([0.0, 0.7, 0.0]), np.array([10.0, 4.0, 1.0])
PRIOR_RESIDUAL_VARIANCE = 0.1
TOP_FRACTION, MIN_TOP_COUNT = 0.6, 4


class Prediction(NamedTuple):
    """Student's t distributions over warped final losses."""

    means: Floats
    scales: Floats
    degrees_of_freedom: int


class CurveRegression:
    """Bayesian regression of the complete trials' final losses on their curves up to `step`.

    Which trials were allowed to finish depends only on their curves, so it causes no bias.
    """

    def __init__(self, references: tuple[Individual, ...], step: int) -> None:
        self.references, self._step = references, step
        finals = np.clip([individual.losses[0] for individual in references], -1e150, 1e150)
        self.warp = Warp(finals, MAX_GAP)
        self._targets = self.warp(finals)
        summaries = self._summarize([individual.curve for individual in references])
        self._curve_warp = Warp(summaries[:, 0], MAX_GAP)
        self._mean_fall = np.diff(self._curve_warp(summaries)).mean()
        self._design = self._build_design(summaries)

    @cached_property
    def p_value(self) -> float:
        """Of a correlation this high, if the loss at the step told nothing of the final loss."""
        count = len(self._targets)
        correlation = np.clip(self._design[:, 1] @ self._targets / count, -1 + 1e-9, 1 - 1e-9)
        statistic = correlation * np.sqrt((count - 2) / (1 - correlation**2))
        return float(scipy.special.stdtr(count - 2, -statistic))

    @cached_property
    def top_correlation(self) -> float:
        """Of the loss at the step with the final loss, among the better trials. At least 0."""
        count = max(MIN_TOP_COUNT, int(TOP_FRACTION * len(self._targets)))
        top = np.argsort(self._targets)[:count]
        finals, levels = self._targets[top], self._design[top, 1]
        if not (finals.std() and levels.std()):
            return 0.0
        return max(float(np.corrcoef(finals, levels)[0, 1]), 0.0)

    def predict(
        self, curves: Sequence[Curve | None], correlation: Floats | None = None
    ) -> Prediction:
        """`correlation` is that of the residuals, of the references and then of `curves`."""
        count = len(self._targets)
        design = np.vstack([self._design, self._build_design(self._summarize(curves))])
        covariance = (design * PRIOR_VARIANCES) @ design.T
        covariance += np.eye(len(design)) if correlation is None else correlation
        prior_means = design @ PRIOR_COEFFICIENTS
        residuals = self._targets - prior_means[:count]
        cross = covariance[:count, count:]
        solved = np.linalg.solve(covariance[:count, :count], np.column_stack([residuals, cross]))
        # The intercept and the slope use up two degrees of freedom, and the prior adds one.
        variance = (PRIOR_RESIDUAL_VARIANCE + residuals @ solved[:, 0]) / (count - 1)
        factors = covariance.diagonal()[count:] - (cross * solved[:, 1:]).sum(axis=0)
        means = prior_means[count:] + residuals @ solved[:, 1:]
        return Prediction(means, np.sqrt(variance * factors), count - 1)

    def _summarize(self, curves: Sequence[Curve | None]) -> Floats:
        return np.array([curve.summarize(self._step) for curve in curves if curve])

    def _build_design(self, summaries: Floats) -> Floats:
        levels, middles = self._curve_warp(summaries).T
        return np.column_stack([np.ones(len(levels)), levels, middles - levels - self._mean_fall])


def select_references(individuals: Sequence[Individual]) -> tuple[Individual, ...]:
    """The latest complete trials that have curves."""
    complete = [i for i in individuals if i.rank_class < RankClass.PRUNED and i.curve]
    return tuple(complete[-MAX_REFERENCE_CURVES:])


@lru_cache(128)
def fit_curve_regression(references: tuple[Individual, ...], step: int) -> CurveRegression | None:
    """None while too few of `references` have run past `step`."""
    longer = tuple(i for i in references if i.curve and i.curve.last_step > step)
    return CurveRegression(longer, step) if len(longer) >= MIN_CURVES else None


@lru_cache(128)
def _predict_group(regression: CurveRegression, curves: tuple[Curve, ...]) -> Floats:
    means, scales, _ = regression.predict(curves)
    return regression.warp.invert(means[:, None] + scales[:, None] * [-1, 0, 1])


def predict_final_losses(
    references: tuple[Individual, ...], pruned: Sequence[Individual]
) -> Floats:
    """For each pruned trial: one deviation below its prediction, that, and one above. Or NaN."""
    rows_by_step: dict[int, dict[Curve, int]] = {}
    for row, individual in enumerate(pruned):
        if individual.curve:
            rows_by_step.setdefault(individual.curve.checkpoint_step, {})[individual.curve] = row
    losses = np.full((len(pruned), 3), np.nan)
    last_step = max((i.curve.last_step for i in references if i.curve), default=0)
    for step, rows in rows_by_step.items():
        if regression := fit_curve_regression(references, min(step, last_step - 1)):
            losses[list(rows.values())] = _predict_group(regression, tuple(rows))
    return losses
