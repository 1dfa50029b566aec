"""A table of patients, ready for modelling."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from evohpo.objectives.base import DataSummary, Integers, Samples
from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.column_types import ID_COLUMN, ID_REASON, INDEX_COLUMN
from evohpo.objectives.readers.drift import summarize_range
from evohpo.objectives.readers.given_splits import TEST, TRAIN, VALIDATION, find_split_column
from evohpo.objectives.readers.groups import assign_groups, find_copies, find_split_overlap
from evohpo.objectives.readers.missing_values import parse_missing_value_options
from evohpo.objectives.readers.outcome_questions import ask_about_outcome
from evohpo.objectives.readers.partitions import (
    hash_levels,
    mark_later_rows,
    read_sites,
    read_subgroups,
    split_test_after,
)
from evohpo.objectives.readers.patients import PATIENT_COLUMN, has_repeats, hash_patient_ids
from evohpo.objectives.readers.questions import Questions
from evohpo.objectives.readers.schema import MAX_ENCODED_CELLS, Input, Schema
from evohpo.objectives.readers.sheets import Sheet, TableSource, describe_source, read_sheet
from evohpo.objectives.readers.survival_target import (
    add_times,
    check_status,
    describe_survival,
    encode_uncensored_status,
)
from evohpo.objectives.readers.table_inference import (
    GROUP_REASON,
    PATIENT_REASON,
    ColumnChoices,
    InferredColumns,
    infer_columns,
)
from evohpo.objectives.readers.table_notes import describe_columns, describe_groups
from evohpo.objectives.readers.target import TargetEncoding
from evohpo.objectives.readers.target_inference import (
    check_suspected_codes,
    check_task_options,
    find_target_column,
    infer_target_encoding,
)
from evohpo.objectives.readers.text import normalize_column_name

CELLS_PER_HASH_BATCH = 1_000_000


@dataclass(frozen=True)
class TableOptions:
    """HeartObjective documents all but `codes`, the numeric columns that only name categories."""

    target: str | None = None
    positive: str | None = None
    group: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    categorical: Sequence[str] = ()
    missing_value: Sequence[str] = ()
    task: str | None = None
    time: str | None = None
    horizon: float | None = None
    holdout_by: str | None = None
    test_after: str | None = None
    subgroup: Sequence[str] = ()
    codes: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("drop", "keep", "categorical", "missing_value", "subgroup"):
            if isinstance(value := getattr(self, name), str):
                object.__setattr__(self, name, [value])
        if self.horizon is not None and not self.time:
            raise InputError("«horizon» needs «time».")
        if self.task == "survival" and not self.time:
            raise InputError("A survival task needs «time», the column of follow-up times.")
        if self.time and self.task not in (None, "survival"):
            raise InputError(f"«time» makes the task survival, but «task» is {self.task!r}.")
        if self.holdout_by and self.test_after:
            raise InputError("Give only one of «holdout_by» and «test_after».")


class Conventions:
    """What is known about a family of tables, and cannot be inferred. By default, nothing."""

    def read_sheet(self, source: TableSource) -> Sheet:
        return read_sheet(source)

    def complete_options(self, sheet: Sheet, options: TableOptions) -> TableOptions:
        return options

    def complete_target(self, sheet: Sheet, target: TargetEncoding) -> TargetEncoding:
        """Return the encoding for the labels of new data."""
        return target


@dataclass(frozen=True)
class TableDataset:
    # One column of floats for each of the schema's inputs. The index is the line in the file.
    features: pd.DataFrame
    # Class indices, floats for regression, or rows of a time and a status.
    labels: NDArray[Any]
    groups: Integers
    patients: pd.Series
    # The split that the data assigns to each row.
    given_splits: pd.Series
    schema: Schema
    summary: DataSummary
    # The Arrow arrays of the id and patient columns, by their headers.
    id_columns: dict[str, Any]
    # Under `holdout_by`, each row's site.
    sites: Any
    subgroups: dict[str, Any]

    @cached_property
    def samples(self) -> Samples:
        is_labelled = np.ones(len(self.labels), bool)
        samples = build_samples(self.schema, self.features, self.labels, is_labelled, self.patients)
        id_columns = list_cells(self.id_columns)
        return replace(samples, groups=self.groups, id_columns=id_columns, subgroups=self.subgroups)

    @property
    def class_labels(self) -> list[str]:
        return self.schema.target.class_labels

    @property
    def private_record(self) -> dict[str, Any]:
        return {}

    def summarize_ranges(self, rows: Integers) -> dict[str, list[float]]:
        ranges = {}
        for entry in self.schema.inputs:
            if entry.kind in ("number", "first", "second"):
                values = self.features[entry.name].to_numpy(float)[rows]
                ranges[entry.name] = summarize_range(
                    values[~np.isin(values, entry.suspected_codes)]
                )
        return ranges


def load_table(
    source: TableSource, conventions: Conventions | None = None, **keywords: Any
) -> TableDataset:
    """Infer a schema and load the table, or raise InputError with every open question.

    The `keywords` are the fields of TableOptions.
    """
    conventions, options = conventions or Conventions(), TableOptions(**keywords)
    check_task_options(options.positive, options.task)
    sheet = conventions.read_sheet(source)
    sheet.missing_values = parse_missing_value_options(options.missing_value, sheet)
    options = conventions.complete_options(sheet, options)
    choices, questions = _resolve_choices(sheet, options), Questions()
    named = _resolve_named_columns(sheet, options, choices)
    given = encoding = None
    with questions.collect():
        given = find_split_column(
            sheet, [*choices.dropped, *choices.kept, *choices.categorical, *filter(None, named)]
        )
    if given is not None and named.partition:
        raise InputError(
            f"The column {given.name!r} already assigns the splits. Give "
            f"{format_argument('drop', given.name)} to split by {named.partition!r}."
        )
    split_column = named.partition if given is None else given.name
    labels, notes = pd.Series(0.0, sheet.lines), []
    with questions.collect():
        excluded = [*choices.dropped, split_column or "", named.time or ""]
        named = named._replace(target=named.target or find_target_column(sheet, excluded))
        encoding, labels = _read_target(sheet, named, options, choices, questions)
        notes.append(encoding.describe())
    if unlabelled_count := labels.isna().sum():
        required = " or ".join(filter(None, [named.target, named.time]))
        notes.append(f"Left out {unlabelled_count} rows without a {required}.")
        sheet.filter_rows(labels.notna().to_numpy())
    label_values = encoding.convert_labels(labels.dropna()) if encoding else labels.to_numpy()
    splits = pd.Series(TRAIN, sheet.lines) if given is None else given.loc[sheet.lines]
    if options.test_after:
        is_later = mark_later_rows(sheet, *split_test_after(sheet, options.test_after))
        splits = splits.mask(is_later, TEST)
    sites = (
        read_sites(sheet, named.partition or "").to_numpy(object) if options.holdout_by else None
    )
    subgroups = read_subgroups(sheet, options.subgroup)
    assigned = {named.target, named.time, *({split_column} - {*choices.kept})}
    names = [name for name in sheet.columns if name not in assigned]
    columns = infer_columns(sheet, names, label_values, choices, questions)
    features = pd.DataFrame(columns.values, sheet.lines, copy=False)
    if columns.inputs:
        copies = _find_table_copies(features, columns.patients, splits)
        groups = assign_groups(copies, columns.patients)
        if encoding:
            rows = np.flatnonzero(splits != TEST)
            ask_about_outcome(
                sheet, columns, encoding, label_values, groups, rows, choices.kept, questions
            )
    questions.raise_if_any()
    assert encoding
    _check_width(columns.inputs, len(features))
    class_indices = label_values
    if named.time:
        times = encoding.read_times(sheet)
        # A later period has the shorter follow-up, which the default horizon must allow for.
        known_times = times if options.test_after else times[splits != TEST]
        encoding = add_times(encoding, known_times.to_numpy(), options.horizon)
        notes += describe_survival(encoding, labels.dropna())
        label_values = np.column_stack([times, label_values])
    schema = _build_schema(columns, encoding, sheet.missing_values)
    if split_column and split_column in assigned:
        columns.exclusions.setdefault(split_column, "the split")
    notes += describe_columns(columns)
    roles = _assign_roles(sheet.columns, columns, encoding, split_column)
    id_columns = select_id_columns(sheet, schema, schema.patient_column)
    if isinstance(source, pd.DataFrame):
        index = source.index.to_flat_index()[sheet.lines]
        id_columns.setdefault(str(index.name or "index"), pa.array(list(map(str, index))))
    patients = columns.patients
    if (is_overlapping := find_split_overlap((splits == TEST).to_numpy(), groups)).any():
        notes.append(
            f"Left out {is_overlapping.sum()} training rows whose patient or copy is in the given "
            "test split, since they would leak into its scores."
        )
        features, label_values, class_indices, groups, splits, patients, copies = (
            values[~is_overlapping]
            for values in (features, label_values, class_indices, groups, splits, patients, copies)
        )
        id_columns = {name: cells.filter(~is_overlapping) for name, cells in id_columns.items()}
        subgroups = {name: levels[~is_overlapping] for name, levels in subgroups.items()}
    notes += describe_groups(patients, copies, columns.exclusions)
    classes = encoding.classes
    summary = DataSummary(
        source=describe_source(source),
        rows=len(features),
        fingerprint=_compute_fingerprint(
            schema, hash_rows(features, label_values), groups, splits, sites
        ),
        task=encoding.task,
        classes=classes,
        group_count=len(np.unique(groups)),
        notes=notes,
        columns=list(features),
        target=encoding.column,
        class_counts={name: int(np.sum(class_indices == n)) for n, name in enumerate(classes)},
        roles=roles,
    )
    return TableDataset(
        features,
        label_values,
        groups,
        patients,
        splits,
        schema,
        summary,
        id_columns,
        sites,
        subgroups,
    )


class _NamedColumns(NamedTuple):
    target: str | None
    time: str | None
    # The column of `holdout_by` or `test_after`.
    partition: str | None


def _resolve_named_columns(
    sheet: Sheet, options: TableOptions, choices: ColumnChoices
) -> _NamedColumns:
    target, time, site = (
        (name := getattr(options, flag)) and sheet.resolve_column(name, f"«{flag}»")
        for flag in ("target", "time", "holdout_by")
    )
    if time and time in (target, *choices.dropped, *choices.kept, *choices.categorical):
        raise InputError(f"The column {time!r} is the «time», and can have no other role.")
    partition = split_test_after(sheet, options.test_after)[0] if options.test_after else site
    if partition and partition in (target, time):
        raise InputError(f"The column {partition!r} is the outcome, and cannot assign the splits.")
    return _NamedColumns(target, time, partition)


def _read_target(
    sheet: Sheet,
    named: _NamedColumns,
    options: TableOptions,
    choices: ColumnChoices,
    questions: Questions,
) -> tuple[TargetEncoding, pd.Series]:
    """Return the encoding, and each row's class index or number, or NaN if it has no outcome."""
    column, task = named.target, options.task
    assert column
    if normalize_column_name(options.group or "") == column:
        raise InputError(f"The column {options.group!r} cannot be both target and patient.")
    if named.time:
        check_status(sheet, column, options.positive)
        check_suspected_codes(sheet, named.time, questions)
        task = "binary"
    elif column in choices.categorical and options.positive is None:
        task = task or "multiclass"
    uncensored = named.time and encode_uncensored_status(sheet, column, options.positive)
    encoding = uncensored or infer_target_encoding(sheet, column, options.positive, task, questions)
    labels = encoding.encode_labels(sheet, column)
    if not named.time:
        return encoding, labels
    encoding = replace(encoding, time_column=named.time)
    return encoding, labels.where(encoding.read_times(sheet).notna())


