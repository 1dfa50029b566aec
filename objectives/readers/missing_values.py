"""Numbers that stand for a missing value, such as a cholesterol of -9 or 0."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_values

MIN_CODE_COUNT = 3
# A value that does not look like a code must also fill this fraction of the column.
MIN_UNCONVENTIONAL_FRACTION = 0.02
# Beyond this fraction, a zero or a cap is a real value.
MAX_UNCONVENTIONAL_FRACTION = 0.3
MAX_CODES_PER_SIDE = 3
# With fewer distinct values, a column is a scale or a set of labels, without a distribution.
MIN_MEASUREMENT_VALUES = 10
REPEATED_DIGITS = re.compile(r"9|([789])\1*[6-9](\.9+)?")


def parse_missing_value_options(options: Sequence[str], sheet: Sheet) -> dict[str, list[str]]:
    """Map each column of a COLUMN=VALUE option to its values. COLUMN=none gives an empty list."""
    missing_values: dict[str, list[str]] = {}
    for option in options:
        name, separator, value = option.rpartition("=")
        if not separator:
            raise InputError(f"--missing-value takes COLUMN=VALUE or COLUMN=none, not {option!r}.")
        values = missing_values.setdefault(sheet.resolve_column(name, "--missing-value"), [])
        (value,) = normalize_values(pd.Series([value.strip()], dtype="str"))
        if value not in ("none", ""):
            values.append(value)
    return missing_values


def mask_missing_values(values: Any, missing_values: Sequence[str]) -> Any:
    codes = pd.to_numeric(pd.Index(missing_values, dtype="str"), errors="coerce")
    return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values


def detect_missing_codes(values: Any) -> list[str]:
    """Return the frequent values that lie far outside the distribution of the others."""
    counts = pd.Series(values, dtype=float).value_counts().sort_index()
    codes: list[float] = []
    # A code at one end stretches the range by which the other end is judged, so repeat.
    while found := _find_extreme_codes(counts) or _find_extreme_codes(counts[::-1]):
        codes += found
        counts = counts.drop(found)
    return [repr(code).removesuffix(".0") for code in sorted(codes)]


def _find_extreme_codes(counts: pd.Series) -> list[float]:
    """`counts` is sorted by value, with the end to examine first."""
    for code_count in range(1, min(MAX_CODES_PER_SIDE, len(counts) - 2) + 1):
        candidates, others = counts.iloc[:code_count], counts.iloc[code_count:]
        if candidates.sum() >= MIN_CODE_COUNT and _are_missing_codes(candidates, others):
            return list(map(float, candidates.index))
    return []


def _are_missing_codes(candidates: pd.Series, others: pd.Series) -> bool:
    codes, values = candidates.index.to_numpy(), others.index.to_numpy()
    gap = abs(values[0] - codes[-1])
    is_beyond_range = gap > np.ptp(values)
    is_impossible_sign = codes.max() < 0 <= values.min()
    is_conventional = is_impossible_sign or all(
        REPEATED_DIGITS.fullmatch(f"{abs(code):.10g}") for code in codes
    )
    step = abs(values[1] - values[0])
    if len(values) < MIN_MEASUREMENT_VALUES:
        # Surveys code a refusal as 7 or 8, beside 9 for unknown.
        is_conventional |= codes[0] == 9 and codes.min() >= 7
        return bool(is_conventional and gap >= np.ptp(values) and gap > 2 * step)
    fraction = candidates.sum() / (candidates.sum() + others.sum())
    is_zero = list(codes) == [0]
    if not is_conventional and fraction > MAX_UNCONVENTIONAL_FRACTION:
        return False
    if not is_conventional and not is_zero:
        return bool(
            len(codes) == 1 and gap > 2 * np.ptp(values) and fraction >= MIN_UNCONVENTIONAL_FRACTION
        )
    cumulative = others.to_numpy().cumsum() / others.sum()
    tail, lower, upper = values[np.searchsorted(cumulative, [0.05, 0.25, 0.75])]
    interquartile_range = abs(upper - lower) or np.ptp(values)
    # A skewed distribution extends to zero, whereas a measurement's tail is far from it.
    is_outside = abs(tail - codes[-1]) >= interquartile_range and gap >= interquartile_range / 2
    if is_zero:
        return bool(is_outside and gap > 2 * step)
    if is_impossible_sign:
        return bool(gap > 2 * step)
    return bool(is_beyond_range or (is_outside and gap > 10 * step))
