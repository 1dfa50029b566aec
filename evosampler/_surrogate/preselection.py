"""Scores children with surrogate models of the objectives, the constraints, failure and cost."""

import numpy as np
import scipy

from evosampler._core.ranking import Floats, Individual, RankClass
from evosampler._core.strategy import SamplingContext
from evosampler._surrogate.acquisition import (
    CostAcquisition,
    HypervolumeAcquisition,
    compute_log_expected_improvement,
)
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.model import Model
from evosampler._surrogate.training_data import Output, TrainingData

# In a failing region the objective is extrapolated, and no observation corrects its prediction.
FAILURE_WEIGHT = 10.0
# Multiplies that weight for each further consecutive failure: a smooth GP misfits a sharp boundary.
CONSECUTIVE_FAILURE_FACTOR = 30.0


class SurrogatePreselector:
    """Scores children by log(expected improvement * probability of feasibility).

    Kernels come from `kernel_data`, an earlier snapshot of `training_data`, since fitting them
    dominates the cost.
    """

    def __init__(
        self,
        training_data: TrainingData,
        kernel_data: TrainingData,
        context: SamplingContext,
        rng: np.random.Generator,
    ) -> None:
        genome, ranked = context.genome, training_data.ranked
        running = context.get_running_genes()
        self._context = context
        self._embed = Embedding.for_genome(genome)
        self._hash_weights = rng.random(len(genome))
        self._seen_hashes = set(self._hash_genes(np.vstack([genome.get_genes(ranked), running])))
        failed = [i for i in ranked if i.rank_class is RankClass.FAILED]

        def build_model(output: Output, unscored_genes: Floats = running[:0]) -> Model:
            kernel = kernel_data.get_kernel(genome, output)
            return Model(training_data, kernel, genome, output, unscored_genes)

        self._feasibility_models = []
        if training_data.constraint_names:
            self._feasibility_models.append((build_model("constraints"), 1.0))
        if failed:
            exponent = np.clip(training_data.consecutive_failure_count - 1, 0, 5)
            weight = FAILURE_WEIGHT * CONSECUTIVE_FAILURE_FACTOR**exponent
            self._feasibility_models.append((build_model("failure"), weight))
        self._cost = None
        if context.cost_budget and ranked[0].rank_class < RankClass.PRUNED:
            self._cost = CostAcquisition(build_model("cost"), context, context.cost_budget)
        self._objective_models = []
        if ranked[0].rank_class is not RankClass.INFEASIBLE:
            # Running and failed trials have no value, but no improvement is expected near them.
            unscored_genes = np.vstack([running, genome.get_genes(failed)])
            objectives = range(len(ranked[0].losses))
            self._objective_models = [build_model(index, unscored_genes) for index in objectives]
            self._set_incumbents(ranked, running, rng)

    def __call__(self, genes: Floats) -> Floats:
        """A child that duplicates a trial or an already scored child gets -inf."""
        if self._context.conditions:
            genes = np.where(self._context.get_inactive_mask(genes), np.nan, genes)
        rows = {gene_hash: row for row, gene_hash in enumerate(self._hash_genes(genes))}
        new_rows = [row for gene_hash, row in rows.items() if gene_hash not in self._seen_hashes]
        self._seen_hashes.update(rows)
        scores = np.full(len(genes), -np.inf)
        if new_rows:
            scores[new_rows] = self._score_new_genes(genes[new_rows])
        return scores

    def _score_new_genes(self, genes: Floats) -> Floats:
        points = self._embed(genes)
        scores = (
            self._compute_log_gain(genes, points)
            if self._objective_models
            else np.zeros(len(genes))
        )
        for model, weight in self._feasibility_models:
            means, variances = model.predict(genes, points)
            margins = -means.T / np.sqrt(variances + model.kernel.noise)
            scores += weight * np.atleast_2d(scipy.special.log_ndtr(margins)).sum(axis=0)
        return scores + self._cost.compute_log_factor(genes, points) if self._cost else scores

    def _set_incumbents(
        self, ranked: list[Individual], running: Floats, rng: np.random.Generator
    ) -> None:
        models = self._objective_models
        best_class_count: int | None = sum(i.rank_class is ranked[0].rank_class for i in ranked)
        # A pruned trial can lead only if it can be promoted.
        best_class_count = (
            None if self._context.can_promote and not self._feasibility_models else best_class_count
        )
        incumbents = np.array([model.observations.targets for model in models]).T[:best_class_count]
        if len(running):
            means = np.array([model.predict(running, self._embed(running))[0] for model in models])
            incumbents = np.vstack([incumbents, means.T])
        self._best_target = incumbents.min()
        warps = [warp for model in models if (warp := model.observations.warp)]
        self._hypervolume = (
            HypervolumeAcquisition(incumbents, warps, rng) if len(warps) > 1 else None
        )

    def _hash_genes(self, genes: Floats) -> list[float]:
        filled = np.where(np.isnan(genes), -7, genes)
        hashes: list[float] = (filled * self._hash_weights).sum(axis=1).tolist()
        return hashes

    def _compute_log_gain(self, genes: Floats, points: Features) -> Floats:
        predictions = np.array([model.predict(genes, points) for model in self._objective_models])
        means, variances = predictions.swapaxes(0, 1)
        if self._hypervolume:
            return self._hypervolume.compute_log_gain(means, np.sqrt(variances))
        return compute_log_expected_improvement(self._best_target - means[0], np.sqrt(variances[0]))
