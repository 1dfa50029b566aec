"""Normalizing column names and cells."""

import re
import unicodedata

import pandas as pd

DASHES = {"-", "--", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}"}
MISSING_MARKERS = {"", "?", "na", "n/a", "nan", "null", ".", *DASHES}
# A spreadsheet's error values.
MISSING_MARKERS |= {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
# A grade such as +, ++, 2+ or +/-. Beside one, a dash is the negative grade.
PLUS_GRADE = re.compile(r"[1-4]?\++|\(\+\)|\+/?-|±")


def normalize_text(text: str) -> str:
    """Apply NFKC, collapse whitespace, and remove the period after a final word."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def normalize_column_name(name: str) -> str:
    """Map "Patient ID", "patient_id" and "PATIENT-ID" to one name."""
    return re.sub(r"[\s_-]+", "_", normalize_text(name).casefold())


def normalize_values(cells: pd.Series) -> pd.Series:
    """Map 1 and 1.0, and Yes and yes, to one value each."""
    codes, distinct = cells.factorize()
    normalized = distinct.str.casefold().str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
    return pd.Series(normalized.array.take(codes, allow_fill=True), cells.index, name=cells.name)


def is_missing_marker(text: str) -> bool:
    return text.strip().casefold() in MISSING_MARKERS


def clean_cells(cells: pd.Series, is_dash_value: bool | None) -> pd.Series:
    """Normalize the text, and replace missing-value markers with NaN.

    With `is_dash_value` None, a dash is a value only in a column that has plus grades.
    """
    # Plain numbers are most of a large table, and need no work.
    is_text = ~cells.str.fullmatch(r"-?[0-9]+(?:[.,][0-9]+)?")
    if not is_text.any():
        return cells
    normalized = {cell: normalize_text(cell) for cell in cells[is_text].unique()}
    if is_dash_value is None:
        is_dash_value = any(map(PLUS_GRADE.fullmatch, normalized.values()))
    present = {cell: text for cell, text in normalized.items() if not is_missing_marker(text)}
    if is_dash_value:
        present |= {cell: "-" for cell, text in normalized.items() if text in DASHES}
    return cells.mask(is_text, cells[is_text].map(present).astype("str"))
