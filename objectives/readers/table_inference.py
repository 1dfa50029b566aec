"""Inferring the inputs and the patients of a table. It deletes no row and removes no value."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.readers.column_types import (
    ID_REASON,
    RARE_REASON,
    get_exclusion_reason,
    infer_inputs,
)
from evohpo.objectives.readers.columns import (
    Column,
    NumberReader,
    encode_categories,
    get_median_magnitude,
)
from evohpo.objectives.readers.missing_values import find_suspected_codes
from evohpo.objectives.readers.numbers import MAX_GRADE_COUNT
from evohpo.objectives.readers.patients import (
    PATIENT_COLUMN,
    build_group_error,
    detect_patient_column,
    find_named_patient_column,
    has_repeats,
    is_identifier,
    strip_id_suffix,
)
from evohpo.objectives.readers.questions import Questions
from evohpo.objectives.readers.schema import Input, read_input
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_values

MIN_ALIAS_PATIENTS = 30
PATIENT_REASON, GROUP_REASON, DROPPED_REASON = "the patient", "the group", "dropped"


@dataclass(frozen=True)
class ColumnChoices:
    """The user's column options, by normalized column name."""

    group: str | None
    dropped: Collection[str]
    kept: Collection[str]
    categorical: Collection[str]
    # Numeric columns whose values only name categories, and reach the model as they are.
    codes: Collection[str]


@dataclass
class InferredColumns:
    # Each row's patient id, under the name of its column. All NaN and unnamed if there is none.
    patients: pd.Series
    # Why each other column is excluded.
    exclusions: dict[str, str]
    inputs: list[Input] = field(default_factory=list)
    # By the input's name.
    values: dict[str, Any] = field(default_factory=dict)
    # Whether the patient column has ids of samples, whose stems are the patients.
    is_patient_stem: bool = False

    def exclude_column(self, column: str, reason: str) -> None:
        self.exclusions[column] = reason
        self.inputs = [entry for entry in self.inputs if entry.column != column]
        self.values = {entry.name: self.values[entry.name] for entry in self.inputs}


def infer_columns(
    sheet: Sheet, names: list[str], labels: Any, choices: ColumnChoices, questions: Questions
) -> InferredColumns:
    """`names` are the sheet's columns other than the target and the split."""
    result = InferredColumns(
        pd.Series(np.nan, sheet.lines, dtype="str"), dict.fromkeys(choices.dropped, DROPPED_REASON)
    )
    unavailable = {*sheet.columns} - {*names} | {
        *choices.dropped,
        *choices.kept,
        *choices.categorical,
    }
    with questions.collect():
        if name := find_named_patient_column(sheet, choices.group, unavailable):
            result.patients = normalize_values(sheet.get_column(name))
            # `group` may as well name a hospital or a family.
            is_patient = not choices.group or PATIENT_COLUMN.fullmatch(name)
            result.exclusions[name] = PATIENT_REASON if is_patient else GROUP_REASON
    reader = NumberReader(sheet)
    # The columns that the patient test compares, with rare categories not pooled.
    compared: dict[str, Column] = {}
    for name in [name for name in names if name not in result.exclusions]:
        with questions.collect():
            if column := _add_column(result, sheet, name, reader, choices):
                compared[name] = column
    if not choices.group and not has_repeats(result.patients) and compared:
        with questions.collect():
            _find_patients(result, sheet, compared, Column(labels), choices)
    for name, column in compared.items() if has_repeats(result.patients) else []:
        is_requested = name in choices.kept or name in choices.categorical
        if (
            name not in result.exclusions
            and not is_requested
            and _is_alias(column, result.patients)
        ):
            result.exclude_column(name, ID_REASON)
    return result


