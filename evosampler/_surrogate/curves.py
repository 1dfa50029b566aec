"""Predicting each configuration's final loss from as much of its learning curve as has run.

The curves are compared at the fractions of a training at which any has stopped. At the first,
every configuration's standardised loss is its score. At each later one, those that ran on are
scored again, on the same scale, and a regression on them carries the others forward. So the model
needs no complete trial, and which trials ran on biases nothing.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from evosampler._core.conditions import Mask
from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats, Individual, RankClass
from evosampler._surrogate.regression import Prior, build_gene_features, predict_targets
from evosampler._surrogate.targets import Warp, clip_infinite_values

# Fractions of a training that differ by less than this factor are one stage.
STAGE_RATIO = 1.4
MAX_STAGE_COUNT = 12
MAX_GAP = 5.0
# Of a score's change between a training's start and its end, where the scores' variance is 1.
TOTAL_VARIANCE, MIN_STAGE_VARIANCE = 0.5, 0.005
# For the intercept, the score, and the loss's fall since halfway.
COEFFICIENT_MEANS, COEFFICIENT_VARIANCES = np.array([0.0, 1, 0]), np.array([10.0, 1, 0.5])
GENE_VARIANCE = 10.0
# The parameters set a run's length if they leave less than this share of its variance.
MAX_UNEXPLAINED_LENGTH = 0.2
MAX_LENGTH_RATIO = 1.1
MAX_FRACTION = 0.999


class CurveModel:
    """Of trials that are complete, or pruned with a curve. A lower score is better."""

    def __init__(
        self, individuals: Sequence[Individual], genome: Genome, max_resource: float | None = None
    ) -> None:
        self.individuals, self.genome = individuals, genome
        self._max_resource = max_resource
        self.is_complete = np.array([i.rank_class < RankClass.PRUNED for i in individuals])
        self.steps = np.array([i.curve.length if i.curve else 0 for i in individuals], float)
        self.gene_features = build_gene_features(genome, genome.get_genes(individuals))

    @cached_property
    def lengths(self) -> Floats:
        """The steps of each configuration's full training."""
        is_known = self.is_complete & (self.steps > 0)
        known = self.steps[is_known]
        longest = self._max_resource or (known.max() if len(known) else 2 * self.steps.max())
        lengths = np.full(len(self.steps), float(longest))
        if len(known) >= 2 and np.ptp(known):
            logs = np.log(known)
            variance = logs.var(ddof=1)
            prior = Prior(logs.mean(keepdims=True), np.ones(1), 1000, 0.02 * variance, 1)
            design = np.ones((len(lengths), 1))
            fit = predict_targets(design, self.gene_features, is_known, logs, prior)
            if fit.residual_variance < MAX_UNEXPLAINED_LENGTH * variance:
                lengths = np.where(is_known, self.steps, np.exp(fit.means).round())
        return np.asarray(np.maximum(lengths, 1))

    @property
    def has_unequal_lengths(self) -> bool:
        """Among the trials that the search chose to finish. Others may end early by diverging."""
        lengths: list[float] = [
            i.curve.length
            for i in self.individuals
            if i.curve and i.source and i.rank_class < RankClass.PRUNED
        ]
        lengths += (
            [self._max_resource] if self._max_resource else self.steps[self.is_complete].tolist()
        )
        return bool(lengths) and max(lengths) > MAX_LENGTH_RATIO * min(lengths)

    @cached_property
    def fractions(self) -> Floats:
        """The share of its training that each has run."""
        return np.where(self.is_complete, 1, np.minimum(self.steps / self.lengths, MAX_FRACTION))

    @property
    def scores(self) -> Floats:
        return self._estimates[0]

    @property
    def variances(self) -> Floats:
        """Of each score, up to the furthest fraction that any trial has run."""
        return self._estimates[1]

    def predict_losses(self) -> Floats:
        """The final loss of each pruned trial in turn, in its own unit, and never the lowest.

        The scores give the order, and the distance above the best complete curve gives the size.
        """
        complete = [i for i in self.individuals if i.curve and i.rank_class < RankClass.PRUNED]
        best, rows = (
            min(complete, key=lambda i: i.losses),
            np.flatnonzero(~self.is_complete).tolist(),
        )
        assert best.curve
        best_length = self.lengths[self.individuals.index(best)]
        gaps = [
            curve.summarize(curve.length)[0]
            - best.curve.summarize(best_length * self.fractions[row])[0]
            for row in rows
            if (curve := self.individuals[row].curve)
        ]
        ranks = self.scores[rows].argsort(kind="stable").argsort()
        return np.asarray(best.losses[0] + np.sort(np.maximum(gaps, 0))[ranks])

    def summarize_curves(self, rows: Mask, fraction: float) -> Floats:
        """For each of the masked `rows`: its loss at `fraction`, and halfway there."""
        individuals = [self.individuals[row] for row in np.flatnonzero(rows).tolist()]
        if fraction == 1:
            return np.repeat([[i.losses[0]] for i in individuals], 2, axis=1)
        pairs = zip(individuals, (self.lengths[rows] * fraction).tolist(), strict=True)
        return np.array([i.curve.summarize(length) for i, length in pairs if i.curve])

    @cached_property
    def _estimates(self) -> tuple[Floats, Floats]:
        count = len(self.individuals)
        scores, variances, falls = np.zeros(count), np.zeros(count), np.zeros(count)
        is_scored, previous = np.zeros(count, bool), 0.0
        for fraction in self._list_stages():
            rows = (self.fractions >= fraction) & ((self.steps > 0) | (fraction == 1))
            summaries = clip_infinite_values(self.summarize_curves(rows, fraction))
            warp = Warp(summaries[:, 0], MAX_GAP)
            levels, middles = warp(summaries).T
            center, scale = 0.0, 1.0
            if (common := rows & is_scored).any():
                change = max(get_variance(previous) - get_variance(fraction), MIN_STAGE_VARIANCE)
                targets = levels[is_scored[rows]]
                center, scale = _match_scale(scores[common], targets, change)
                design = np.column_stack([np.ones(count), scores - scores[common].mean(), falls])
                prior = Prior(COEFFICIENT_MEANS, COEFFICIENT_VARIANCES, GENE_VARIANCE, change)
                offset = scores[common].mean()
                targets = center + scale * targets - offset
                fit = predict_targets(design, self.gene_features, common, targets, prior)
                scores, variances = fit.means + offset, variances + fit.variances
            scores[rows], variances[rows] = center + scale * levels, 0
            falls = np.zeros(count)
            falls[rows] = np.clip(scale * (middles - levels - np.median(middles - levels)), -2, 2)
            is_scored, previous = is_scored | rows, fraction
        return scores, variances

    def _list_stages(self) -> list[float]:
        fractions = np.unique(self.fractions[~self.is_complete])
        ratio = max(STAGE_RATIO, fractions.min(initial=1) ** (-1 / MAX_STAGE_COUNT))
        stages: list[float] = []
        for fraction in fractions.tolist():
            if not stages or fraction >= ratio * stages[-1]:
                stages.append(fraction)
        return stages + [1.0] * bool(self.is_complete.any())


def get_variance(fraction: Any) -> Any:
    """The prior variance of a score's change, from `fraction` of a training to its end."""
    return TOTAL_VARIANCE * (1 - np.sqrt(fraction)) ** 2


def select_modeled(individuals: Sequence[Individual]) -> list[Individual]:
    return [
        i
        for i in individuals
        if i.rank_class < RankClass.PRUNED or (i.rank_class is RankClass.PRUNED and i.curve)
    ]


def _match_scale(scores: Floats, levels: Floats, prior_change: float) -> tuple[float, float]:
    """The map of a stage's `levels` under which they are the earlier `scores`, plus a change."""
    count, variance = len(scores), scores.var()
    if count < 2 or not levels.std():
        return scores.mean() - levels.mean(), 1.0
    correlation = np.corrcoef(scores, levels)[0, 1] if variance > 1e-12 else 0.0
    observed_change = min(variance * (1 / max(correlation, 0.1) ** 2 - 1), 4 * prior_change)
    change = (2 * prior_change + (count - 2) * observed_change) / count
    scale = np.sqrt(variance + change * (count - 1) / count) / levels.std()
    return scores.mean() - scale * levels.mean(), scale
