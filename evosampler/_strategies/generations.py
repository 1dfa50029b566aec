"""The generation loop that the ES and the GAs share: initialize, vary, select, restart."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from evosampler._core.ranking import Individual, RankClass, is_improvement, rank_individuals
from evosampler._core.strategy import Child, SamplingContext
from evosampler._core.validation import validate_minimum
from evosampler._strategies.mutation import limit_bound_approach


class Population(NamedTuple):
    sigma: float
    generation: int = 0
    # Best first.
    parents: tuple[Individual, ...] = ()
    # The finished children of this generation.
    offspring: tuple[Individual, ...] = ()
    # Whether each generation of this period improved on its parents.
    successes: tuple[bool, ...] = ()
    children_since_success: int = 0
    restart_trial_number: int = -1


@dataclass(frozen=True, kw_only=True)
class GenerationalStrategy(ABC):
    """A generation ends when enough children have finished, whatever is still running."""

    operator: ClassVar[str]
    n_parents: int
    n_children: int
    sigma: float
    patience: int | None

    def __post_init__(self) -> None:
        if self.patience is not None:
            validate_minimum(1, patience=self.patience)

    def create_initial_state(self) -> Population:
        return Population(self.sigma)

    def restart(self, state: Population) -> Population:
        return Population(self.sigma, state.generation + 1)

    def tell(self, state: Population, individual: Individual) -> Population:
        if individual.operator != self.operator:
            return self._add_to_parents(state, individual)
        if max(individual.parents) <= state.restart_trial_number:
            return state  # Generated before the restart: it would lead back to the old optimum.
        if len(state.parents) < self.n_parents:
            return self._add_to_parents(state, individual)
        state = state._replace(offspring=(*state.offspring, individual))
        if len(state.offspring) < self.n_children:
            return state
        return self._advance_generation(state, individual.number)

    def ask(
        self, state: Population, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        if len(state.parents) == self.n_parents:
            parent_genes = context.genome.get_genes(state.parents)
            for child in self.generate_offspring(state, context, rng):
                genes = limit_bound_approach(context.genome, child.genes, parent_genes, rng)
                yield replace(child, genes=genes)

    @abstractmethod
    def generate_offspring(
        self, state: Population, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]: ...

    def select_survivors(
        self, parents: tuple[Individual, ...], offspring: list[Individual]
    ) -> list[Individual]:
        """Plus-selection: the best of parents and children together."""
        return rank_individuals([*parents, *offspring])[: self.n_parents]

    def adapt_sigma(self, state: Population, success: bool) -> Population:
        return state

    def _add_to_parents(self, state: Population, individual: Individual) -> Population:
        """Rank a random, enqueued or external trial with the parents, and keep the best."""
        if individual.rank_class is RankClass.FAILED:
            return state
        parents = tuple(rank_individuals([*state.parents, individual])[: self.n_parents])
        is_newly_full = len(state.parents) < len(parents) == self.n_parents
        return state._replace(parents=parents, generation=state.generation + is_newly_full)

    def _advance_generation(self, state: Population, number: int) -> Population:
        success = any(is_improvement(child, state.parents) for child in state.offspring)
        children_since_success = (
            0 if success else state.children_since_success + len(state.offspring)
        )
        if self.patience is not None and children_since_success >= self.patience:
            return self.restart(state)._replace(restart_trial_number=number)
        viable = [child for child in state.offspring if child.rank_class is not RankClass.FAILED]
        state = state._replace(
            generation=state.generation + 1,
            parents=tuple(self.select_survivors(state.parents, viable)),
            offspring=(),
            children_since_success=children_since_success,
        )
        return self.adapt_sigma(state, success)
