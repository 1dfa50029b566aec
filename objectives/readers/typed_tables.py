"""Tables whose columns declare their types: DataFrames, Parquet, Stata, SPSS and SAS."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.limits import MAX_BYTES, check_shape, check_size

PARQUET_SUFFIXES = (".parquet", ".pq")
# By suffix, the reader of pyreadstat, which is also the one behind `pandas.read_spss`.
STATISTICS_READERS = {
    ".dta": "read_dta",
    ".sav": "read_sav",
    ".zsav": "read_sav",
    ".por": "read_por",
    ".sas7bdat": "read_sas7bdat",
    ".xpt": "read_xport",
}
MAX_BATCH_BYTES = MAX_BYTES // 2
OPAQUE_CELL = "<binary>"


@dataclass(frozen=True)
class DeclaredType:
    # "number", "category", "opaque" for binary or nested data, or "text".
    kind: str = "text"
    # Numbers that the file labels, such as 99 for "refused".
    codes: list[float] = field(default_factory=list)


# The header, the cells as Arrow text, and the type.
TypedColumn = tuple[str, Any, DeclaredType]


def is_typed_file(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (*PARQUET_SUFFIXES, *STATISTICS_READERS)


def read_typed_file(path: Path) -> list[TypedColumn]:
    is_statistics = path.suffix.lower() in STATISTICS_READERS
    return _read_statistics_file(path) if is_statistics else _read_parquet(path)


def convert_frame(
    frame: pd.DataFrame, source: object, types: dict[str, DeclaredType] | None = None
) -> list[TypedColumn]:
    if any(name is not None and name not in frame for name in frame.index.names):
        frame = frame.reset_index()  # A named index, such as patient_id, is a column.
    if frame.empty:
        raise InputError(f"{source} is empty.")
    check_shape(source, *frame.shape)
    columns = []
    for name, column in frame.items():
        cells, declared = _convert_series(column)
        array = pa.array(cells.astype("str").fillna(""), pa.string())
        columns.append((str(name), array, (types or {}).get(name, declared)))
    return columns


def _convert_series(column: pd.Series) -> tuple[pd.Series, DeclaredType]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column, DeclaredType("category")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds() / 86_400
    content = pd.api.types.infer_dtype(column)
    if content in ("integer", "floating", "mixed-integer-float", "decimal"):
        return column, DeclaredType("number")
    if content == "bytes":
        try:
            return column.map(bytes.decode, na_action="ignore"), DeclaredType()
        except UnicodeDecodeError:
            return column.notna().map({True: OPAQUE_CELL}), DeclaredType("opaque")
    return column, DeclaredType()


def _read_parquet(path: Path) -> list[TypedColumn]:
    """`path` is a file, or a directory of parts, whose KEY=VALUE subdirectories are columns."""
    from pyarrow import dataset, parquet

    try:
        parts = list(dataset.dataset(path, format="parquet", partitioning="hive").get_fragments())
        if not parts:
            raise InputError(f"The directory {path} holds no Parquet file.")
        check_shape(
            path,
            sum(part.metadata.num_rows for part in parts),
            max(len(part.physical_schema) for part in parts),
        )
        tables, text_size = [], 0
        for part in parts:
            with parquet.ParquetFile(part.path) as file:
                text_size = _check_text_size(path, file, text_size)
                table = file.read([f.name for f in file.schema_arrow if not _is_nested(f)])
            for name, value in dataset.get_partition_keys(part.partition_expression).items():
                if name not in table.column_names:
                    table = table.append_column(name, pa.repeat(value, len(table)))
            tables.append(table)
        table = pa.concat_tables(tables, promote_options="permissive")
        # Nullable types, since a float would merge integers above 2**53.
        frame = table.to_pandas(types_mapper=_get_nullable_type)
    except (OSError, pa.ArrowException) as error:
        reason = " ".join(str(error).split())
        raise InputError(f"{path} is not a readable Parquet file or directory: {reason}") from None
    schema = parts[0].physical_schema
    types = {
        column["name"]: DeclaredType("category")
        for column in (schema.pandas_metadata or {}).get("columns", [])
        if column["pandas_type"] == "categorical"
    }
    for name in [f.name for f in schema if _is_nested(f)]:
        frame[name], types[name] = OPAQUE_CELL, DeclaredType("opaque")
    return convert_frame(frame, path, types)


def _is_nested(column: Any) -> bool:
    return bool(pa.types.is_nested(getattr(column.type, "storage_type", column.type)))


def _get_nullable_type(arrow_type: Any) -> Any:
    return pd.ArrowDtype(arrow_type) if pa.types.is_integer(arrow_type) else None


def _check_text_size(path: Path, file: Any, total: int) -> int:
    """Add the decoded size of the file's text to `total`, without holding the text.

    The metadata gives only the encoded size, in which a repeated value counts once.
    """
    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    flat_names = {f.name for f in file.schema_arrow if not _is_nested(f)}
    for index, column in enumerate(file.schema):
        if column.path not in flat_names or not column.physical_type.endswith("BYTE_ARRAY"):
            continue
        # No value is longer than its encoded chunk.
        max_length = max((g.column(index).total_uncompressed_size for g in groups), default=1)
        check_size(path, max_length)
        batch_size = max(1, MAX_BATCH_BYTES // max(max_length, 1))
        for batch in file.iter_batches(batch_size, columns=[column.path], use_threads=False):
            cells = batch.column(0)
            total += (cells.dictionary_decode() if hasattr(cells, "dictionary") else cells).nbytes
            check_size(path, total)
    return total


def _read_statistics_file(path: Path) -> list[TypedColumn]:
    """Declared missing values are missing, and a fully labelled column is its labels."""
    import pyreadstat

    read_file = getattr(pyreadstat, STATISTICS_READERS[path.suffix.lower()])
    try:
        check_size(path, path.stat().st_size, is_unpacked=False)
        header = read_file(str(path), metadataonly=True)[1]
        check_shape(path, header.number_rows or 0, header.number_columns)
        check_size(path, (header.number_rows or 0) * sum(header.variable_storage_width.values()))
        frame, metadata = read_file(str(path))
    except (OSError, UnicodeError, pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise InputError(f"{path} is not a readable {path.suffix} file: {error}") from None
    types = {}
    for name, labels in metadata.variable_value_labels.items():
        values = set(frame[name].dropna())
        if values <= labels.keys():
            frame[name] = frame[name].map(labels).astype("category")
        elif all(isinstance(value, int | float) for value in values):
            types[name] = DeclaredType("number", sorted(map(float, values & labels.keys())))
    return convert_frame(frame, path, types)
