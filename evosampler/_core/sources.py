"""The old studies and known parameters of a warm start, as plain data."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypedDict

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution

from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats


class Source(TypedDict):
    # Empty for known parameters, which have no losses either.
    space: dict[str, BaseDistribution]
    # Best first.
    params: list[Mapping[str, Any]]
    losses: list[float]


def translate_values(distribution: BaseDistribution, values: Any) -> Floats:
    """Return the nearest internal values in `distribution`, or NaN for those that have none."""
    if not isinstance(distribution, CategoricalDistribution):
        numbers = values if isinstance(values, np.ndarray) else list(map(_to_number, values))
        clipped: Floats = np.clip(numbers, distribution.low, distribution.high)  # type: ignore[attr-defined]
        return clipped.astype(float)
    choices = [list(c) if isinstance(c, tuple) else c for c in distribution.choices]
    choice_numbers = np.array(list(map(_to_number, choices)))

    def find_index(value: Any) -> float:
        value = list(value) if isinstance(value, tuple) else value
        if value in choices:
            return choices.index(value)
        distances = np.abs(choice_numbers - _to_number(value))
        return np.nan if np.isnan(distances).all() else float(np.nanargmin(distances))

    return np.array(list(map(find_index, values)), dtype=float)


def translate_params(genome: Genome, params: Mapping[str, Any]) -> dict[str, float]:
    """The nearest values that `genome` can propose. A value that it can propose stays exact."""
    values = translate_rows(genome, [params])[0]
    allowed = genome.decode(np.nan_to_num(genome.encode(values)))
    values = np.where(np.isclose(allowed, values, 1e-12, 0) | np.isnan(values), values, allowed)
    return {n: v for n, v in zip(genome.names, values.tolist(), strict=True) if not np.isnan(v)}


def translate_rows(genome: Genome, rows: Sequence[Mapping[str, Any]]) -> Floats:
    """The value matrix of `rows`, with NaN for a parameter that a row lacks."""
    space = genome.distributions
    columns = [translate_values(d, [row.get(n, np.nan) for row in rows]) for n, d in space.items()]
    return np.array(columns).reshape(len(genome), len(rows)).T


def _to_number(value: Any) -> float:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else np.nan
