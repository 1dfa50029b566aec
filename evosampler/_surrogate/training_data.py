"""Trials as the surrogate's observations, less their outliers, and the kernels fitted to them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np

from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats, Individual, RankClass, rank_individuals
from evosampler._surrogate.curves import CurveModel, select_modeled
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.gp import Kernel, fit_kernel
from evosampler._surrogate.targets import (
    LogWarp,
    Warp,
    clip_infinite_values,
    compute_constraint_targets,
)
from evosampler._surrogate.transfer import Transfer, WarmStart

# An objective's index, or what else is modeled.
Output = int | Literal["constraints", "failure", "cost"]
# A trial that takes no measurable time still costs this fraction of the highest cost.
MIN_COST_FRACTION = 1e-6
# Part of a prediction's error varies smoothly. With no limit, a region could be pruned forever.
PRUNED_VARIANCE_FACTOR, MAX_PRUNED_VARIANCE = 0.1, 0.3
# With fewer complete trials, the predictions share most of their error, which changes no ranking.
FULL_VARIANCE_COUNT = 5
# A high outlier is this many times further from the best than any ordinary loss is.
# Among few trials such a gap arises by chance, so the factor starts higher.
HIGH_GAP_FACTOR, SMALL_SAMPLE_SIZE = 4.0, 12
NEIGHBOR_COUNT = 2
# A low outlier may be a true optimum, so it must be extreme and not reproduced by later trials.
LOW_GAP_FACTOR, MIN_LATER_TRIALS = 100.0, 6
MIN_TRIALS = 4


class Observations(NamedTuple):
    individuals: Sequence[Individual]
    # For the constraints, one column each.
    targets: Floats
    # Each target's own uncertainty, beyond the kernel's noise.
    variances: Floats | float = 0.0
    warp: Warp | None = None


class TrainingData:
    def __init__(
        self,
        individuals: Sequence[Individual],
        warm_start: WarmStart | None = None,
        curve_settings: tuple[Genome, float | None] | None = None,
    ) -> None:
        """`curve_settings` are the genome and `max_resource`, which only pruned trials need."""
        self._curve_settings = curve_settings
        self._individuals, self.warm_start = individuals, warm_start
        self._observations: dict[Output, Observations] = {}
        self._filtered: tuple[Genome, TrainingData] | None = None
        self._kernels: tuple[Genome, dict[Output, Kernel]] | None = None

    def prepare(self, genome: Genome, max_resource: float | None) -> "TrainingData":
        """Return the data without its outliers, ready to be modeled."""
        if self._filtered is None or self._filtered[0] is not genome:
            kept = remove_outliers(self._individuals, genome)
            self._filtered = genome, TrainingData(kept, self.warm_start, (genome, max_resource))
        return self._filtered[1]

    @cached_property
    def has_pruned_trials(self) -> bool:
        return any(individual.rank_class is RankClass.PRUNED for individual in self._individuals)

    @cached_property
    def ranked(self) -> list[Individual]:
        return rank_individuals(self._individuals)

    @cached_property
    def constraint_names(self) -> list[str]:
        return sorted({name for individual in self._individuals for name in individual.constraints})

    @property
    def consecutive_failure_count(self) -> int:
        newest_first = reversed(self._individuals)
        failures = takewhile(lambda i: i.rank_class is RankClass.FAILED, newest_first)
        return len(list(failures))

    def get_observations(self, output: Output) -> Observations:
        if output not in self._observations:
            self._observations[output] = self._build_observations(output)
        return self._observations[output]

    def embed_individuals(self, genome: Genome, individuals: Sequence[Individual]) -> Features:
        return Embedding.for_genome(genome)(genome.get_genes(individuals))

    def get_source_predictions(self, genome: Genome, output: Output) -> Floats | None:
        """Each old study's prediction for each observed trial, if they bear on `output`."""
        if output != 0 or self.warm_start is None or len(self.ranked[0].losses) > 1:
            return None
        return self.warm_start.predict_individuals(genome, self.get_observations(0).individuals)

    def get_kernel(self, genome: Genome, output: Output) -> Kernel:
        if self._kernels is None or self._kernels[0] is not genome:
            self._kernels = genome, {}
        kernels = self._kernels[1]
        if output not in kernels:
            individuals, targets, variances, _ = self.get_observations(output)
            points = self.embed_individuals(genome, individuals)
            if (predictions := self.get_source_predictions(genome, output)) is not None:
                transfer = Transfer(predictions, targets)
                points, targets = (
                    transfer.extend(points, predictions),
                    targets - transfer.get_prior_means(predictions),
                )
            kernels[output] = fit_kernel(Embedding.for_genome(genome), points, targets, variances)
        return kernels[output]

    def _build_observations(self, output: Output) -> Observations:
        ranked = self.ranked
        if output == "failure":
            labels = [1.0 if i.rank_class is RankClass.FAILED else -1.0 for i in ranked]
            return Observations(ranked, np.array(labels))
        if output == "constraints":
            observed = [individual for individual in ranked if individual.constraints]
            columns = [
                [i.constraints.get(n, np.nan) for i in observed] for n in self.constraint_names
            ]
            targets = [compute_constraint_targets(np.array(column)) for column in columns]
            return Observations(observed, np.array(targets).T)
        complete = [individual for individual in ranked if individual.rank_class < RankClass.PRUNED]
        if output == "cost":
            costs = np.array([individual.cost for individual in complete])
            floor = MIN_COST_FRACTION * costs.max(initial=0) or 1.0
            warp: Warp = LogWarp(np.maximum(costs, floor))
            return Observations(complete, warp(np.maximum(costs, floor)), 0.0, warp)
        if not self.has_pruned_trials:
            losses = np.array([individual.losses[output] for individual in complete])
            losses = clip_infinite_values(losses) if len(losses) else losses
            warp = Warp(losses if len(losses) else np.zeros(1))
            return Observations(complete, warp(losses), 0.0, warp)
        assert self._curve_settings
        model = CurveModel(select_modeled(ranked), *self._curve_settings)
        scores, deviation = model.scores, model.scores.std() or 1.0
        variances = model.variances * min(model.is_complete.sum() / FULL_VARIANCE_COUNT, 1) ** 2
        variances = np.minimum(
            PRUNED_VARIANCE_FACTOR * variances / deviation**2, MAX_PRUNED_VARIANCE
        )
        return Observations(model.individuals, (scores - scores.mean()) / deviation, variances)


