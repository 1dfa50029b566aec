"""Streaming the non-empty rows of a text table or a workbook."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from evohpo.objectives.errors import InputError

MAX_BYTES, MAX_ROWS, MAX_COLUMNS = 500_000_000, 1_000_000, 2_000
SEPARATORS = [",", ";", "\t", "|", " "]
SEPARATOR_SAMPLE_LINES, SEPARATOR_SAMPLE_CHARACTERS = 60, 100_000
BYTE_ORDER_MARK = "\ufeff"

# The line number, and the cells.
Row = tuple[int, list[str]]


def read_rows(path: Path) -> tuple[Iterator[Row], str]:
    """Return the rows and the separator, which is empty for a workbook."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**6} MB.")
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return _limit_rows(path, _read_workbook(path)), ""
    lines = _read_lines(path)
    head = list(islice(lines, SEPARATOR_SAMPLE_LINES))
    sample = "".join(head)[:SEPARATOR_SAMPLE_CHARACTERS]
    if "\0" in sample:
        raise InputError(f"{path} is not a text table. Save it as CSV (UTF-8) or xlsx.")
    separator = _detect_separator(sample)
    return _limit_rows(path, _parse_lines(path, chain(head, lines), separator)), separator


def _limit_rows(path: Path, rows: Iterator[Row]) -> Iterator[Row]:
    for index, (line, cells) in enumerate(rows):
        if index > MAX_ROWS:
            raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows.")
        if _has_text(cells[MAX_COLUMNS:]):
            raise InputError(f"{path} is over the limit of {MAX_COLUMNS:,} columns.")
        yield line, cells[:MAX_COLUMNS]


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _read_lines(path: Path) -> Iterator[str]:
    from ftfy import guess_bytes

    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with open_file(path, "rb") as file:
            contents = file.read(MAX_BYTES + 1) if open_file is gzip.open else file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None
    if len(contents) > MAX_BYTES:
        raise InputError(f"{path} unpacks to over the limit of {MAX_BYTES // 10**6} MB.")
    encoding = guess_bytes(contents)[1]
    del contents
    # Streaming the file again keeps its text out of memory.
    with open_file(path, "rt", encoding=encoding, newline="") as file:
        yield file.readline().removeprefix(BYTE_ORDER_MARK)
        yield from file


def _detect_separator(sample: str) -> str:
    from clevercsv import Sniffer

    # Spaces also occur inside cells, so they separate only where nothing else can.
    candidates = [s for s in SEPARATORS[:-1] if sample.count(s) >= len(sample.split()) / 20]
    dialect = Sniffer().detect(sample, delimiters=candidates or SEPARATORS[-1:])
    return str((dialect and dialect.delimiter) or ",")


def _parse_lines(path: Path, lines: Iterator[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        for cells in reader:
            line = reader.line_num
            if _has_text(cells):
                yield line, cells
    except csv.Error as error:
        raise InputError(f"{path}, after line {line}: {error}. Is a quote left open?") from None


def _read_workbook(path: Path) -> Iterator[Row]:
    from openpyxl import load_workbook

    try:
        with path.open("rb") as file:
            worksheets = load_workbook(file, read_only=True, data_only=True).worksheets
            tables = [worksheet for worksheet in worksheets if _has_table(worksheet)]
            if len(tables) != 1:
                titles = ", ".join(worksheet.title for worksheet in tables)
                raise InputError(f"{path} must hold one table, but has {len(tables)}: {titles}")
            yield from _read_worksheet(tables[0])
    except InputError:
        raise
    except (ValueError, KeyError, OSError, SyntaxError, BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None


def _has_table(worksheet: Any) -> bool:
    wide_rows = (cells for _, cells in _read_worksheet(worksheet) if _has_text(cells[1:]))
    return len(list(islice(wide_rows, 2))) == 2


def _read_worksheet(worksheet: Any) -> Iterator[Row]:
    # One stray cell can make the declared dimensions a million rows by 16,384 columns.
    worksheet.reset_dimensions()
    for line, values in enumerate(worksheet.iter_rows(values_only=True), start=1):
        cells = list(map(_format_cell, values))
        if _has_text(cells):
            yield line, cells


def _format_cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
