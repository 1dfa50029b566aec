"""Columns that divide a table's rows: into sites, into earlier and later, or into subgroups."""

import hashlib
import json
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.column_types import is_date_column
from evohpo.objectives.readers.columns import NumberReader
from evohpo.objectives.readers.numbers import MAX_GRADE_COUNT
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_values

MAX_SUBGROUP_COUNT = 60
MISSING_LEVEL = "(missing)"


def read_sites(sheet: Sheet, column: str) -> pd.Series:
    sites = _spell_values(_require_cells(sheet, column, "«holdout_by»"))
    if sites.nunique() < 2:
        raise InputError(f"«holdout_by» needs two sites, but {column!r} has one value.")
    return sites


def split_test_after(sheet: Sheet, option: str) -> tuple[str, str]:
    """Return the column and the value of COLUMN=VALUE."""
    name, _, value = option.rpartition("=")
    if not name or not value.strip():
        raise InputError(
            f"«test_after» is {option!r}. Give COLUMN=VALUE, as in admitted=2021-01-01."
        )
    return sheet.resolve_column(name, "«test_after»"), value.strip()


def mark_later_rows(sheet: Sheet, column: str, value: str) -> pd.Series:
    """Mask the rows from `value` on, which is a number or an ISO 8601 date."""
    cells = _require_cells(sheet, column, "«test_after»")
    number = pd.to_numeric(value, errors="coerce")
    if not np.isnan(number) and not is_date_column(pd.Index(cells.head(100))):
        is_later = pd.Series(
            NumberReader(sheet).read_numbers(cells).astype(float) >= number, cells.index
        )
    else:
        is_later = _compare_dates(cells, value)
    if is_later.all() or not is_later.any():
        side = "before" if is_later.all() else "from"
        raise InputError(f"«test_after»: no row of {column!r} is {side} {value}.")
    return is_later


def _compare_dates(cells: pd.Series, value: str) -> pd.Series:
    def parse_dates(texts: Any, **options: Any) -> Any:
        # pandas warns where it infers a format from the first cell.
        with warnings.catch_warnings(action="ignore"):
            return pd.to_datetime(texts, errors="coerce", utc=True, **options)

    if pd.isna(cutoff := parse_dates(value, format="ISO8601")):
        raise InputError(f"«test_after»: {value!r} is neither a number nor a date as 2021-01-31.")
    # The local date decides, as the file shows it.
    cells = cells.str.replace(r"(:\d\d(?:\.\d+)?) ?[-+]\d\d:?\d\d$", r"\1", regex=True)
    readings = [parse_dates(cells, format="ISO8601")]
    if readings[0].isna().all():
        readings = [parse_dates(cells, dayfirst=is_day_first) for is_day_first in (True, False)]
    masks = [dates >= cutoff for dates in readings if dates.notna().all()]
    if not masks:
        line = max(readings, key=pd.Series.count).isna().idxmax()
        raise InputError(
            f"Line {line}, column {cells.name!r}: {cells[line]!r} is not a date like the others."
        )
    if not masks[0].equals(masks[-1]):
        raise InputError(
            f"The dates in {cells.name!r} may have the day or the month first. Write them as "
            "2021-01-31."
        )
    return masks[0]


def _require_cells(sheet: Sheet, column: str, option: str) -> pd.Series:
    if (cells := sheet.get_column(column)).hasnans:
        raise InputError(
            f"{option} needs {column!r} in every row, but {cells.isna().sum()} have none, such as "
            f"line {cells.isna().idxmax()}."
        )
    return cells


def read_subgroups(sheet: Sheet, names: Sequence[str]) -> dict[str, Any]:
    """By column, each row's subgroup. A measurement is divided into thirds."""
    subgroups = {}
    for column in (sheet.resolve_column(name, "«subgroup»") for name in names):
        levels = _spell_values(cells := sheet.get_column(column))
        is_numeric = cells.dropna().str.fullmatch(r"-?(?:0|[1-9]\d*)(?:[.,]\d+)?").all()
        if is_numeric and levels.nunique() > MAX_GRADE_COUNT:
            levels = _divide_into_thirds(pd.Series(NumberReader(sheet).read_numbers(cells)))
        if levels.nunique() > MAX_SUBGROUP_COUNT:
            raise InputError(
                f"«subgroup»: {column!r} has {levels.nunique():,} values, over the limit of "
                f"{MAX_SUBGROUP_COUNT}."
            )
        subgroups[column] = levels.fillna(MISSING_LEVEL).to_numpy(object)
    return subgroups


def hash_levels(levels: Any) -> str:
    return hashlib.sha256(json.dumps(levels.tolist()).encode()).hexdigest()[:16]


def _divide_into_thirds(numbers: pd.Series) -> pd.Series:
    low, high = numbers.quantile([1 / 3, 2 / 3], interpolation="lower")
    conditions = [numbers <= low, numbers <= high, numbers > high]
    names = [f"third 1 (to {low:g})", f"third 2 (to {high:g})", f"third 3 (over {high:g})"]
    return pd.Series(np.select(conditions, names, MISSING_LEVEL))


def _spell_values(cells: pd.Series) -> pd.Series:
    """Write all spellings of a value, such as F and f, as the first of them."""
    return cells.groupby(normalize_values(cells)).transform("first")
