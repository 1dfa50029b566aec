"""Grouping the samples that must be assigned to the same split."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from evohpo.objectives.base import Integers

# More equal rows than both of these are a common combination of values, not copies.
MAX_COPY_COUNT, MAX_COPY_FRACTION = 10, 0.02


def assign_groups(*keys: Collection[object]) -> Integers:
    """Return a group index for each sample.

    Samples that share any key, such as a patient id or a content hash, are in one group. A missing
    key links no samples.
    """
    sample_count = len(keys[0])
    sources, targets = [], []
    for key in keys:
        codes, _ = pd.factorize(pd.Series(key))
        keyed_indices = np.flatnonzero(codes >= 0)
        codes = codes[keyed_indices]
        _, first_positions = np.unique(codes, return_index=True)
        # An edge links each sample to the first sample with the same key.
        sources.append(keyed_indices)
        targets.append(keyed_indices[first_positions][codes])
    edges = np.concatenate(sources), np.concatenate(targets)
    adjacency = coo_array((np.ones(len(edges[0])), edges), shape=(sample_count, sample_count))
    groups: Integers = connected_components(adjacency, directed=False)[1].astype(np.intp)
    return groups


def find_copies(features: pd.DataFrame, contents: Any, needs_proof: bool) -> pd.Series:
    """Return a key that the copies of a row share, and NaN for every other row.

    Where few combinations of values are likely, different patients have equal rows. Keeping those
    together would test the model only on combinations that it has never seen.

    Args:
        features: The rows.
        contents: A hash of each row.
        needs_proof: Whether rows are copies only if chance explains no such pair in the table.
    """
    keys = pd.Series(pd.factorize(contents)[0])
    counts, row_count = keys.map(keys.value_counts()).to_numpy(), len(keys)
    rows = np.flatnonzero(
        (counts > 1) & (counts <= max(MAX_COPY_COUNT, MAX_COPY_FRACTION * row_count))
    )
    # How many rows would have these values, if the columns were independent.
    expected = np.full(len(rows), float(row_count))
    for _, column in features.items() if len(rows) else []:
        codes = column.factorize(use_na_sentinel=False)[0]
        expected *= np.bincount(codes)[codes[rows]] / row_count
    limit = counts[rows] / (2 * row_count if needs_proof else 2)
    return keys.where(keys.index.isin(rows[expected < limit]))


def find_split_overlap(precedence: np.ndarray, groups: Integers) -> np.ndarray:
    """Mask the rows whose group also has a row of a split with higher `precedence`."""
    group_precedence = pd.Series(precedence).groupby(groups).transform("max").to_numpy()
    is_overlapping: np.ndarray = precedence < group_precedence
    return is_overlapping


def subsample_indices(count: int, indices: Integers, labels: Integers, seed: int) -> Integers:
    """Sample `count` of `indices` at random, round-robin by class, which preserves rare classes."""
    shuffled = np.random.default_rng(seed).permutation(indices)
    rank_in_class = pd.Series(shuffled).groupby(labels[shuffled]).cumcount().to_numpy()
    return np.sort(shuffled[np.argsort(rank_in_class, kind="stable")[:count]])
