"""A table's cells as text, under normalized column names."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.header import locate_header
from evohpo.objectives.readers.limits import check_shape
from evohpo.objectives.readers.rows import FormattedFloat, Row, read_rows
from evohpo.objectives.readers.text import clean_cells, normalize_column_name, normalize_values
from evohpo.objectives.readers.typed_tables import (
    DeclaredType,
    TypedColumn,
    convert_frame,
    is_typed_file,
    read_typed_file,
)

TableSource: TypeAlias = str | Path | pd.DataFrame
FRAME_NAME = "DataFrame"
HEADER_SAMPLE_ROWS = 200
# Python strings take about 60 bytes each, so few are held at once.
CELLS_PER_BATCH, BATCHES_PER_CHUNK = 100_000, 20


@dataclass
class Sheet:
    """Columns stay in compact Arrow arrays, and become pandas text one at a time."""

    arrays: dict[str, Any]
    lines: pd.Index
    separator: str
    # By column, the normalized values that count as missing.
    missing_values: dict[str, list[str]] = field(default_factory=dict)
    # By column, its name as written in the file.
    headers: dict[str, str] = field(default_factory=dict)
    types: dict[str, DeclaredType] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        return list(self.arrays)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def get_column(self, name: str, is_dash_value: bool | None = None) -> pd.Series:
        """Return normalized text or NaN, indexed by line number."""
        cells = pd.Series(pd.array(self.arrays[name], dtype="str"), self.lines, name=name)
        cells = clean_cells(cells, is_dash_value)
        if missing_values := self.missing_values.get(name):
            return cells.mask(normalize_values(cells).isin(missing_values))
        return cells

    def get_raw_column(self, name: str) -> list[str]:
        return [cell.strip() for cell in self.arrays[name].to_pylist()]

    def get_type(self, name: str) -> DeclaredType:
        return self.types.get(name, DeclaredType())

    def get_head(self, row_count: int) -> "Sheet":
        arrays = {name: cells[:row_count] for name, cells in self.arrays.items()}
        return replace(self, arrays=arrays, lines=self.lines[:row_count])

    def filter_rows(self, mask: Any) -> None:
        self.lines = self.lines[mask]
        for name in self.arrays:
            self.arrays[name] = self.arrays[name].filter(mask)

    def resolve_column(self, name: str, option: str) -> str:
        """Return the column that the value `name` of `option` refers to."""
        if (column := normalize_column_name(name)) not in self:
            columns = ", ".join(self.columns)
            raise InputError(f"{option}: there is no column {name!r}. Columns: {columns}.")
        return column


def read_sheet(source: TableSource) -> Sheet:
    """A file without a header gets the names column_1, column_2 and so on."""
    if isinstance(source, pd.DataFrame):
        return _build_typed_sheet(FRAME_NAME, convert_frame(source, FRAME_NAME))
    path = Path(source)
    if path.exists() and is_typed_file(path):
        return _build_typed_sheet(str(path), read_typed_file(path))
    return _read_file(path)


def describe_source(source: TableSource) -> str:
    return FRAME_NAME if isinstance(source, pd.DataFrame) else str(Path(source))


def _build_typed_sheet(source_name: str, columns: list[TypedColumn]) -> Sheet:
    """The lines are the rows' positions."""
    return _build_sheet(source_name, columns, pd.RangeIndex(len(columns[0][1])), ",")


def _read_file(path: Path) -> Sheet:
    rows, separator = read_rows(path)
    head = list(islice(rows, HEADER_SAMPLE_ROWS))
    if len(head) < 2 or all(sum(map(bool, map(str.strip, cells))) < 2 for _, cells in head):
        raise InputError(f"{path} holds no table: it needs two columns and two rows at least.")
    header_index, data_start = locate_header([cells for _, cells in head])
    body: Iterator[Row] = chain(head[data_start:], rows)
    if header_index is None:
        header = [f"column_{n}" for n in range(1, len(head[data_start][1]) + 1)]
    else:
        header = stored_header = head[header_index][1]
        body = (row for row in body if row[1] != stored_header)
        if separator and _has_row_names(header, head[data_start:]):
            header = ["", *header]
    if not separator:
        # A workbook's row ends at its last filled cell.
        header = header + [""] * (max(len(cells) for _, cells in head) - len(header))
    padded_rows = _pad_rows(path, body, header, separator)
    types = [DeclaredType()] * len(header)
    if not separator:
        padded_rows = _record_numeric_columns(padded_rows, types)
    lines, arrays = _collect_columns(path, padded_rows, len(header))
    return _build_sheet(str(path), list(zip(header, arrays, types, strict=True)), lines, separator)


def _record_numeric_columns(rows: Iterator[Row], types: list[DeclaredType]) -> Iterator[Row]:
    number_type = DeclaredType("number")
    for line, cells in rows:
        for index, cell in enumerate(cells):
            if isinstance(cell, FormattedFloat):
                types[index] = number_type
        yield line, cells


def _build_sheet(
    source_name: str, columns: list[TypedColumn], lines: pd.Index, separator: str
) -> Sheet:
    sheet = Sheet({}, lines, separator)
    for number, (text, cells, declared) in enumerate(columns, start=1):
        name = normalize_column_name(text) or f"unnamed_{number}"
        if name in sheet:
            raise InputError(f"{source_name} has two columns called {name!r}. Rename one.")
        sheet.arrays[name], sheet.headers[name], sheet.types[name] = cells, text.strip(), declared
        if not text.strip() and sheet.get_column(name).isna().all():
            del sheet.arrays[name]
    return sheet


def _has_row_names(header: list[str], rows: list[Row]) -> bool:
    """R writes no header cell above its row names."""
    is_one_wider = all(len(cells) == len(header) + 1 for _, cells in rows)
    return is_one_wider and any(cells[-1] for _, cells in rows)


def _pad_rows(path: Path, rows: Iterator[Row], header: list[str], separator: str) -> Iterator[Row]:
    width = len(header)
    named_width = max(number for number, name in enumerate(header, start=1) if name.strip())
    min_width = named_width if separator else 0
    for line, cells in rows:
        if len(cells) < min_width or "".join(cells[width:]).strip():
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells, where the header has {width}. "
                f"It starts with {cells[0][:40]!r}."
            )
        yield line, cells if len(cells) == width else (cells + [""] * width)[:width]


def _collect_columns(path: Path, rows: Iterator[Row], width: int) -> tuple[pd.Index, list[Any]]:
    lines = array("q")

    def read_batches() -> Iterator[Any]:
        while batch := list(islice(rows, CELLS_PER_BATCH // width)):
            lines.extend(line for line, _ in batch)
            check_shape(path, len(lines), width)
            yield pa.array(list(chain.from_iterable(cells for _, cells in batch)), pa.string())

    batches = read_batches()
    chunks: list[list[Any]] = [[] for _ in range(width)]
    while row_major := list(islice(batches, BATCHES_PER_CHUNK)):
        cells = pa.concat_arrays(row_major)
        for index, column_chunks in enumerate(chunks):
            column_chunks.append(cells.take(np.arange(index, len(cells), width)))
    if not lines:
        raise InputError(f"{path} has a header but no rows.")
    return pd.Index(np.array(lines)), list(map(pa.chunked_array, chunks))