def _find_table_copies(features: pd.DataFrame, patients: pd.Series, splits: pd.Series) -> pd.Series:
    # Patient ids and given splits are evidence that equal rows are different patients.
    has_ids = PATIENT_COLUMN.fullmatch(patients.name or "") or has_repeats(patients)
    needs_proof = bool(has_ids or (splits == TEST).any())
    return find_copies(features, hash_rows(features, np.zeros(len(features))), needs_proof)


def list_cells(columns: dict[str, Any]) -> dict[str, list[str]]:
    return {name: [cell.strip() for cell in cells.to_pylist()] for name, cells in columns.items()}


def build_samples(
    schema: Schema, features: pd.DataFrame, labels: Any, is_labelled: Any, patients: pd.Series
) -> Samples:
    has_chance_duplicates = schema.has_chance_duplicates
    if has_chance_duplicates and schema.format == 1:
        # The keys that format 1 stored for such a table include the line number.
        features = pd.concat([features, features.index.to_series()], axis=1)
        has_chance_duplicates = False
    return Samples(
        names=[f"line {line}" for line in features.index],
        keys=[f"{row_hash:016x}" for row_hash in hash_rows(features, labels).tolist()],
        labels=labels,
        is_labelled=is_labelled,
        groups=assign_groups(patients),
        patient_keys=hash_patient_ids(patients),
        has_chance_duplicates=has_chance_duplicates,
    )


