"""Converting text columns to numbers or category codes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.readers.numbers import MAX_GRADE_COUNT, QUANTITY, parse_numbers

MAX_MAGNITUDE = 1e30
SEPARATORS_WITHOUT_CONVENTION = (";", "\t", "|")


@dataclass
class Column:
    """`values` are numbers, or indices into `categories`, with NaN where missing."""

    values: Any
    categories: pd.Index | None = None
    # Why the column cannot be a feature. It can still identify patients.
    error: str | None = None


@dataclass(frozen=True)
class _AmbiguousColumn:
    """Its cells, such as 1.020, are valid under both decimal marks."""

    values_by_mark: dict[str, Any]
    mark_in_cells: str
    # Whether a cell such as 265.000 or 950 shows a scale that fits thousands.
    has_thousands_scale: bool
    location: str


def convert_columns(
    columns: Iterable[pd.Series], separator: str, medians: Mapping[str, float] | None = None
) -> dict[str, Column]:
    """Convert each column. For a model's inputs, `medians` are those of its training data."""
    converted: dict[str, Column | _AmbiguousColumn] = {}
    decimal_marks: set[str] = set()
    for cells in columns:
        converted[cells.name] = _convert_column(cells, decimal_marks, medians is not None)
    return {
        name: column
        if isinstance(column, Column)
        else _resolve_ambiguity(name, column, decimal_marks, separator, medians)
        for name, column in converted.items()
    }


def encode_categories(cells: pd.Series) -> Column:
    codes, distinct = cells.factorize()
    category_codes, categories = distinct.str.casefold().factorize(sort=True)
    return Column(_expand_values(category_codes, codes), categories)


def _convert_column(
    cells: pd.Series, decimal_marks: set[str], must_be_numeric: bool
) -> Column | _AmbiguousColumn:
    """Add the column's decimal mark to `decimal_marks` if only one fits."""
    codes, distinct = cells.factorize()
    parsed = parse_numbers(distinct)
    marks = [mark for mark, values in parsed.items() if values.notna().all()]
    if not marks:
        column = encode_categories(cells)
        values = max(parsed.values(), key=pd.Series.count)
        if must_be_numeric or _has_stray_text(cells, values):
            column.error = (
                f"{_format_cell_location(cells, values.isna().idxmax())} is not a number like "
                f"the others. Correct it, or use --missing-value {cells.name}=VALUE if it means "
                f"unknown, or --drop {cells.name}."
            )
        return column
    values = parsed[marks[0]]
    if (is_too_large := values.abs() > MAX_MAGNITUDE).any():
        location = _format_cell_location(cells, is_too_large.idxmax())
        error = f"{location} is too large to train on."
        return Column(_expand_values(values.mask(is_too_large), codes), error=error)
    if len(marks) == 1:
        decimal_marks.update(marks)
    elif not values.equals(parsed[","]):
        example = (values != parsed[","]).idxmax()
        return _AmbiguousColumn(
            {mark: _expand_values(parsed[mark], codes) for mark in marks},
            "," if "," in example else ".",
            bool(distinct.str.contains(r"\d\d[.,]\d{3}|^\D*\d{3}\D*$").any()),
            _format_cell_location(cells, example),
        )
    return Column(_expand_values(values, codes))


def _resolve_ambiguity(
    name: str,
    column: _AmbiguousColumn,
    decimal_marks: set[str],
    separator: str,
    medians: Mapping[str, float] | None,
) -> Column:
    values_by_mark = column.values_by_mark
    is_decimal_point = column.mark_in_cells == "." and (
        decimal_marks == {"."} or (separator == "," and not decimal_marks)
    )
    if not is_decimal_point and (median := (medians or {}).get(name)):

        def get_scale_distance(values: Any) -> float:
            return float(abs(np.log(get_median_magnitude(values) / median)))

        return Column(min(values_by_mark.values(), key=get_scale_distance))
    mark: str | None = None
    if len(decimal_marks) == 1:
        (mark,) = decimal_marks
    elif separator not in SEPARATORS_WITHOUT_CONVENTION:
        mark = "." if column.mark_in_cells == "." or column.has_thousands_scale else None
    # Values such as 1.020 are often typed with a point into a file that has decimal commas.
    is_stray_point = (mark, column.mark_in_cells) == (",", ".") and not column.has_thousands_scale
    # A format-1 model has no medians, and was trained on such values as thousands.
    if mark and (medians is not None or not is_stray_point):
        return Column(values_by_mark[mark])
    error = (
        f"{column.location} may have a decimal mark or a thousands separator. Save the table "
        "with one decimal mark and no thousands separators, or as xlsx."
    )
    return Column(values_by_mark["."], error=error)


def get_median_magnitude(values: Any) -> float:
    """The median absolute value of the non-zero numbers, or 0 if there are none."""
    magnitudes = np.abs(values[np.abs(values) > 0])
    return float(np.median(magnitudes)) if len(magnitudes) else 0.0


def _has_stray_text(cells: pd.Series, values: pd.Series) -> bool:
    """Whether the column is a measurement with a few bad cells, not a set of categories."""
    is_quantity = values.index.str.fullmatch(rf"[<>~=(] ?.*\d.*|\d+ ?/ ?\d+|{QUANTITY}")
    if is_quantity.sum() > MAX_GRADE_COUNT and is_quantity.mean() > 0.5:
        return True
    is_text = cells.dropna().isin(values.index[values.isna()])
    if values.count() > MAX_GRADE_COUNT:
        return bool(is_text.mean() < 0.7)
    # Among grades such as 1, 2, 3a and 3b, text recurs. A typing error does not.
    return bool(is_text.sum() == values.isna().sum() and is_text.mean() < 0.1)


def _expand_values(distinct_values: Any, codes: Any) -> Any:
    """Index `distinct_values` by `codes`, where -1 is NaN. Use float32 if that is lossless."""
    values = np.append(pd.Series(distinct_values).to_numpy(float), np.nan)
    with np.errstate(over="ignore"):
        narrow_values = values.astype(np.float32)
    is_lossless = np.array_equal(values, narrow_values, equal_nan=True)
    return (narrow_values if is_lossless else values)[codes]


def _format_cell_location(cells: pd.Series, cell: str) -> str:
    return f"Line {cells.index[cells == cell][0]}, column {cells.name!r}: {cell!r}"
