"""Inferring from a column's contents which model inputs it gives, if any."""

import re

import numpy as np
import pandas as pd

from evohpo.objectives.readers.numbers import (
    MAX_GRADE_COUNT,
    PAIR,
    QUANTITY,
    find_unit,
    parse_numbers,
    split_bounds,
)
from evohpo.objectives.readers.schema import MAX_ENCODED_CELLS, Input

ID_REASON, INDEX_REASON, RARE_REASON = "an id", "an index", "text whose values hardly recur"
# Such a name alone excludes nothing. It marks the column's numbers as non-quantitative.
ID_COLUMN = re.compile(r"(.*_)?id|#|(row|record|case|serial|sr|s)\.?_?(id|no|number)\.?")
# For a column of distinct integers, such a name is sufficient.
POSSIBLE_ID_COLUMN = re.compile(r".*(id|_no|_nr|_nbr|_number|_key)\.?")
INDEX_COLUMN = re.compile(r"index|idx|row|unnamed_1|unnamed:_[\d.]+")
# A word in any script, or a hexadecimal code.
NAME = re.compile(r"[^\W\d]|[\da-fA-F-]*[a-dA-DfF][\da-fA-F-]{5}")
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_WITH_MONTH_NAME = rf"(?:\d\d?\W*{MONTH}\W*|{MONTH}\W+\d\d?\W+)\d{{2,4}}"
DATE = re.compile(rf"(?i)(?:\d{{1,4}}([-/.])\d\d?\1\d{{2,4}}|{DATE_WITH_MONTH_NAME})(?:[ T:]\d.*)?")
PLAIN_NUMBER, INTEGER = r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", r"\d{1,20}(?:[.,]0)?"
LEADING_ZERO, LETTER_CODE = r"0\d", r"[A-Za-z]\d[\dA-Za-z.]+"
MIN_UNIQUE_FRACTION, SAMPLE_SIZE = 0.95, 1000
# With more levels than the first, those with fewer rows than the second are pooled.
MAX_UNPOOLED_LEVELS, MIN_LEVEL_SIZE = 30, 5
# Distinct integers that all have one length of at least this are not quantities.
MIN_ID_DIGITS = 7
MAX_LEVELS, MIN_FREE_TEXT_WORDS = 1000, 4


def get_exclusion_reason(cells: pd.Series) -> str | None:
    """Return why the column's values cannot generalise to new rows, or None if they can."""
    counts = cells.value_counts(sort=False)
    distinct, sample = counts.index, counts.index[:SAMPLE_SIZE]
    if is_date_column(sample):
        return "dates"
    is_unique = len(distinct) >= MIN_UNIQUE_FRACTION * len(cells)
    if is_unique and ID_COLUMN.fullmatch(cells.name):
        return ID_REASON
    if distinct.str.fullmatch(INTEGER).all():
        return _get_integer_exclusion_reason(cells, is_unique)
    if len(distinct) <= MAX_UNPOOLED_LEVELS and not is_unique:
        return None
    has_sentences = np.mean(sample.str.count(" ") + 1) >= MIN_FREE_TEXT_WORDS
    if has_sentences and (counts == 1).mean() > 0.8:
        return "free text"
    is_name = is_unique and np.mean([bool(NAME.match(cell)) for cell in sample]) > 0.9
    return ID_REASON if is_name else None


def is_date_column(distinct: pd.Index) -> bool:
    return sum(bool(DATE.fullmatch(cell)) for cell in distinct) > 0.9 * len(distinct)


def _get_integer_exclusion_reason(cells: pd.Series, is_unique: bool) -> str | None:
    has_index_name = INDEX_COLUMN.fullmatch(cells.name)
    if not is_unique and not has_index_name:
        return None
    values = cells.dropna().str.replace(",", ".").astype(float)
    if not is_unique:  # The counter of concatenated files starts again in each.
        return INDEX_REASON if (values.diff() == 1).mean() > 0.9 else None
    if has_index_name or np.ptp(values) < 1.05 * len(cells):
        return INDEX_REASON
    has_id_length = values.min() >= 10 ** (MIN_ID_DIGITS - 1) and cells.str.len().nunique() == 1
    has_id_form = has_id_length or cells.str.match(LEADING_ZERO).any()
    return ID_REASON if has_id_form or POSSIBLE_ID_COLUMN.fullmatch(cells.name) else None