def select_id_columns(sheet: Sheet, schema: Schema, patient_column: str | None) -> dict[str, Any]:
    """The columns that a table of predictions repeats, by their headers."""
    known_names, inputs = {*schema.id_columns, patient_column}, set(schema.columns)
    return {
        sheet.headers.get(name) or name: cells
        for name, cells in sheet.arrays.items()
        if name not in inputs
        and (
            name in known_names
            or ID_COLUMN.fullmatch(name)
            or (INDEX_COLUMN.fullmatch(name) and not name.startswith("unnamed"))
        )
    }


def hash_rows(features: pd.DataFrame, labels: NDArray[Any]) -> NDArray[np.uint64]:
    """The first 64 bits of the SHA-256 of each row's float64 values and label."""
    digests = bytearray()
    batch_size = CELLS_PER_HASH_BATCH // features.shape[1]
    for start in range(0, len(features), batch_size):
        batch = slice(start, start + batch_size)
        # Adding 0.0 turns -0.0 into 0.0.
        values = features.iloc[batch].to_numpy(float, na_value=np.inf) + 0.0
        for row in np.ascontiguousarray(np.column_stack([values, labels[batch]])):
            digests += hashlib.sha256(row).digest()[:8]
    return np.frombuffer(digests, ">u8").astype(np.uint64)


