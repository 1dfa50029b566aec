"""ES(N+M) with the 1/5 success rule.

Kaddis et al., "Deep Learning Classification of Heart Disease Risk Using Evolutionary
Hyperparameter Optimization". Step numbers are those of its Methodology section.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evosampler._core.strategy import Child, SamplingContext
from evosampler._core.validation import validate_minimum, validate_range
from evosampler._strategies.generations import GenerationalStrategy, Population
from evosampler._strategies.mutation import mutate_genes, restore_inactive_genes

MIN_SIGMA, MAX_SIGMA = 1e-12, 1.0
DRAWS_PER_ROUND = 8
# Each round of redraws uses a larger sigma, in case all neighbors of the parents are duplicates.
SIGMA_MULTIPLIERS = (1.0, 1.0, 1.5, 2.0, 4.0)


@dataclass(frozen=True, kw_only=True)
class EvolutionStrategy(GenerationalStrategy):
    operator = "es"
    alpha: float
    beta: float
    period: int

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(
            1, n_parents=self.n_parents, n_children=self.n_children, period=self.period
        )
        validate_range(MIN_SIGMA, MAX_SIGMA, sigma=self.sigma)
        validate_range(1, 100, alpha=self.alpha)
        validate_range(0.01, 1, beta=self.beta)

    def generate_offspring(
        self, state: Population, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        genome = context.genome
        parent_genes = context.get_imputed_genes(state.parents, rng)
        is_used = ~np.isnan(genome.get_genes(state.parents))
        shape = (DRAWS_PER_ROUND, len(genome))
        # A discrete gene keeps a minimum mutation probability, however small sigma is.
        min_probability = 0.5 / max(2, len(state.parents[0].params))
        for multiplier in SIGMA_MULTIPLIERS:
            sigma = state.sigma * multiplier
            # Step 2: each gene from a random parent, among those that used it.
            parent_indices = (rng.random((DRAWS_PER_ROUND, *parent_genes.shape)) + is_used).argmax(
                axis=1
            )
            inherited = parent_genes[parent_indices, np.arange(len(genome))]
            # Step 3: h + gauss(sigma * (max h - min h)); a gene's range is 1.
            probability = np.maximum(
                genome.is_categorical * min(sigma, 0.5), min_probability * multiplier
            )
            is_forced = rng.random(shape) < probability
            steps = rng.normal(0, sigma, shape)
            children = mutate_genes(genome, inherited, steps, is_forced, rng)
            children = restore_inactive_genes(context, inherited, children)
            for genes, row in zip(children, parent_indices.tolist(), strict=True):
                parents = [state.parents[index] for index in sorted(set(row))]
                yield Child(genes, self.operator, parents, state.sigma)

    def adapt_sigma(self, state: Population, success: bool) -> Population:
        """Steps 5 and 6: sigma * alpha if over a fifth of the period succeeded, else * beta."""
        successes = (*state.successes, success)
        if len(successes) < self.period:
            return state._replace(successes=successes)
        factor = self.alpha if 5 * sum(successes) > self.period else self.beta
        sigma = state.sigma * factor
        return state._replace(successes=(), sigma=min(max(sigma, MIN_SIGMA), MAX_SIGMA))
