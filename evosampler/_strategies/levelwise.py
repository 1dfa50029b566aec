"""The level-wise GA of Zhou, "Heuristic Hyperparameter Optimization for Convolutional Neural
Networks using Genetic Algorithm", section 3.2."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from evosampler._core.genome import group_by_family
from evosampler._core.ranking import Individual, rank_individuals
from evosampler._core.strategy import Child, SamplingContext
from evosampler._core.validation import validate_minimum, validate_range
from evosampler._strategies.deap_operators import create_deap_individuals, load_deap_operators
from evosampler._strategies.generations import GenerationalStrategy, Population
from evosampler._strategies.mutation import mutate_genes, restore_inactive_genes

DRAW_COUNT = 30


@dataclass(frozen=True, kw_only=True)
class LevelwiseAlgorithm(GenerationalStrategy):
    operator = "levelwise"
    tournament_size: int
    crossover_rate: float
    groups: Sequence[Sequence[str]] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_minimum(2, n_children=self.n_children)
        validate_minimum(self.n_children + 1, population_size=self.n_parents)
        validate_minimum(1, tournament_size=self.tournament_size)
        validate_range(0, 1, crossover_rate=self.crossover_rate, sigma=self.sigma)
        names = [name for group in self.groups or () for name in group]
        has_string_group = any(isinstance(group, str) for group in self.groups or ())
        if has_string_group or len(set(names)) < len(names):
            raise ValueError(
                f"groups must be disjoint lists of parameter names, not {self.groups!r}."
            )

    def select_survivors(
        self, parents: tuple[Individual, ...], offspring: list[Individual]
    ) -> list[Individual]:
        """Replace the worst parents with `offspring`, regardless of their losses."""
        return rank_individuals([*parents[: len(parents) - len(offspring)], *offspring])

    def generate_offspring(
        self, state: Population, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        genome = context.genome
        mates = self._select_mating_pool(state, context)
        mate_genes = context.get_imputed_genes(mates, rng)
        group_ids = self._assign_groups(genome.names)
        n_groups = group_ids.max() + 1
        for _ in range(DRAW_COUNT):
            first, second = rng.choice(len(mates), 2, replace=False)
            genes, parents = mate_genes[first], [mates[first]]
            if rng.random() < self.crossover_rate and n_groups > 1:
                # Swapping two groups of two would only swap the parents.
                swapped = rng.choice(n_groups, min(2, n_groups - 1), replace=False)
                is_swapped = np.isin(group_ids, swapped)
                genes = np.where(is_swapped, mate_genes[second], genes)
                parents.append(mates[second])
            group_genes = np.flatnonzero(group_ids == rng.integers(n_groups))
            is_mutated = np.zeros(len(genome), dtype=bool)
            shuffled = rng.permutation(group_genes)
            mutation_count = rng.integers(len(group_genes)) + 1
            is_mutated[shuffled[:mutation_count]] = True
            steps = rng.normal(0, self.sigma, len(genes)) * is_mutated
            mutant = mutate_genes(genome, genes, steps, is_mutated, rng)
            genes = restore_inactive_genes(context, genes[None], mutant[None])[0]
            yield Child(genes, self.operator, parents, self.sigma)

    def _select_mating_pool(self, state: Population, context: SamplingContext) -> list[Individual]:
        """Tournaments without replacement. All children of a generation get the same winners."""
        rng = np.random.default_rng([context.seed, state.generation, 0, 1])
        select, _ = load_deap_operators(rng, "selTournament", "selRandom")
        remaining, winners = create_deap_individuals(len(state.parents)), []
        for _ in range(self.n_children):
            (winner,) = select(remaining, 1, self.tournament_size)
            remaining.remove(winner)
            winners.append(state.parents[winner.rank])
        return winners

    def _assign_groups(self, names: list[str]) -> np.ndarray:
        """Return each gene's group id. An ungrouped parameter forms its own group."""
        labels = {name: name for name in names}
        if self.groups is not None:
            labels |= {name: group[0] for group in self.groups for name in group}
        elif len(families := group_by_family(names)) > 1:
            labels = {names[gene]: family for family, genes in families.items() for gene in genes}
        unique_labels = dict.fromkeys(labels[name] for name in names)
        id_by_label = {label: index for index, label in enumerate(unique_labels)}
        return np.array([id_by_label[labels[name]] for name in names])
