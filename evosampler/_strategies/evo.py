"""Generates many offspring, and preselects the best with a surrogate model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from evosampler._core.ranking import Floats, Individual, RankClass, is_improvement, rank_individuals
from evosampler._core.sources import Source
from evosampler._core.strategy import Child, SamplingContext
from evosampler._core.validation import validate_minimum, validate_range
from evosampler._strategies.mutation import limit_bound_approach
from evosampler._strategies.offspring import (
    OffspringBatch,
    compute_rank_weights,
    generate_offspring,
    refine_offspring,
    sample_space_filling,
)
from evosampler._surrogate.gp import configure_numerics
from evosampler._surrogate.preselection import SurrogatePreselector
from evosampler._surrogate.training_data import TrainingData
from evosampler._surrogate.transfer import WarmStart

OPERATOR = "evo"
MIN_POOL_SIZE, MAX_POOL_SIZE, POOL_SIZE_PER_GENE = 60, 200, 60
# What a full pool keeps, as shares of its size.
BEST_SHARE, RECENT_SHARE = 0.65, 0.2
MAX_FIT_INTERVAL = 30
MIN_SIGMA, MAX_SIGMA, SIGMA_FACTOR = 1e-6, 0.3, 1.05
# A Pareto front needs more parents than a single optimum does.
MULTI_OBJECTIVE_PARENT_FACTOR = 4


# The share of trials that other branches get at first, and the trial count at which it has halved.
BRANCH_RATE, BRANCH_HALF_LIFE, BRANCH_RANK_EXPONENT = 0.6, 60, 1.5


class EvoState(NamedTuple):
    sigma: float
    kernel_data: TrainingData
    generation: int = 0
    # The surrogate's training trials, oldest first.
    pool: tuple[Individual, ...] = ()
    trial_count: int = 0
    next_fit_count: int = 0
    children_since_success: int = 0
    restart_trial_number: int = -1


@dataclass(frozen=True, kw_only=True)
class PreselectionStrategy:
    n_startup_trials: int
    n_parents: int
    n_children: int
    sigma: float
    patience: int | None
    sources: Sequence[Source] = ()

    def __post_init__(self) -> None:
        validate_minimum(1, n_parents=self.n_parents, n_children=self.n_children)
        validate_minimum(2, n_startup_trials=self.n_startup_trials)
        validate_range(MIN_SIGMA, 1, sigma=self.sigma)
        if self.patience is not None:
            validate_minimum(1, patience=self.patience)

    @cached_property
    def warm_start(self) -> WarmStart | None:
        return WarmStart(self.sources) if self.sources else None

    @property
    def initial_params(self) -> list[Mapping[str, Any]]:
        return self.warm_start.initial_params if self.warm_start else []

    def create_initial_state(self) -> EvoState:
        return EvoState(self.sigma, TrainingData(()))

    def restart(self, state: EvoState) -> EvoState:
        return self.create_initial_state()._replace(generation=state.generation + 1)

    def tell(self, state: EvoState, individual: Individual) -> EvoState:
        if individual.source:
            others = (i for i in state.pool if i.number != individual.source.number)
            return state._replace(pool=(*others, individual))
        # A pruned child has had no chance to succeed.
        if individual.operator == OPERATOR and individual.rank_class is not RankClass.PRUNED:
            if max(individual.parents) <= state.restart_trial_number:
                return state
            # The 1/5 rule, applied per child: one success offsets four failures.
            success = is_improvement(individual, state.pool)
            sigma = state.sigma * SIGMA_FACTOR ** (4 if success else -1)
            state = state._replace(
                sigma=min(max(sigma, MIN_SIGMA), max(self.sigma, MAX_SIGMA)),
                children_since_success=0 if success else state.children_since_success + 1,
            )
            if state.children_since_success == self.patience:
                return self.restart(state)._replace(restart_trial_number=individual.number)
        pool = _truncate_pool((*state.pool, individual))
        trial_count = state.trial_count + 1
        count_after_startup = trial_count - self.n_startup_trials
        is_new_generation = count_after_startup >= 0 and count_after_startup % self.n_parents == 0
        generation = state.generation + is_new_generation
        state = state._replace(pool=pool, trial_count=trial_count, generation=generation)
        if trial_count < state.next_fit_count:
            return state
        fit_interval = min(1 + trial_count // 10, MAX_FIT_INTERVAL)
        return state._replace(
            kernel_data=TrainingData(pool, self.warm_start),
            next_fit_count=trial_count + fit_interval,
        )

    def ask(
        self, state: EvoState, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        training_data = TrainingData(state.pool, self.warm_start).prepare(
            context.genome, context.max_resource
        )
        parents = [i for i in training_data.ranked if i.rank_class is not RankClass.FAILED]
        # The surrogate needs samples from each branch of a conditional space.
        startup_count = self.n_startup_trials * (3 if context.conditions else 1)
        # The center follows the trials of a warm start, as a check on them.
        center_index = len(self.initial_params)
        startup_count = max(startup_count, center_index + 1)
        if state.trial_count + len(context.running) < startup_count or len(parents) < 2:
            yield from map(Child, sample_space_filling(state.pool, context, center_index, rng))
            return
        if training_data.has_pruned_trials and not training_data.constraint_names:
            with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
                modeled, targets, _, _ = training_data.get_observations(0)
                parents = [modeled[index] for index in np.argsort(targets, kind="stable")]
        if context.conditions and not context.fixed_params:
            context, parents = _select_branch(context, parents, rng)
        is_multi_objective = len(parents[0].losses) > 1
        parent_count = self.n_parents * (MULTI_OBJECTIVE_PARENT_FACTOR if is_multi_objective else 1)
        genome = context.genome
        parents = parents[:parent_count]

        def generate_batch(genes: Floats, uniform_weights: bool = False) -> OffspringBatch:
            weights = np.ones(len(genes)) if uniform_weights else compute_rank_weights(len(genes))
            batch = generate_offspring(genes, weights, state.sigma, self.n_children, context, rng)
            limited = limit_bound_approach(genome, batch.genes, genome.get_genes(parents), rng)
            if context.fixed_params:
                limited = context.constrain_genes(limited)
            return batch._replace(genes=limited)

        parent_genes = context.get_imputed_genes(parents, rng)
        batch = generate_batch(parent_genes, uniform_weights=is_multi_objective)
        if self.warm_start:
            # Old trials compete as children of the best parent, which fills in what they lack.
            old_genes = self.warm_start.get_candidate_genes(genome)
            old_genes = context.constrain_genes(
                np.where(np.isnan(old_genes), parent_genes[0], old_genes)
            )
            pairs = np.zeros((len(old_genes), 2), np.intp)
            batch = OffspringBatch(
                np.vstack([batch.genes, old_genes]), np.vstack([batch.parents, pairs])
            )
        # If the surrogate fails, the offspring are used without preselection.
        with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
            kernel_data = state.kernel_data.prepare(genome, context.max_resource)
            preselector = SurrogatePreselector(training_data, kernel_data, context, rng)
            round_count = 0 if len(genome) == 1 else 2 if len(genome) <= 10 else 4
            batch = refine_offspring(
                batch, preselector, generate_batch, self.n_parents, round_count
            )
        for genes, pair in zip(*batch, strict=True):
            yield Child(genes, OPERATOR, [parents[index] for index in pair], state.sigma)


def _select_branch(
    context: SamplingContext, ranked: list[Individual], rng: np.random.Generator
) -> tuple[SamplingContext, list[Individual]]:
    """Confine some trials to a branch of a conditional space other than the best trial's.

    An untuned branch loses to a tuned one, and the surrogate would never return to it.
    """
    genome = context.genome
    names = [genome.names[g] for g in context.conditions.controlling_genes if genome.is_choice[g]]
    if not names or rng.random() > BRANCH_RATE * BRANCH_HALF_LIFE / (
        BRANCH_HALF_LIFE + len(context.finished)
    ):
        return context, ranked
    branches: dict[tuple[float | None, ...], list[Individual]] = {}
    for individual in ranked:
        branches.setdefault(tuple(map(individual.params.get, names)), []).append(individual)
    if len(branches) < 2:
        return context, ranked
    others = list(branches.values())[1:]
    # A branch's turn comes sooner the better it ranks, and the fewer trials it has had.
    loads = [
        (rank + 1) ** BRANCH_RANK_EXPONENT * len(members) for rank, members in enumerate(others)
    ]
    members = others[int(np.argmin(loads))]
    choices = {name: members[0].params[name] for name in names if name in members[0].params}
    return replace(context, fixed_params=choices), members


def _truncate_pool(pool: tuple[Individual, ...]) -> tuple[Individual, ...]:
    if len(pool) <= MIN_POOL_SIZE:
        return pool
    gene_count = max(len(individual.params) for individual in pool)
    max_size = np.clip(POOL_SIZE_PER_GENE * gene_count, MIN_POOL_SIZE, MAX_POOL_SIZE)
    if len(pool) <= max_size:
        return pool
    recent_count, best_count = round(max_size * RECENT_SHARE), round(max_size * BEST_SHARE)
    older, recent = pool[:-recent_count], pool[-recent_count:]
    kept = set(rank_individuals(older)[:best_count])
    return (*(individual for individual in older if individual in kept), *recent)