def _add_column(
    result: InferredColumns, sheet: Sheet, name: str, reader: NumberReader, choices: ColumnChoices
) -> Column | None:
    """Return None if the column is excluded."""
    cells, declared = sheet.get_column(name), sheet.get_type(name)
    is_requested = name in choices.kept or name in choices.categorical
    reason = "empty" if cells.isna().all() else "binary data" if declared.kind == "opaque" else None
    if reason or (not is_requested and (reason := get_exclusion_reason(cells))):
        result.exclusions[name] = reason
        return None
    inputs = infer_inputs(
        cells, name in choices.categorical or declared.kind == "category", name in choices.kept
    )
    if len(inputs) == 1 and inputs[0].pooled_fraction == 1 and not is_requested:
        result.exclusions[name] = RARE_REASON
        return None
    columns = [read_input(entry, cells, reader, sheet.missing_values) for entry in inputs]
    for entry, values in zip(inputs, columns, strict=True):
        if not entry.is_categorical:
            entry = _describe_numbers(entry, values, sheet, name in choices.codes)
        result.inputs.append(entry)
        result.values[entry.name] = values
    return encode_categories(cells) if inputs[0].kind == "category" else Column(columns[0])


def _describe_numbers(entry: Input, values: Any, sheet: Sheet, is_code: bool) -> Input:
    distinct = np.sort(pd.unique(values[~np.isnan(values)])).astype(float)
    entry = replace(entry, median=get_median_magnitude(values))
    if is_code and len(distinct) <= MAX_GRADE_COUNT:
        return replace(entry, kind="code", levels=distinct.tolist())
    if entry.kind == "code_value":
        return entry
    codes = set(sheet.get_type(entry.column).codes)
    if sheet.missing_values.get(entry.column) != []:  # As after `missing_value` COLUMN=none.
        codes.update(find_suspected_codes(values))
    others = distinct[~np.isin(distinct, list(codes))]
    has_levels = 2 < len(others) <= MAX_GRADE_COUNT and not np.any(others % 1)
    return replace(entry, suspected_codes=sorted(codes), levels=others.tolist() * has_levels)


def _find_patients(
    result: InferredColumns,
    sheet: Sheet,
    compared: Mapping[str, Column],
    labels: Column,
    choices: ColumnChoices,
) -> None:
    identifiers, stem_columns = {}, set()
    for name, reason in result.exclusions.items():
        if reason in (ID_REASON, RARE_REASON, PATIENT_REASON):
            cells = sheet.get_column(name)
            if not has_repeats(cells):
                cells = strip_id_suffix(cells)
                stem_columns.add(name)
            if has_repeats(cells):
                identifiers[name] = encode_categories(cells)
    columns = {**compared, **identifiers, "": labels}
    candidates = [name for name in [*compared, *identifiers] if name not in choices.kept]
    # A full column of distinct patient ids leaves open only whether they are ids of samples.
    is_resolved = (
        PATIENT_COLUMN.fullmatch(result.patients.name or "") and not result.patients.hasnans
    )
    if is_resolved:
        candidates = [name for name in identifiers if name == result.patients.name]
    if found := detect_patient_column(columns, candidates, unused=identifiers):
        cells, result.is_patient_stem = sheet.get_column(found), found in stem_columns
        result.patients = normalize_values(
            strip_id_suffix(cells) if found in stem_columns else cells
        )
        result.exclude_column(found, PATIENT_REASON)
    elif not is_resolved:
        _check_dropped_columns(sheet, columns, choices.dropped)


def _check_dropped_columns(
    sheet: Sheet, columns: dict[str, Column], names: Collection[str]
) -> None:
    """A dropped column never becomes the patient. If it seems to be one, the user must confirm."""
    for name in names:
        cells = sheet.get_column(name)
        if has_repeats(cells) and (
            PATIENT_COLUMN.fullmatch(name)
            or detect_patient_column(columns | {name: _encode_candidate(cells)}, [name])
        ):
            raise build_group_error([name])


def _encode_candidate(cells: pd.Series) -> Column:
    """Numbers keep their order, by which the patient test distinguishes measurements from ids."""
    try:
        return Column(cells.astype(float).to_numpy())
    except ValueError:
        return encode_categories(cells)


def _is_alias(column: Column, patients: pd.Series) -> bool:
    """Whether the column, such as a name, is a second id of the patients."""
    values, patient_count = pd.Series(column.values), patients.nunique()
    if patient_count < MIN_ALIAS_PATIENTS or values.nunique() < 0.95 * patient_count:
        return False
    return is_identifier(column) and values.groupby(patients.to_numpy()).nunique().max() <= 1
