"""Parsing a column's numbers under either decimal mark."""

import re
from typing import Any

import numpy as np
import pandas as pd

# A number, with any currency sign before it and any unit after it.
QUANTITY = (
    r"(?P<sign>[-+]?) ?(?P<currency>[$€£¥]?) ?"
    r"(?P<digits>[-+]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?)(?P<unit>[^\d]*)"
)
EXPONENT = r"(?:[eE][-+]?\d+)?"
# Arrow parses these five times faster than pandas. With more digits, their roundings differ.
SHORT_DECIMAL = r"-?[0-9]{1,7}(?:\.[0-9]{1,8})?"
# pandas' `thousands` option would read 1,2 as 12, so the digit groups are validated here.
PATTERN_BY_DECIMAL_MARK = {
    ".": r"[-+]?(?:(?:[1-9]\d{0,2}(?:[, ']\d{3})+|\d+)(?:\.\d*)?|\.\d+)" + EXPONENT,
    ",": r"[-+]?(?:(?:[1-9]\d{0,2}(?:[. ']\d{3})+|\d+)(?:,\d*)?|,\d+)" + EXPONENT,
}
# The suffixes of 3a, 5+ and 2k change the value, unlike a unit.
NOT_A_UNIT = re.compile(r"[-+a-ekm]")
# A column with more distinct numbers than this is a measurement, not a set of grades.
MAX_GRADE_COUNT = 12
# As in <0.01, >=60 and 90+: the true value lies beyond the number.
UPPER_BOUND, LOWER_BOUND = r"^[<≤]=? ?", r"^[>≥]=? ?|(?<=\d) ?\+$"
# As in 120/80 mmHg, or a gestation of 38+4.
PAIR = r"(\d[\d.,]*) ?[/+] ?(\d[\d.,]*)[^\d/]*"


def split_bounds(cells: pd.Index) -> tuple[pd.Index, Any]:
    """Return the cells without their signs, and -1 where the value is lower, 1 higher, or 0."""
    if not cells.str.contains(r"^[<>≤≥]|\+$").any():
        return cells, np.zeros(len(cells))
    directions = 1.0 * cells.str.contains(LOWER_BOUND) - cells.str.contains(UPPER_BOUND)
    return cells.str.replace(f"{UPPER_BOUND}|{LOWER_BOUND}", "", regex=True), directions


def parse_numbers(cells: pd.Index) -> dict[str, pd.Series]:
    """For each decimal mark, the value of each of `cells`, or NaN."""
    if cells.str.fullmatch(SHORT_DECIMAL).all():
        plain = pd.Series(cells.astype("float64[pyarrow]"), dtype=float)
    else:
        plain = pd.Series(pd.to_numeric(cells, errors="coerce"), dtype=float)
    if plain.isna().any():
        digits = _strip_units(cells)
        return {mark: _convert_digits(digits, mark) for mark in PATTERN_BY_DECIMAL_MARK}
    if not cells.str.contains(".", regex=False).any():
        return {".": plain, ",": plain}
    if not cells.str.fullmatch(PATTERN_BY_DECIMAL_MARK[","]).all():
        return {".": plain, ",": plain * np.nan}
    return {".": plain, ",": _convert_digits(pd.Series(cells), ",")}


def find_unit(cells: pd.Index) -> str:
    """The unit of a column of numbers, or an empty string."""
    parts = pd.Series(cells[cells.str.contains(r"[^-+\d.,eE]")][:1]).str.extract(f"^{QUANTITY}$")
    return "".join((parts["currency"] + parts["unit"].str.strip().str.casefold()).dropna())


def _strip_units(cells: pd.Index) -> pd.Series:
    """A column may have one unit, which some cells omit."""
    text = pd.Series(cells).str.replace("\N{MINUS SIGN}", "-")
    if text.str.fullmatch(r"[-+\d.,]*\d").all():
        return text
    parts = text.str.extract(f"^{QUANTITY}$")
    digits = parts["sign"] + parts["digits"].str.strip()
    units = (parts["currency"] + parts["unit"].str.strip().str.casefold()).replace("", np.nan)
    distinct_units = units.dropna().unique()
    # Among a few values, a suffix that only some have makes a grade, as in 4 and 4s.
    is_grade = len(cells) <= MAX_GRADE_COUNT and 0 < text.str.contains(r"\d[^\W\d]").mean() <= 0.5
    if is_grade or len(distinct_units) > 1 or any(map(NOT_A_UNIT.fullmatch, distinct_units)):
        return digits.where(units.isna())
    return digits


def _convert_digits(digits: pd.Series, decimal_mark: str) -> pd.Series:
    valid = digits.where(digits.str.fullmatch(PATTERN_BY_DECIMAL_MARK[decimal_mark]))
    ungrouped = valid.str.replace(rf"[^-+\deE{decimal_mark}]", "", regex=True)
    return ungrouped.str.replace(",", ".").astype(float)
