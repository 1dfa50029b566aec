"""The surrogate's input features, computed from genes."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evosampler._core.genome import Genome, group_by_family
from evosampler._core.ranking import Floats

MAX_LABELLED_CHOICES, LABEL_LENGTH, LABEL_TREND_SCALE = 32, 2.0, 0.5


class Features(NamedTuple):
    # Coordinates for distances: a number for each numeric gene, one-hot for each categorical.
    coordinates: Floats
    # Additive terms: each gene's linear and quadratic terms, one quadratic term over all genes,
    # and terms shared within a family. Each block is scaled to a variance near 1.
    trends: tuple[Floats, ...]


class Embedding:
    @staticmethod
    @lru_cache(8)
    def for_genome(genome: Genome) -> "Embedding":
        return Embedding(genome)

    def __init__(self, genome: Genome) -> None:
        widths = np.maximum(genome.n_choices, 1)
        self._gene_of_column: NDArray[np.intp] = np.repeat(np.arange(len(genome)), widths)
        self._is_one_hot = genome.is_categorical[self._gene_of_column]
        self._choice_of_column = np.concatenate([np.arange(width) for width in widths])
        self._gene_count = len(genome)

        # Numeric choices may be only labels, so they also get one-hot columns of their own.
        labelled = np.flatnonzero(genome.is_ordinal & (genome.n_values <= MAX_LABELLED_CHOICES))
        label_counts = genome.n_values[labelled].astype(np.intp)
        self._label_genes = np.repeat(labelled, label_counts)
        self._label_counts = np.repeat(label_counts, label_counts)
        self._labels = np.array([label for count in label_counts for label in range(count)])
        label_scales = len(genome) + np.repeat(np.arange(len(labelled)), label_counts)
        # Each length scale's prior median, and the length scale of each column.
        lengths = [*np.where(genome.is_categorical, 0.8, 0.25), *[LABEL_LENGTH] * len(labelled)]
        self.prior_lengths: Floats = np.array(lengths) * len(genome) ** 0.5
        self.scale_of_column = np.concatenate([self._gene_of_column, label_scales])

        # Genes of one family, such as `activation_1` and `activation_2`, have correlated effects.
        family_columns = []
        for members in group_by_family(genome.names).values():
            first, *others = (genome.distributions[genome.names[gene]] for gene in members)
            if others and all(other == first for other in others):
                is_member = np.isin(self._gene_of_column, members)
                family_columns += [
                    is_member & (self._choice_of_column == c) for c in range(widths[members[0]])
                ]
        self._family_columns = (
            np.array(family_columns, dtype=float).reshape(-1, len(self._choice_of_column)).T
        )

    def __call__(self, genes: Floats) -> Features:
        """An inactive (NaN) gene maps to the origin."""
        columns = genes[:, self._gene_of_column]
        centred = np.where(np.isnan(columns), 0.0, np.clip(columns, -2, 3) - 0.5)
        coordinates = np.where(
            self._is_one_hot, (columns == self._choice_of_column) * 0.5**0.5, centred
        )
        linear = coordinates * (np.where(self._is_one_hot, 1.4, 3.0) / self._gene_count**0.5)
        quadratic = (coordinates[:, ~self._is_one_hot] ** 2 - 1 / 12) * (10 / self._gene_count**0.5)
        trends = [
            linear,
            quadratic,
            quadratic.sum(axis=1, keepdims=True),
            linear @ self._family_columns,
        ]
        if len(self._labels):
            labels = np.floor(genes[:, self._label_genes] * self._label_counts) == self._labels
            coordinates = np.hstack([coordinates, labels * 0.5**0.5])
            trends.append(labels * (LABEL_TREND_SCALE / self._gene_count**0.5))
        return Features(coordinates, tuple(terms for terms in trends if terms.shape[1]))
