"""Vectorized generation of offspring."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evosampler._core.ranking import Floats, Individual
from evosampler._core.strategy import SamplingContext
from evosampler._strategies.mutation import mutate_genes, restore_inactive_genes

CROSSOVER_RATE = 0.3
# The fraction of children whose mutated genes are resampled from their whole range.
RANDOM_RESET_RATE = 0.15
SPACE_FILLING_DRAW_COUNT = 8


class OffspringBatch(NamedTuple):
    genes: Floats
    # For each child, the indices of its two parents, which may be equal.
    parents: NDArray[np.intp]


def compute_rank_weights(count: int) -> Floats:
    return 1 / np.arange(1.0, count + 1)


def generate_offspring(
    parents: Floats,
    weights: Floats,
    sigma: float,
    count: int,
    context: SamplingContext,
    rng: np.random.Generator,
) -> OffspringBatch:
    genome = context.genome
    shape = count, len(genome)
    pairs = np.searchsorted(np.cumsum(weights), rng.random((count, 2)) * weights.sum())
    pairs[:, 1] = np.where(rng.random(count) < CROSSOVER_RATE, pairs[:, 1], pairs[:, 0])
    inherited = np.where(rng.random(shape) < 0.5, parents[pairs[:, 0]], parents[pairs[:, 1]])
    # Per child, the mutation rate ranges from about one gene to all, and the step size varies.
    mutation_draws = rng.random(shape)
    mutation_rates = (1 / len(genome)) ** rng.random((count, 1))
    is_mutated = mutation_draws < mutation_rates
    steps = sigma * rng.lognormal(size=(count, 1)) * rng.normal(size=shape) * is_mutated
    children = mutate_genes(genome, inherited, steps, is_mutated, rng)
    is_reset = is_mutated & (rng.random((count, 1)) < RANDOM_RESET_RATE)
    children = np.where(is_reset, genome.sample_uniform(rng, count), children)
    children = restore_inactive_genes(context, inherited, children)
    return OffspringBatch(context.constrain_genes(children), pairs)


def refine_offspring(
    batch: OffspringBatch,
    score_genes: Callable[[Floats], Floats],
    generate_batch: Callable[[Floats], OffspringBatch],
    n_parents: int,
    round_count: int,
) -> OffspringBatch:
    """Generate further batches from the top-scoring children. Return all children, best first."""
    genes, parents = batch
    scores = score_genes(genes)
    for _ in range(round_count):
        best_indices = np.argsort(-scores, kind="stable")[:n_parents]
        next_batch = generate_batch(genes[best_indices])
        genes = np.vstack([genes, next_batch.genes])
        source_indices = best_indices[next_batch.parents[:, 0]]
        parents = np.vstack([parents, parents[source_indices]])
        scores = np.concatenate([scores, score_genes(next_batch.genes)])
    order = np.argsort(-scores, kind="stable")
    return OffspringBatch(genes[order], parents[order])


def sample_space_filling(
    pool: Sequence[Individual],
    context: SamplingContext,
    center_index: int,
    rng: np.random.Generator,
) -> Floats:
    """Return random points, in descending order of distance to the nearest existing trial."""
    genome = context.genome
    draws = genome.sample_uniform(rng, SPACE_FILLING_DRAW_COUNT)
    existing_genes = np.vstack([genome.get_genes(pool), context.get_running_genes()])
    is_central = genome.is_categorical | ~(
        np.abs(existing_genes - 0.5) > 1 / genome.n_values + 1e-9
    )
    # The first trial is the center, unless it was enqueued.
    is_due = 0 <= len(context.finished) + len(context.running) - center_index <= 1
    if is_due and not is_central.all(axis=1).any():
        # Users tend to center a range on the value that they expect to work.
        draws = np.where(genome.is_categorical, draws, 0.5)
    distances = np.abs(draws[:, None] - existing_genes)
    # Distances wrap around, or the furthest points would all be corners.
    distances = np.where(
        genome.is_categorical, (distances > 0) / 2, np.minimum(distances, 1 - distances)
    )
    nearest_distances = np.nansum(distances, axis=2).min(axis=1, initial=np.inf)
    return draws[np.argsort(-nearest_distances, kind="stable")]