def _resolve_choices(sheet: Sheet, options: TableOptions) -> ColumnChoices:
    dropped, kept, categorical = (
        [sheet.resolve_column(name, f"«{flag}»") for name in getattr(options, flag)]
        for flag in ("drop", "keep", "categorical")
    )
    for flag, names in [("«keep»", kept), ("«categorical»", categorical)]:
        if conflicts := set(dropped) & set(names):
            raise InputError(f"«drop» and {flag} both name {', '.join(sorted(conflicts))}.")
    return ColumnChoices(options.group, dropped, kept, categorical, options.codes)


def _check_width(inputs: list[Input], row_count: int) -> None:
    if not inputs:
        raise InputError("No column is left to predict from.")
    width = sum(entry.encoded_width for entry in inputs)
    if row_count * width > MAX_ENCODED_CELLS:
        raise InputError(
            f"{row_count:,} rows of {width:,} encoded columns are over the limit of "
            f"{MAX_ENCODED_CELLS:,} values. Use fewer rows, or «drop» some columns."
        )


def _build_schema(
    columns: InferredColumns, encoding: TargetEncoding, missing_values: dict[str, list[str]]
) -> Schema:
    frequencies = (
        pd.Series(values).value_counts(normalize=True, sort=False, dropna=False)
        for values in columns.values.values()
    )
    # The birthday bound: whether two of the rows would be equal by chance.
    match_probability = np.prod([np.square(fractions).sum() for fractions in frequencies])
    reasons = columns.exclusions
    return Schema(
        inputs=columns.inputs,
        target=encoding,
        has_chance_duplicates=bool(match_probability * len(columns.patients) ** 2 > 1),
        missing_values=missing_values,
        patient_column=columns.patients.name,
        is_patient_stem=columns.is_patient_stem,
        id_columns=[
            name for name in reasons if reasons[name] in (ID_REASON, PATIENT_REASON, GROUP_REASON)
        ],
    )


def _assign_roles(
    names: list[str], columns: InferredColumns, target: TargetEncoding, split_column: str | None
) -> dict[str, str]:
    roles = {
        entry.column: "categorical" if entry.is_categorical else "numeric"
        for entry in reversed(columns.inputs)
    }
    roles = {split_column or "": "split"} | roles | {columns.patients.name: "group"}
    roles |= {target.time_column or "": "time", target.column: "target"}
    return {name: roles.get(name, "excluded") for name in names}


def _compute_fingerprint(
    schema: Schema, row_hashes: NDArray[np.uint64], groups: Integers, splits: pd.Series, sites: Any
) -> str:
    digest = hashlib.sha256(schema.get_fingerprint_text().encode())
    for index, row_hash in enumerate(row_hashes):
        digest.update(b"%s'%016x'" % (b", " if index else b"[", row_hash))
    digest.update(b"]" + groups.tobytes())
    if (splits != TRAIN).any():
        digest.update(np.array([splits == TEST, splits == VALIDATION]).tobytes())
    if sites is not None:
        digest.update(hash_levels(sites).encode())
    return digest.hexdigest()[:16]