def remove_outliers(pool: Sequence[Individual], genome: Genome) -> Sequence[Individual]:
    """`pool` is oldest first. Adjacent extreme values indicate a bad region, and are kept."""
    complete = [individual for individual in pool if individual.rank_class < RankClass.PRUNED]
    if len(complete) < MIN_TRIALS:
        return pool
    outliers: set[Individual] = set()
    for losses in np.clip([individual.losses for individual in complete], -1e150, 1e150).T:
        indices = [*_find_low_outlier(losses), *_find_high_outliers(losses, complete, genome)]
        outliers.update(complete[index] for index in indices)
    return [individual for individual in pool if individual not in outliers] if outliers else pool


def _find_low_outlier(losses: Floats) -> list[int]:
    best, second, *_, worst = np.sort(losses)
    index = int(losses.argmin())
    is_extreme = second - best > LOW_GAP_FACTOR * (worst - second) > 0
    return [index] if is_extreme and len(losses) - index > MIN_LATER_TRIALS else []


def _find_high_outliers(losses: Floats, complete: list[Individual], genome: Genome) -> list[int]:
    gaps = np.sort(losses - losses.min())[len(losses) // 2 :]
    factor = HIGH_GAP_FACTOR * max(1, SMALL_SAMPLE_SIZE / len(losses)) ** 2
    jumps = np.flatnonzero((gaps[1:] > factor * gaps[:-1]) & (gaps[:-1] > 0))
    if not len(jumps):
        return []
    is_extreme = losses - losses.min() > gaps[jumps[-1]]
    indices = np.flatnonzero(is_extreme)
    genes = genome.get_genes(complete)
    differences = np.abs(genes[indices, None] - genes)
    distances = np.nansum(
        np.where(genome.is_categorical, differences > 0, differences) ** 2, axis=2
    )
    neighbors = np.argsort(distances, axis=1, kind="stable")[:, 1 : NEIGHBOR_COUNT + 1]
    return list(indices[~is_extreme[neighbors].any(axis=1)])
