"""The interface between the adapter and a strategy. It is independent of Optuna's studies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import numpy as np

from evosampler._core.conditions import Conditions, Mask
from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats, Individual

RANDOM = "random"


@dataclass(frozen=True, slots=True)
class Child:
    """A value for every gene, including inactive ones, and their lineage."""

    genes: Floats
    operator: str = RANDOM
    parents: Sequence[Individual] = ()
    sigma: float | None = None
    # Values that decoding the genes would only approximate.
    exact_params: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SamplingContext:
    """The inputs for sampling the parameters of trial `number`."""

    seed: int
    number: int
    genome: Genome
    conditions: Conditions
    finished: Sequence[Individual]
    running: Sequence[Mapping[str, float]]
    # Values that the user has fixed for this trial.
    fixed_params: Mapping[str, float]
    # The cost of all finished trials.
    spent_cost: float = 0.0
    # Whether the study's pruner lets a pruned trial run again, and a full training's steps.
    can_promote: bool = False
    max_resource: float | None = None
    # The budget that proposals must respect. None also where a plan of rungs spends it.
    cost_budget: float | None = None

    def get_inactive_mask(self, genes: Floats) -> Mask:
        if not self.conditions:
            return np.zeros(genes.shape, dtype=bool)
        return self.conditions.get_inactive_mask(self.genome.decode(genes))

    def get_running_genes(self) -> Floats:
        return self.genome.encode(self.genome.build_value_matrix(self.running))

    def constrain_genes(self, genes: Floats) -> Floats:
        """Round discrete genes to their steps, and apply `fixed_params`."""
        genome = self.genome
        if genome.is_discrete.any():
            genes = np.where(genome.is_discrete, genome.encode(genome.decode(genes)), genes)
        if self.fixed_params:
            fixed_genes = genome.encode(genome.build_value_matrix([self.fixed_params]))
            genes = np.where(np.isnan(fixed_genes), genes, fixed_genes)
        return genes

    def get_imputed_genes(
        self, individuals: Sequence[Individual], rng: np.random.Generator
    ) -> Floats:
        """Return the genes of `individuals`, with random values in place of missing ones."""
        genes = self.genome.get_genes(individuals)
        genes = np.where(self.genome.is_categorical, genes, np.minimum(np.maximum(genes, 0), 1))
        if (missing := np.isnan(genes)).any():
            genes[missing] = self.genome.sample_uniform(rng, len(genes))[missing]
        return genes


class SearchState(Protocol):
    @property
    def generation(self) -> int: ...


State = TypeVar("State", bound=SearchState)


class Strategy(Protocol[State]):
    """States are immutable, so that history can be replayed from any trial."""

    def create_initial_state(self) -> State: ...

    def restart(self, state: State) -> State: ...

    def tell(self, state: State, individual: Individual) -> State: ...

    def ask(
        self, state: State, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        """Yield finitely many children, best first. The first non-duplicate is evaluated."""
        ...
