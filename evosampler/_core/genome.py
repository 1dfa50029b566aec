"""The codec between Optuna distributions and genes.

A numeric gene lies in [0, 1], on the parameter's scale (log or linear); each value of a stepped
parameter maps to one cell of that interval. A categorical gene is the index of its choice;
all-numeric choices form an ordinal gene instead, with one cell per choice in ascending order.
A gene that a trial did not use is NaN. "Params" here are Optuna's internal floats.
"""

import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evosampler._core.bounds import get_proposal_bounds
from evosampler._core.ranking import Floats, Individual


def to_internal(distribution: BaseDistribution, value: Any) -> float:
    """Optuna's internal value, such that 0.1 + 0.2 and 0.3 are one point of a stepped range."""
    internal = float(distribution.to_internal_repr(value))
    if isinstance(distribution, FloatDistribution) and distribution.step:
        return round(internal, 10 - math.floor(math.log10(distribution.step)))
    return internal


def to_external(distribution: BaseDistribution, internal: float) -> Any:
    if isinstance(distribution, FloatDistribution):
        return min(max(internal, distribution.low), distribution.high)
    if isinstance(distribution, IntDistribution):
        # In Python's integers, since floats are not exact beyond 2**53.
        offset = min(max(int(internal), distribution.low), distribution.high) - distribution.low
        return distribution.low + offset - offset % distribution.step
    return distribution.to_external_repr(internal)


def get_single_value(distribution: BaseDistribution) -> Any:
    return to_external(distribution, _get_distribution_fields(distribution)[0])


def group_by_family(names: Sequence[str]) -> dict[str, list[int]]:
    """Group the indices of names that differ only in digits, such as kernel_2 and kernel_3."""
    families: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        families.setdefault(re.sub(r"\d+", "", name), []).append(index)
    return families


