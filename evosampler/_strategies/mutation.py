"""Gaussian mutation over mixed genes."""

import numpy as np

from evosampler._core.conditions import Mask
from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats
from evosampler._core.strategy import SamplingContext

ORDINAL_REDRAW_RATE = 0.4
BOUND_APPROACH_RATIO = 0.1


def mutate_genes(
    genome: Genome, genes: Floats, steps: Floats, is_forced: Mask, rng: np.random.Generator
) -> Floats:
    """Add `steps` to the numeric genes. Where `is_forced`, a discrete gene must change."""
    other_choices = genes + 1 + np.floor(rng.random(genes.shape) * (genome.n_choices - 1))
    switched = np.where(is_forced, other_choices % np.maximum(genome.n_choices, 1), genes)
    cell_width = 1 / genome.n_values
    steps = np.where(is_forced, np.copysign(np.maximum(np.abs(steps), cell_width), steps), steps)
    clipped = np.minimum(np.maximum(genes + steps, 0), 1)
    moved = redraw_ordinal_genes(genome, clipped, is_forced, rng)
    return np.where(genome.is_categorical, switched, moved)


def redraw_ordinal_genes(
    genome: Genome, genes: Floats, is_mutated: Mask, rng: np.random.Generator
) -> Floats:
    """Some mutations of numeric choices ignore their order, since they may be only labels."""
    if not genome.is_ordinal.any():
        return genes
    is_redrawn = genome.is_ordinal & is_mutated & (rng.random(genes.shape) < ORDINAL_REDRAW_RATE)
    return np.where(is_redrawn, rng.random(genes.shape), genes)


def limit_bound_approach(
    genome: Genome, genes: Floats, parents: Floats, rng: np.random.Generator
) -> Floats:
    """Keep continuous genes from getting much nearer to a bound than any of `parents` is.

    Values near a bound often fail, such as a subsample of 0.0001. With this limit, a search
    approaches a bound only while the trials near it are selected as parents.
    """
    if not genome.is_open.any():
        return genes
    parents = np.clip(np.nan_to_num(parents, nan=0.5), 0, 1)
    lowest = parents.min(axis=0) * BOUND_APPROACH_RATIO
    highest = 1 - (1 - parents.max(axis=0)) * BOUND_APPROACH_RATIO
    # Random, so that concurrent trials get different values.
    jitter = rng.uniform(1, 2, genes.shape)
    genes = np.where(genome.is_open & (genes < lowest), lowest * jitter, genes)
    return np.where(genome.is_open & (genes > highest), 1 - (1 - highest) * jitter, genes)


def restore_inactive_genes(context: SamplingContext, before: Floats, after: Floats) -> Floats:
    return np.where(context.get_inactive_mask(after), before, after)
