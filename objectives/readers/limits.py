"""The largest table that is read."""

from evohpo.objectives.errors import InputError

MAX_BYTES, MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 500_000_000, 1_000_000, 25_000, 100_000_000


def check_shape(source: object, row_count: int, column_count: int) -> None:
    for size, limit, unit in [
        (row_count, MAX_ROWS, "rows"),
        (column_count, MAX_COLUMNS, "columns"),
        (row_count * column_count, MAX_CELLS, "cells"),
    ]:
        if size > limit:
            raise InputError(f"{source} is over the limit of {limit:,} {unit}.")


def check_size(source: object, byte_count: int, is_unpacked: bool = True) -> None:
    if byte_count > MAX_BYTES:
        verb = "unpacks to" if is_unpacked else "is"
        raise InputError(f"{source} {verb} over the limit of {MAX_BYTES // 10**6} MB.")