class Genome:
    """The genes of a search space, in the order of their names."""

    def __init__(
        self, distributions: Mapping[str, BaseDistribution], paper_rules: bool = False
    ) -> None:
        self.distributions = dict(sorted(distributions.items()))
        self.names = list(self.distributions)
        fields = [_get_distribution_fields(d) for d in self.distributions.values()]
        self._low, self._high, self._step, log, choices = np.array(fields).reshape(-1, 5).T
        self._is_log = log > 0
        # For each ordinal gene, the indices of its choices in ascending order of value.
        self._choice_orders = {
            gene: np.argsort(np.array(distribution.choices, dtype=float), kind="stable")
            for gene, distribution in enumerate(self.distributions.values())
            if isinstance(distribution, CategoricalDistribution)
            and _is_ordinal(distribution)
            and not paper_rules
        }
        self.is_choice: NDArray[np.bool_] = choices > 0
        self.is_ordinal: NDArray[np.bool_] = np.isin(
            np.arange(len(self)), list(self._choice_orders)
        )
        self.is_categorical: NDArray[np.bool_] = self.is_choice & ~self.is_ordinal
        self.n_choices: NDArray[np.intp] = (choices * self.is_categorical).astype(np.intp)
        self._proposal_low, self._proposal_high = self._low.copy(), self._high.copy()
        for gene, distribution in enumerate(self.distributions.values()):
            if isinstance(distribution, FloatDistribution | IntDistribution):
                self._proposal_low[gene], self._proposal_high[gene] = get_proposal_bounds(
                    distribution, not paper_rules
                )
        self.is_discrete: NDArray[np.bool_] = self._step > 0
        # The genes whose proposals exclude their bounds.
        self.is_open: NDArray[np.bool_] = ~self.is_discrete & (not paper_rules)
        self._safe_step = np.where(self.is_discrete, self._step, 1.0)
        self.n_values: Floats = np.where(
            self.is_discrete, np.round((self._high - self._low) / self._safe_step) + 1, np.inf
        )
        start = self._apply_log_scale(self._low - self._step / 2)
        self._start = np.where(self.is_categorical, 0.0, start)
        span = self._apply_log_scale(self._high + self._step / 2) - start
        self._span = np.where(self.is_categorical | (span == 0), 1.0, span)
        self._max_genes = np.where(self.is_categorical, self._high, 1.0)
        self._stepped_floats = [
            (name, distribution)
            for name, distribution in self.distributions.items()
            if isinstance(distribution, FloatDistribution) and distribution.step
        ]
        self._gene_cache: dict[int, Floats] = {}

    def __len__(self) -> int:
        return len(self.names)

    def sample_uniform(self, rng: np.random.Generator, count: int) -> Floats:
        return self.from_uniform(rng.random((count, len(self))))

    def from_uniform(self, uniform: Floats) -> Floats:
        return np.where(self.is_categorical, np.floor(uniform * self.n_choices), uniform)

    def build_value_matrix(self, params: Sequence[Mapping[str, float]]) -> Floats:
        rows = [[row.get(name, math.nan) for name in self.names] for row in params]
        return np.array(rows, dtype=float).reshape(len(params), len(self))

    def encode(self, values: Floats) -> Floats:
        """Values outside a range that has since narrowed map to genes outside [0, 1]."""
        if self._choice_orders:
            choice_ranks = {gene: np.argsort(order) for gene, order in self._choice_orders.items()}
            values = _reindex(values, choice_ranks)
        return (self._apply_log_scale(values) - self._start) / self._span

    def get_genes(self, individuals: Sequence[Individual]) -> Floats:
        if uncached := [i for i in individuals if i.number not in self._gene_cache]:
            rows = self.encode(self.build_value_matrix([i.params for i in uncached]))
            self._gene_cache.update(zip([i.number for i in uncached], rows, strict=True))
        rows = np.array([self._gene_cache[i.number] for i in individuals])
        return rows.reshape(len(individuals), len(self))

    def decode(self, genes: Floats) -> Floats:
        """Return the nearest valid parameter values."""
        values = self._start + np.minimum(np.maximum(genes, 0.0), self._max_genes) * self._span
        np.exp(values, out=values, where=self._is_log)
        stepped = self._low + np.rint((values - self._low) / self._safe_step) * self._step
        values = np.where(self.is_discrete, stepped, values)
        allowed: Floats = np.minimum(np.maximum(values, self._proposal_low), self._proposal_high)
        return _reindex(allowed, self._choice_orders) if self._choice_orders else allowed

    def decode_params(self, genes: Floats, parents: Sequence[Individual] = ()) -> dict[str, float]:
        """Decode one child. An inherited gene keeps its parent's value exactly."""
        params = dict(zip(self.names, self.decode(genes).tolist(), strict=True))
        if parents:
            is_inheritable = ~self.is_discrete & (genes > 0) & (genes < 1)
            is_inherited = (self.get_genes(parents) == genes) & is_inheritable
            for parent_index, gene in np.argwhere(is_inherited):
                name = self.names[gene]
                params[name] = parents[parent_index].params[name]
        for name, distribution in self._stepped_floats:
            params[name] = to_internal(distribution, params[name])
        return params

    def _apply_log_scale(self, values: Floats) -> Floats:
        scaled: Floats = np.log(values, out=values.copy(), where=self._is_log)
        return scaled


def _is_ordinal(distribution: CategoricalDistribution) -> bool:
    choices = distribution.choices
    are_numbers = all(isinstance(c, Real) and not isinstance(c, bool) for c in choices)
    return len(choices) > 2 and are_numbers


def _reindex(values: Floats, tables: Mapping[int, NDArray[np.intp]]) -> Floats:
    """Look up the given genes' values in their tables. NaN stays NaN."""
    values = values.copy()
    for gene, table in tables.items():
        column = values[..., gene]
        indices = np.clip(np.nan_to_num(column), 0, len(table) - 1).astype(np.intp)
        values[..., gene] = np.where(np.isnan(column), np.nan, table[indices])
    return values


def _get_distribution_fields(
    distribution: BaseDistribution,
) -> tuple[float, float, float, float, float]:
    """Low, high, step, log and the number of choices."""
    if isinstance(distribution, CategoricalDistribution):
        return 0, len(distribution.choices) - 1, 1, False, len(distribution.choices)
    if isinstance(distribution, FloatDistribution | IntDistribution):
        return distribution.low, distribution.high, distribution.step or 0, distribution.log, 0
    raise TypeError(f"Unsupported distribution: {distribution!r}")


def get_center(distribution: BaseDistribution) -> Any:
    """The middle of a range or of ordered numbers, and otherwise the first choice."""
    genome = Genome({"": distribution})
    return to_external(
        distribution, genome.decode_params(np.where(genome.is_categorical, 0, 0.5))[""]
    )
