"""Old studies as prior knowledge: where to start, and a prior mean for the surrogate."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution

from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats, Individual
from evosampler._core.sources import Source, translate_rows, translate_values
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.gp import Posterior, configure_numerics, fit_kernel
from evosampler._surrogate.targets import Warp, clip_infinite_values

# The best trials of each old study, which compete with the offspring.
CANDIDATE_COUNT = 10
MAX_INITIAL_DICTIONARIES, MAX_INITIAL_OLD_TRIALS = 10, 3
PRIOR_AGREEMENT, PRIOR_COUNT = 0.5, 2
# The prior mean's weight at perfect agreement, and the new trials after which it has halved.
MAX_STRENGTH, HALF_STRENGTH_COUNT = 2.0, 30


class SourceModel:
    """A surrogate of one old study, in that study's own space."""

    def __init__(self, source: Source) -> None:
        self._genome = Genome({name: d for name, d in source["space"].items() if not d.single()})
        self._embedding = Embedding(self._genome)
        self._best_params = source["params"][0]
        self._best_values = translate_rows(self._genome, [self._best_params])
        losses = clip_infinite_values(np.array(source["losses"]))
        targets = Warp(losses)(losses)
        points = self._embedding(encode_params(self._genome, source["params"]))
        self._posterior = Posterior(fit_kernel(self._embedding, points, targets), points, targets)

    def predict_params(self, params: Sequence[Mapping[str, Any]]) -> Floats:
        return self._predict(
            encode_params(self._genome, [{**self._best_params, **p} for p in params])
        )

    def predict_values(self, genome: Genome, values: Floats) -> Floats:
        """A parameter that `genome` lacks keeps its value in the old study's best trial."""
        own_space = self._genome.distributions
        own_values = self._best_values.repeat(len(values), axis=0)
        for gene, (name, own_distribution) in enumerate(own_space.items()):
            if name not in genome.distributions:
                continue
            column, distribution = values[:, genome.names.index(name)], genome.distributions[name]
            if isinstance(distribution, CategoricalDistribution):
                table = np.append(translate_values(own_distribution, distribution.choices), np.nan)
                own_values[:, gene] = table[np.where(np.isnan(column), -1, column).astype(int)]
            else:
                own_values[:, gene] = translate_values(own_distribution, column)
        return self._predict(self._genome.encode(own_values))

    def _predict(self, genes: Floats) -> Floats:
        return self._posterior.predict_means(self._embedding(genes))


class WarmStart:
    def __init__(self, sources: Sequence[Source]) -> None:
        self._studies = [source for source in sources if source["space"]]
        self._dictionaries = [source["params"][0] for source in sources if not source["space"]]
        self._study_candidates = [p for s in self._studies for p in s["params"][:CANDIDATE_COUNT]]
        self._genome: Genome | None = None
        self._candidate_genes = np.empty((0, 0))
        self._predictions: dict[Individual, Floats] = {}

    @cached_property
    def _models(self) -> list[SourceModel]:
        return list(map(SourceModel, self._studies))

    @cached_property
    def initial_params(self) -> list[Mapping[str, Any]]:
        """The dictionaries, then old trials that together suit as many studies as possible."""
        initial = self._dictionaries[:MAX_INITIAL_DICTIONARIES]
        if len(self._studies) < 2:
            return initial + self._study_candidates[:1]
        with configure_numerics():
            losses = np.array(
                [model.predict_params(self._study_candidates) for model in self._models]
            )
        best_losses = np.full((len(losses), 1), np.inf)
        for _ in range(min(len(self._studies), MAX_INITIAL_OLD_TRIALS)):
            index = int(np.minimum(losses, best_losses).sum(axis=0).argmin())
            initial.append(self._study_candidates[index])
            best_losses = np.minimum(best_losses, losses[:, [index]])
        return initial

    def get_candidate_genes(self, genome: Genome) -> Floats:
        """NaN where an old trial has no such parameter."""
        self._set_genome(genome)
        return self._candidate_genes

    def predict_genes(self, genome: Genome, genes: Floats) -> Floats:
        """One column for each old study."""
        values = np.where(np.isnan(genes), np.nan, genome.decode(np.nan_to_num(genes)))
        return np.array([model.predict_values(genome, values) for model in self._models]).T

    def predict_individuals(
        self, genome: Genome, individuals: Sequence[Individual]
    ) -> Floats | None:
        if not self._studies or not individuals:
            return None
        self._set_genome(genome)
        # One at a time, since the rounding of a batch would depend on when the study resumed.
        for individual in individuals:
            if individual not in self._predictions:
                genes = genome.get_genes([individual])
                self._predictions[individual] = self.predict_genes(genome, genes)[0]
        return np.array([self._predictions[individual] for individual in individuals])

    def _set_genome(self, genome: Genome) -> None:
        if genome is not self._genome:
            self._genome, self._predictions = genome, {}
            self._candidate_genes = encode_params(
                genome, self._dictionaries + self._study_candidates
            )


class Transfer:
    """Weighs each old study by how well it ranks the new trials. The weight fades as they grow."""

    def __init__(self, predictions: Floats, targets: Floats) -> None:
        count, source_count = predictions.shape
        target_order = np.sign(targets[:, None] - targets)
        orders = np.sign(predictions[:, None] - predictions)
        # Kendall's tau, which a prior of a few agreeing trials keeps positive at first.
        agreements = np.einsum("ij,ijk->k", target_order, orders) / max(count * (count - 1), 1)
        agreements = (agreements * count + PRIOR_AGREEMENT * PRIOR_COUNT) / (count + PRIOR_COUNT)
        weights = np.maximum(agreements, 0) ** 2
        strength = MAX_STRENGTH * agreements.max(initial=0) / (1 + count / HALF_STRENGTH_COUNT)
        self._weights = weights * (strength / (weights.sum() or 1.0))
        self._centres = predictions.mean(axis=0)
        self._feature_scale = source_count**-0.5

    def get_prior_means(self, predictions: Floats) -> Floats:
        means: Floats = (predictions - self._centres) @ self._weights
        return means

    def extend(self, points: Features, predictions: Floats) -> Features:
        """As trends, the predictions let the surrogate correct those weights."""
        terms = (predictions - self._centres) * self._feature_scale
        return Features(points.coordinates, (*points.trends, terms))


def encode_params(genome: Genome, params: Sequence[Mapping[str, Any]]) -> Floats:
    return genome.encode(translate_rows(genome, params))
