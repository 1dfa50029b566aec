"""Converting a column's text to numbers or to category indices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.numbers import PAIR, find_unit, parse_numbers, split_bounds
from evohpo.objectives.readers.sheets import Sheet

MAX_MAGNITUDE = 1e30
SEPARATORS_WITHOUT_CONVENTION = (";", "\t", "|")
DECIMAL_SAMPLE_ROWS = 2000


@dataclass(frozen=True)
class Column:
    """`values` are numbers, or indices into `categories`, with NaN where missing."""

    values: Any
    categories: pd.Index | None = None


def encode_categories(cells: pd.Series) -> Column:
    codes, distinct = cells.factorize()
    category_codes, categories = distinct.str.casefold().factorize(sort=True)
    return Column(expand_values(category_codes, codes), categories)


def expand_values(distinct_values: Any, codes: Any) -> Any:
    """Index `distinct_values` by `codes`, where -1 is NaN. Use float32 if that is lossless."""
    values = np.append(pd.Series(distinct_values).to_numpy(float), np.nan)
    with np.errstate(over="ignore"):
        narrow_values = values.astype(np.float32)
    is_lossless = np.array_equal(values, narrow_values, equal_nan=True)
    return (narrow_values if is_lossless else values)[codes]


def get_median_magnitude(values: Any) -> float:
    """The median absolute value of the non-zero numbers, or 0 if there are none."""
    magnitudes = np.abs(values[np.abs(values) > 0])
    return float(np.median(magnitudes)) if len(magnitudes) else 0.0


class NumberReader:
    """Reads the numeric columns of one sheet, under the decimal mark that the sheet has."""

    def __init__(self, sheet: Sheet, model_format: int | None = None) -> None:
        """`model_format` is given where a saved model reads new data."""
        rows = np.arange(0, len(sheet), len(sheet) // DECIMAL_SAMPLE_ROWS + 1)
        arrays = {name: cells.take(rows) for name, cells in sheet.arrays.items()}
        self._sample = replace(sheet, arrays=arrays, lines=sheet.lines[rows])
        self._model_format = model_format

    def read_numbers(
        self, cells: pd.Series, part: str = "exact", median: float = 0.0, unit: str = ""
    ) -> Any:
        """Return a number or NaN for each cell, or raise InputError naming the invalid cell.

        Args:
            cells: A column of the sheet.
            part: "exact"; "number", which also reads <0.01 as 0.01; or "first" or "second" of a
                pair such as 120/80.
            median: The column's scale in a model's training data, to distinguish 1.020 from 1,020.
            unit: The unit that the cells had there.
        """
        codes, distinct = cells.factorize()
        texts = split_bounds(distinct)[0] if part == "number" else distinct
        if part in ("first", "second"):
            texts = pd.Index(distinct.str.extract(f"^{PAIR}$")[int(part == "second")].fillna("?"))
        parsed = parse_numbers(texts)
        if self._sample.get_type(cells.name).kind == "number":
            parsed[","] = parsed["."]

        def locate_cell(is_invalid: pd.Series) -> tuple[str, str]:
            cell = distinct[is_invalid.argmax()]
            return f"Line {cells.index[cells == cell][0]}, column {cells.name!r}: {cell!r}", cell

        marks = [mark for mark, values in parsed.items() if values.notna().all()]
        if not marks:
            location, cell = locate_cell(max(parsed.values(), key=pd.Series.count).isna())
            remedies = self._list_options(cells.name, cell, part == "number")
            raise InputError(
                f"{location} is not a number like the others. Correct it, or {remedies}."
            )
        if unit and (new_unit := find_unit(texts)) not in ("", unit):
            raise InputError(
                f"The column {cells.name!r} is in {new_unit}, but the model's is in {unit}. "
                "Convert it."
            )
        values = parsed[marks[0]]
        if (is_too_large := values.abs() > MAX_MAGNITUDE).any():
            location, cell = locate_cell(is_too_large)
            remedies = self._list_options(cells.name, cell, allows_words=False)
            raise InputError(f"{location} is too large to train on. Correct it, or {remedies}.")
        if len(marks) == 1 or values.equals(parsed[","]):
            return expand_values(values, codes)
        location, cell = locate_cell(values != parsed[","])
        candidates = {mark: expand_values(parsed[mark], codes) for mark in marks}
        if mark := self._select_mark(texts, "," if "," in cell else ".", candidates, median):
            return candidates[mark]
        raise InputError(
            f"{location} may have a decimal mark or a thousands separator. Save the table with one "
            "decimal mark and no thousands separators, or as xlsx."
        )

    def _list_options(self, column: str, cell: str, allows_words: bool) -> str:
        if self._model_format:
            return "empty the cell if its value is unknown"
        options = [
            f"{format_argument('missing_value', f'{column}={cell}')} if it means unknown",
            *[f"{format_argument('keep', column)} if such words are results"] * allows_words,
            f"{format_argument('categorical', column)} if all the values are names",
        ]
        return f"give {', '.join(options)}, or {format_argument('drop', column)}"

    def _select_mark(
        self, texts: pd.Index, mark_in_cells: str, candidates: dict[str, Any], median: float
    ) -> str | None:
        """For cells, such as 1.020, that are valid under both decimal marks."""
        marks, separator = self._decimal_marks, self._sample.separator
        if mark_in_cells == "." and (marks == {"."} or (separator == "," and not marks)):
            return "."
        if median:
            return min(
                candidates, key=lambda m: abs(np.log(get_median_magnitude(candidates[m]) / median))
            )
        # A cell such as 265.000 or 950 shows a scale that fits thousands.
        has_thousands_scale = texts.str.contains(r"\d\d[.,]\d{3}|^\D*\d{3}\D*$").any()
        mark = None
        if len(marks) == 1:
            (mark,) = marks
        elif separator not in SEPARATORS_WITHOUT_CONVENTION:
            mark = "." if mark_in_cells == "." or has_thousands_scale else None
        # Values such as 1.020 are often typed with a point into a file that has decimal commas.
        has_inconsistent_mark = (mark, mark_in_cells) == (",", ".") and not has_thousands_scale
        # A format-1 model has no medians, and was trained on such values as thousands.
        return None if has_inconsistent_mark and self._model_format != 1 else mark

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks of the text columns that only one mark fits."""
        marks: set[str] = set()
        for name in self._sample.columns:
            if self._sample.get_type(name).kind == "text":
                distinct = pd.Index(self._sample.get_column(name).dropna().unique())
                parsed = parse_numbers(split_bounds(distinct)[0])
                valid = [mark for mark, values in parsed.items() if values.notna().all()]
                marks.update(valid if len(valid) == 1 else [])
        return marks
