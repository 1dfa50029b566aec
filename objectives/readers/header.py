"""Locating a table's header among its first rows."""

import re
from collections import Counter
from itertools import takewhile, zip_longest

from evohpo.objectives.readers.text import is_missing_marker

MAX_HEADER_ROWS = 5
# In a shorter table, too few values recur to distinguish data from a second header row.
MIN_ROWS = 10
NUMBER = re.compile(r"[-+\N{MINUS SIGN}$€£¥<> ]*[.,]?\d[^a-z]*(e[-+]?\d+| ?[a-z/%]{1,6})?")
FILE_EXTENSION = re.compile(r"\.[a-z]{3,5}$")


def locate_header(rows: list[list[str]]) -> tuple[int | None, int]:
    """Return the index of the header, or None if there is none, and that of the first data row.

    A data row has cells of the same kinds as the rows below it. A title, a header and a row of
    units do not.
    """
    cell_counts = [sum(bool(cell.strip()) for cell in row) for row in rows]
    min_cell_count = max(2, 0.7 * max(cell_counts))
    start = next(index for index, count in enumerate(cell_counts) if count >= min_cell_count)
    # A header can repeat, as in concatenated files, and must not match its own copies.
    leading_rows = rows[start : start + MAX_HEADER_ROWS]
    later_rows = [row for row in rows[start + MAX_HEADER_ROWS :] if row not in leading_rows]
    kinds = [list(map(_get_cell_kind, row)) for row in leading_rows + later_rows]
    first_row, *next_rows = _match_columns(kinds)
    if (first_row and all(first_row)) or set(kinds[0]) <= {"<number>", None}:
        return None, start
    non_data_rows = list(takewhile(_is_unlike_data, next_rows if len(kinds) >= MIN_ROWS else []))
    data_start = start + 1 + len(non_data_rows)

    def rank_header(index: int) -> tuple[int, int, int]:
        cells = zip(rows[index], kinds[index - start], strict=True)
        names = {cell.strip() for cell, kind in cells if kind not in ("<number>", None)}
        # Units have slashes, and descriptions have spaces. A title precedes the header.
        return len(names), sum(name.isidentifier() for name in names), index

    return max(range(start, data_start), key=rank_header), data_start


def _is_unlike_data(matches: list[bool]) -> bool:
    return matches.count(False) > max(1, matches.count(True))


def _get_cell_kind(cell: str) -> str | None:
    text = cell.strip().casefold()
    if is_missing_marker(text):
        return None
    if extension := FILE_EXTENSION.search(text):
        return extension[0]
    return "<number>" if NUMBER.fullmatch(text) else re.sub(r"\d+", "0", text)


def _match_columns(kinds: list[list[str | None]]) -> list[list[bool]]:
    """For each leading row, whether the kind of each cell recurs in its column."""
    counters = [Counter(filter(None, column)) for column in zip_longest(*kinds)]
    # In free text nothing recurs, so it cannot distinguish a header from data.
    is_informative = [len(counter) <= counter.total() / 2 + 1 for counter in counters]
    return [
        [
            counter[kind] > 1
            for kind, counter, informative in zip(row, counters, is_informative, strict=False)
            if kind and informative
        ]
        for row in kinds[:MAX_HEADER_ROWS]
    ]