def infer_inputs(cells: pd.Series, is_categorical: bool, keeps_words: bool = False) -> list[Input]:
    """A measurement with a few unreadable cells is a number, so that parsing reports them.

    With `keeps_words`, those cells are categories beside the number.
    """
    name, distinct = cells.name, pd.Index(cells.dropna().unique())
    # In a column of 1 or nothing, a later 0 must not be treated as a number like 1.
    is_checkbox = len(distinct) == 1 and cells.hasnans
    if is_categorical or is_checkbox or ID_COLUMN.fullmatch(name):
        return [_build_category_input(cells)]
    has_leading_zero = distinct.str.match(LEADING_ZERO).any()
    if not has_leading_zero and distinct.str.fullmatch(PLAIN_NUMBER).all():
        return [Input(name, name)]
    is_pair = distinct.str.fullmatch(PAIR)
    if is_pair.sum() > (2 if is_pair.all() else MAX_GRADE_COUNT) and is_pair.mean() > 0.5:
        return [Input(f"{name} ({part})", name, part) for part in ("first", "second")]
    texts, directions = split_bounds(distinct)
    is_number = max(parse_numbers(texts).values(), key=pd.Series.count).notna().to_numpy()
    if has_leading_zero:
        # A zero-padded measurement keeps its order through the second input.
        order = [Input(f"{name} (as a number)", name, "code_value")] if is_number.all() else []
        return [_build_category_input(cells), *order]
    bound_count, exact_count = np.count_nonzero(directions), np.sum(is_number & (directions == 0))
    # Grades such as 0, 1+ and 2+, and bands such as <50 and >=50, are categories.
    has_grades = bound_count >= exact_count and len(distinct) <= MAX_GRADE_COUNT
    if has_grades or not (is_number.all() or _has_non_numeric_cells(cells, distinct, is_number)):
        return [_build_category_input(cells)]
    words = sorted(set(distinct[~is_number].str.casefold())) if keeps_words else []
    words = words if len(words) <= MAX_UNPOOLED_LEVELS else []
    return [
        Input(name, name, words=words, unit=find_unit(texts[is_number])),
        *([Input(f"{name} (bound)", name, "bound")] if bound_count else []),
        *([Input(f"{name} (word)", name, "word", categories=words)] if words else []),
    ]


def _has_non_numeric_cells(cells: pd.Series, distinct: pd.Index, is_number: np.ndarray) -> bool:
    """Whether the column is a measurement with a few non-numeric cells, not a set of categories."""
    words = distinct[~is_number]
    if len(words) > 1 and words.str.fullmatch(LETTER_CODE).all():
        return False
    is_quantity = distinct.str.fullmatch(rf"[<>~=(] ?.*\d.*|{QUANTITY}")
    if is_quantity.sum() > MAX_GRADE_COUNT and is_quantity.mean() > 0.5:
        return True
    is_text = cells.dropna().isin(words)
    if is_number.sum() > MAX_GRADE_COUNT:
        return bool(is_text.mean() < 0.7)
    # Among grades such as 1, 2, 3a and 3b, text recurs. A typing error does not.
    return bool(is_number.any() and is_text.sum() == len(words) and is_text.mean() < 0.1)


def _build_category_input(cells: pd.Series) -> Input:
    counts = cells.value_counts()
    folded = counts.groupby(counts.index.str.casefold()).sum()
    # In AA, Aa and aa, only the letter case differs.
    counts = folded if len(folded) > 1 or len(counts) < 3 else counts
    frequent = counts
    if len(counts) > MAX_UNPOOLED_LEVELS:
        # One column may take a quarter of the limit on encoded cells.
        level_count = min(MAX_LEVELS, MAX_ENCODED_CELLS // (4 * len(cells)))
        frequent = counts[counts >= MIN_LEVEL_SIZE].nlargest(level_count)
    return Input(
        cells.name,
        cells.name,
        "category",
        categories=sorted(frequent.index),
        pooled_fraction=float(1 - frequent.sum() / counts.sum()),
    )
