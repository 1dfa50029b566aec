"""The heart-disease paper's GA: tournaments, blend crossover and Gaussian mutation, from DEAP."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from evosampler._core.strategy import Child, SamplingContext
from evosampler._core.validation import validate_minimum, validate_range
from evosampler._strategies.deap_operators import create_deap_individuals, load_deap_operators
from evosampler._strategies.generations import GenerationalStrategy, Population
from evosampler._strategies.mutation import redraw_ordinal_genes, restore_inactive_genes

DRAW_COUNT = 40


@dataclass(frozen=True, kw_only=True)
class GeneticAlgorithm(GenerationalStrategy):
    operator = "ga"
    tournament_size: int
    crossover_rate: float
    blend: float
    mutation_rate: float
    gene_mutation_rate: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(2, population_size=self.n_parents)
        validate_minimum(1, n_children=self.n_children, tournament_size=self.tournament_size)
        validate_range(0, 1, crossover_rate=self.crossover_rate, mutation_rate=self.mutation_rate)
        validate_range(0, 1, sigma=self.sigma, blend=self.blend)
        if self.gene_mutation_rate is not None:
            validate_range(0, 1, gene_mutation_rate=self.gene_mutation_rate)

    def generate_offspring(
        self, state: Population, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        select, blend, swap, perturb, redraw, _ = load_deap_operators(
            rng,
            "selTournament",
            "cxBlend",
            "cxUniform",
            "mutGaussian",
            "mutUniformInt",
            "selRandom",
        )
        genome = context.genome
        is_categorical, is_numeric = genome.is_categorical, ~genome.is_categorical
        last_choices = (genome.n_choices[is_categorical] - 1).tolist()
        parent_genes = context.get_imputed_genes(state.parents, rng)
        is_unused = np.isnan(genome.get_genes(state.parents))
        gene_rate = self.gene_mutation_rate
        if gene_rate is None:
            gene_rate = 1 / max(2, len(state.parents[0].params))
        for _ in range(DRAW_COUNT):
            winners = select(create_deap_individuals(len(parent_genes)), 2, self.tournament_size)
            first, second = (winner.rank for winner in winners)
            parent_indices, genes = [first], parent_genes[first].copy()
            if rng.random() < self.crossover_rate:
                parent_indices.append(second)
                # A gene that only one parent used comes from that parent.
                genes = np.where(is_unused[first], parent_genes[second], genes)
                mate = np.where(is_unused[second], genes, parent_genes[second])
                # Blending equal genes would add a rounding error, and hide a duplicate.
                differs = is_numeric & (genes != mate)
                genes[differs], _ = blend(
                    genes[differs].tolist(), mate[differs].tolist(), self.blend
                )
                genes[is_categorical], _ = swap(
                    genes[is_categorical].tolist(), mate[is_categorical].tolist(), 0.5
                )
            if rng.random() < self.mutation_rate:
                mutant = genes.copy()
                (mutant[is_numeric],) = perturb(
                    genes[is_numeric].tolist(), 0, self.sigma, gene_rate
                )
                (mutant[is_categorical],) = redraw(
                    genes[is_categorical].tolist(), 0, last_choices, gene_rate
                )
                mutant = redraw_ordinal_genes(genome, mutant, mutant != genes, rng)
                genes = restore_inactive_genes(context, genes[None], mutant[None])[0]
            parents = [state.parents[index] for index in parent_indices]
            yield Child(genes, self.operator, parents, self.sigma)
