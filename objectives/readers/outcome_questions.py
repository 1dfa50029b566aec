"""The questions about columns that may be known only after the outcome."""

from collections.abc import Collection
from typing import Any

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.errors import format_argument
from evohpo.objectives.readers.follow_up import (
    POSSIBLE_STATUS_NAME,
    STATUS_NAME,
    find_censoring_column,
    find_follow_up_columns,
)
from evohpo.objectives.readers.groups import subsample_indices
from evohpo.objectives.readers.leakage import find_leaks
from evohpo.objectives.readers.missing_values import format_numbers
from evohpo.objectives.readers.numbers import MAX_GRADE_COUNT
from evohpo.objectives.readers.questions import Questions
from evohpo.objectives.readers.schema import Input
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.table_inference import InferredColumns
from evohpo.objectives.readers.target import TargetEncoding
from evohpo.objectives.readers.text import normalize_values

MAX_SAMPLED_ROWS = 10_000
# With more distinct integers, a column is a measurement, not a set of codes.
MAX_CODE_COUNT = 50


def ask_about_outcome(
    sheet: Sheet,
    columns: InferredColumns,
    target: TargetEncoding,
    labels: Any,
    groups: Integers,
    rows: Integers,
    kept: Collection[str],
    questions: Questions,
) -> None:
    """Only `rows` are examined, and no column of `kept` is asked about."""
    strata = labels if target.classes else np.zeros(len(labels), np.intp)
    # A patient's repeated rows would make any constant of that patient look predictive.
    keys = (strata.max() + 1) * groups[rows] + strata[rows]
    if len(first_rows := rows[np.unique(keys, return_index=True)[1]]) >= min(len(rows), 50):
        rows = first_rows
    rows = subsample_indices(MAX_SAMPLED_ROWS, rows, strata, seed=0)
    inputs = {entry.name: entry for entry in columns.inputs}
    values = {name: columns.values[name][rows] for name in inputs}
    levels = {n: names for n, entry in inputs.items() if (names := _name_levels(entry, values[n]))}
    findings = list(find_leaks(values, levels, labels[rows], target.classes)) if len(rows) else []
    follow_ups: dict[str, str] = {}
    if target.classes and len(rows):
        numbers = {name: values[name] for name, entry in inputs.items() if entry.kind == "number"}
        if target.time_column:  # A second outcome is recognised by its time beside this one.
            numbers[target.time_column] = target.read_times(sheet).to_numpy()[rows]
        follow_ups = dict(find_follow_up_columns(numbers, labels[rows], target.column))
        follow_ups.pop(target.time_column or "", None)
        findings += follow_ups.items()
    elif target.column not in kept:
        _ask_about_censoring(sheet, target.column, questions)
    for column, evidence in {inputs[name].column: text for name, text in findings}.items():
        if column not in kept:
            may_be_time = not target.time_column and "follow-up" in follow_ups.get(column, "")
            survival = f"{format_argument('time', column)} to predict the time to the event, "
            questions.add(
                f"{evidence}. Give {survival * may_be_time}{format_argument('drop', column)} if it "
                f"is known only after the outcome, or {format_argument('keep', column)} if it is "
                "known at prediction time."
            )


def _name_levels(entry: Input, values: Any) -> dict[float, str]:
    if entry.categories:
        return dict(enumerate(entry.categories))
    distinct = np.unique(values[~np.isnan(values)]).astype(float).tolist()
    if len(distinct) > (MAX_GRADE_COUNT if np.any(np.mod(distinct, 1)) else MAX_CODE_COUNT):
        return {}
    return dict(zip(distinct, format_numbers(distinct), strict=True))


def _ask_about_censoring(sheet: Sheet, target: str, questions: Questions) -> None:
    value_counts = {
        name: normalize_values(sheet.get_column(name)).nunique()
        for name in sheet.columns
        if STATUS_NAME.search(name) or POSSIBLE_STATUS_NAME.search(name)
    }
    if status := find_censoring_column(target, value_counts):
        questions.add(
            f"The target {target!r} seems to be a time that {status!r} marks as censored for some "
            "rows. A regression would learn when follow-up ended, not when the event happens. "
            f"Give {format_argument('target', status)} {format_argument('time', target)} to "
            f"predict the time to the event, "
            f"or {format_argument('keep', target)} if every time is complete."
        )
