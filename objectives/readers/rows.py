"""Streaming the non-empty rows of a text table or a workbook."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, cast
from zipfile import BadZipFile

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.limits import MAX_COLUMNS, check_shape, check_size

MAX_LINE_BYTES = 2**23
SEPARATORS = [",", ";", "\t", "|", " "]
SEPARATOR_SAMPLE_LINES, SEPARATOR_SAMPLE_CHARACTERS = 60, 100_000
BYTE_ORDER_MARK = "\ufeff"

# The line number, and the cells.
Row = tuple[int, list[str]]


class FormattedFloat(str):
    """A workbook's numeric cell. Its decimal mark is a point, whatever the text cells have."""


def read_rows(path: Path) -> tuple[Iterator[Row], str]:
    """Return the rows and the separator, which is empty for a workbook."""
    if not path.is_file():
        raise InputError(f"There is no file at {path}.")
    check_size(path, path.stat().st_size, is_unpacked=False)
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
        check_shape(path, index, 0)
        if _has_text(cells[MAX_COLUMNS:]):
            check_shape(path, 0, len(cells))
        yield line, cells[:MAX_COLUMNS]


def _has_text(cells: list[str]) -> bool:
    return any(map(str.strip, cells))


def _read_lines(path: Path) -> Iterator[str]:
    from ftfy import guess_bytes

    open_file: Any = gzip.open if path.suffix.lower() == ".gz" else open
    contents = bytearray()
    try:
        with open_file(path, "rb") as file:
            while block := file.read(MAX_LINE_BYTES):
                if len(block) == MAX_LINE_BYTES and b"\n" not in block and b"\r" not in block:
                    raise InputError(f"{path} has a line over the limit of {len(block):,} bytes.")
                contents += block
                check_size(path, len(contents))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}") from None
    encoding = guess_bytes(cast(bytes, contents))[1]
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
            worksheets = load_workbook(file, read_only=True).worksheets
            tables = [worksheet for worksheet in worksheets if _has_table(worksheet)]
            if len(tables) != 1:
                titles = ", ".join(worksheet.title for worksheet in tables)
                raise InputError(
                    f"{path} must hold one table, but has {len(tables)}: {titles}. Save the "
                    "table's sheet as a file of its own."
                )
            text_size = 0
            for line, cells in _read_values(path, tables[0]):
                # A workbook stores a repeated text once.
                check_size(path, text_size := text_size + sum(map(len, cells)))
                while cells and not cells[-1].strip():  # One stray cell must not add columns.
                    cells.pop()
                if cells:
                    yield line, cells
    except InputError:
        raise
    except (ValueError, KeyError, OSError, SyntaxError, BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook: {error}") from None


def _has_table(worksheet: Any) -> bool:
    rows = ([_format_cell(cell.value) for cell in row] for _, row in _enumerate_rows(worksheet))
    return len(list(islice((cells for cells in rows if _has_text(cells[1:])), 2))) == 2


def _enumerate_rows(worksheet: Any) -> Iterator[tuple[int, Any]]:
    # One outlying cell can make the declared dimensions a million rows by 16,384 columns.
    worksheet.reset_dimensions()
    return enumerate(worksheet.iter_rows(), start=1)


def _read_values(path: Path, worksheet: Any) -> Iterator[Row]:
    """openpyxl reads either formulas or their cached values, so formulas need a second pass."""
    cached_rows = _read_cached_rows(path, worksheet.title)
    for line, row in _enumerate_rows(worksheet):
        if formulas := [index for index, cell in enumerate(row) if cell.data_type == "f"]:
            row = next(cached_row for number, cached_row in cached_rows if number == line)
        for cell in (row[index] for index in formulas):
            # A cached empty string has the type "str".
            if cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}: the formula in {cell.coordinate} has no stored value. Open the "
                    "workbook in a spreadsheet program, and save it again."
                )
        yield line, [_format_cell(cell.value) for cell in row]


def _read_cached_rows(path: Path, title: str) -> Iterator[tuple[int, Any]]:
    from openpyxl import load_workbook

    with path.open("rb") as file:
        yield from _enumerate_rows(load_workbook(file, read_only=True, data_only=True)[title])


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else FormattedFloat(value)
    return "" if value is None else str(value)
