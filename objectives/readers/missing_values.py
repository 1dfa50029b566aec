"""Numbers that may encode a missing value, such as a cholesterol of -9 or 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.numbers import MAX_GRADE_COUNT
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_values

MIN_CODE_COUNT, MAX_CODES_PER_SIDE = 3, 3


def parse_missing_value_options(options: Sequence[str], sheet: Sheet) -> dict[str, list[str]]:
    """Map each column of a COLUMN=VALUE option to its values. COLUMN=none gives an empty list."""
    missing_values: dict[str, list[str]] = {}
    for option in options:
        name, separator, value = option.rpartition("=")
        if not separator:
            raise InputError(f"«missing_value» takes COLUMN=VALUE or COLUMN=none, not {option!r}.")
        values = missing_values.setdefault(sheet.resolve_column(name, "«missing_value»"), [])
        (value,) = normalize_values(pd.Series([value.strip()], dtype="str"))
        if value not in ("none", ""):
            values.append(value)
    return missing_values


def mask_missing_values(values: Any, missing_values: Sequence[str]) -> Any:
    codes = pd.to_numeric(pd.Index(missing_values, dtype="str"), errors="coerce")
    return np.where(np.isin(values, codes), np.nan, values) if len(codes) else values


def find_suspected_codes(values: Any) -> list[float]:
    """Return the recurring values that a wide gap separates from the others.

    They may be valid values, so they must not be removed.
    """
    distinct, counts = np.unique(values[~np.isnan(values)].astype(float), return_counts=True)
    if len(counts) > MAX_GRADE_COUNT:  # In a table of copies, every outlier recurs.
        counts //= counts.min()
    codes: list[float] = []
    # A code at one end distorts the spread used to test the other end, so repeat.
    for step in (1, -1, 1):
        is_kept = ~np.isin(distinct, codes)
        codes += _find_isolated_values(distinct[is_kept][::step], counts[is_kept][::step])
    return sorted(codes)


def _find_isolated_values(distinct: Any, counts: Any) -> list[float]:
    """`distinct` is sorted, with the end to examine first."""
    for code_count in range(min(MAX_CODES_PER_SIDE, len(counts) - 2), 0, -1):
        candidates, others = counts[:code_count], counts[code_count:]
        codes, values = distinct[:code_count], distinct[code_count:]
        if candidates[-1] < MIN_CODE_COUNT or candidates.sum() > 2 * others.sum():
            continue
        lower, upper = values[np.searchsorted(others.cumsum() / others.sum(), [0.25, 0.75])]
        gap, step = abs(values[0] - codes[-1]), abs(values[1] - values[0])
        is_wide = gap >= abs(upper - lower) / 2 or codes.max() < 0 <= values.min()
        if is_wide and gap > 2 * step:
            return list(map(float, codes))
    return []


def format_numbers(values: Sequence[float]) -> list[str]:
    return [repr(value).removesuffix(".0") for value in values]
