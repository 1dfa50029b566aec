"""Inferring the target column, the task and the event."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.classes import order_classes
from evohpo.objectives.readers.column_types import infer_inputs
from evohpo.objectives.readers.columns import NumberReader
from evohpo.objectives.readers.missing_values import find_suspected_codes, format_numbers
from evohpo.objectives.readers.questions import Questions
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.target import TargetEncoding, list_values, split_labels
from evohpo.objectives.readers.text import normalize_values

TARGET_NAMES = {"target", "label", "outcome"}
# These could as well be features, so they count only in the last column.
LAST_COLUMN_NAMES = {"condition", "class", "diagnosis", "disease", "output", "y"}
LAST_COLUMN_NAMES |= {"heartdisease", "heart_disease"}
TASKS = ("binary", "multiclass", "regression", "survival")
MAX_CLASSES, MIN_INFERRED_CLASS_SIZE = 100, 8
# With no more distinct numbers than these, they may name classes.
MAX_INTEGER_GRADES, MAX_FRACTIONAL_GRADES = 30, 10
LIST_SEPARATORS = ("|", ";", ",", " and ", "+", "/", "&")
YES_NO_SPELLINGS = {"yes", "y", "true", "t", "1", "no", "n", "false", "f", "0"}


def find_target_column(sheet: Sheet, dropped: Collection[str]) -> str:
    columns = [name for name in sheet.columns if name not in dropped]
    named = [name for name in columns if name in TARGET_NAMES]
    named += [name for name in columns[-1:] if name in LAST_COLUMN_NAMES]
    if len(named) == 1:
        return named[0]
    candidates = named or [
        name for name in columns if normalize_values(sheet.get_column(name)).nunique() == 2
    ]
    listed = ", ".join(candidates or columns)
    raise InputError(f"Which column should be predicted? Give «target» one of: {listed}.")


def check_task_options(positive: str | None, task: str | None) -> None:
    if task not in (None, *TASKS):
        raise InputError(f"«task» is {task!r}, but must be one of: {', '.join(TASKS)}.")
    if positive is not None and task not in (None, "binary", "survival"):
        raise InputError(f"«positive» needs a binary task, not {task}.")


def infer_target_encoding(
    sheet: Sheet, column: str, positive: str | None, task: str | None, questions: Questions
) -> TargetEncoding:
    """After a question, the encoding is provisional, and serves only to find further questions."""
    cells = sheet.get_column(column).dropna().drop_duplicates()
    spellings = dict(zip(normalize_values(cells)[::-1].tolist(), cells[::-1].tolist(), strict=True))
    values = set(spellings)
    if len(values) < 2:
        raise InputError(f"The target {column!r} needs two values, but has: {list_values(values)}")
    if task is None:
        is_binary = positive is not None or len(values) == 2
        task = "binary" if is_binary else _infer_task(sheet, column, values, questions)
    if task == "regression":
        check_suspected_codes(sheet, column, questions)
        return TargetEncoding(column, [])
    if task == "binary" or len(values) == 2:
        with questions.collect():
            return _build_binary_encoding(column, spellings, positive)
    if len(values) > MAX_CLASSES:
        raise InputError(
            f"The target {column!r} has {len(values):,} classes, over the limit of {MAX_CLASSES}."
        )
    ordered = sorted(values, key=lambda value: (len(value) * value.isdigit(), value))
    return TargetEncoding(column, [[value] for value in ordered], spellings)


def check_suspected_codes(sheet: Sheet, column: str, questions: Questions) -> None:
    """A target has no indicator, so the user must resolve a suspected code."""
    values = NumberReader(sheet).read_numbers(sheet.get_column(column))
    codes = [] if column in sheet.missing_values else find_suspected_codes(values)
    lower, upper = np.nanquantile(values, [0.25, 0.75])
    others = values[~np.isin(values, codes) & ~np.isnan(values)]
    for code in codes:
        if np.abs(others - code).min() > upper - lower or code < 0 <= others.min():
            (text,) = format_numbers([code])
            questions.add(
                f"The target {column!r} has {text}, far from its other values. Give "
                f"{format_argument('missing_value', f'{column}={text}')} if that means unknown, or "
                f"{format_argument('missing_value', f'{column}=none')}."
            )


def _infer_task(sheet: Sheet, column: str, values: set[str], questions: Questions) -> str:
    cells = sheet.get_column(column)
    if infer_inputs(cells, sheet.get_type(column).kind == "category")[0].is_categorical:
        counts = normalize_values(cells).value_counts()
        if values <= YES_NO_SPELLINGS:
            spellings = "|".join(sorted(values & {"yes", "y", "true", "t", "1"}))
            questions.add(
                f"The target {column!r} has {len(values)} spellings ({list_values(values)}). Give "
                f"{format_argument('positive', spellings)} if those are one class, "
                "or «task='multiclass'»."
            )
        # Beside two common values, a rare one is more often a typing error than a class.
        elif counts.iloc[2] < MIN_INFERRED_CLASS_SIZE:
            questions.add(
                f"The target {column!r} has {len(counts)} classes ({list_values(values)}), but "
                f"{counts.index[2]!r} has only {counts.iloc[2]} rows. Correct it, or give "
                "«positive=VALUE» or «task='multiclass'»."
            )
        return "multiclass"
    is_integer = np.all(np.nan_to_num(NumberReader(sheet).read_numbers(cells)) % 1 == 0)
    if len(values) > (MAX_INTEGER_GRADES if is_integer else MAX_FRACTIONAL_GRADES):
        return "regression"
    questions.add(
        f"The target {column!r} has {len(values)} classes or grades ({list_values(values)}). Give "
        "«task='multiclass'» if they are names, «task='regression'» if they are amounts, or "
        "«positive='VALUE|VALUE'» to predict some against the rest."
    )
    return "multiclass"


def _build_binary_encoding(
    column: str, spellings: dict[str, str], positive: str | None
) -> TargetEncoding:
    values = set(spellings)
    if positive is None and len(values) > 2:
        raise InputError(
            f"The target {column!r} has {len(values)} classes ({list_values(values)}). Give "
            "«positive=VALUE», or «positive='VALUE|VALUE'», to predict those against the rest."
        )
    if positive is None:
        return TargetEncoding(column, [[name] for name in order_classes(values, None)], spellings)
    whole, *parts = normalize_values(pd.Series([positive, *positive.split("|")]).str.strip())
    if separator := _find_list_separator(values, set(parts)):
        spellings = {
            label.casefold(): label
            for text in spellings.values()
            for label in split_labels(text, separator)
        }
        absence = f"no {' or '.join(sorted(parts))}"
        return TargetEncoding(
            column, [[absence], sorted(parts)], {p: spellings[p] for p in parts}, separator
        )
    events = {whole} if whole in values else set(parts)
    if not events < values:
        raise InputError(
            f"«positive» {positive!r} must be some, but not all, of the values of {column!r}: "
            f"{list_values(values)}."
        )
    return TargetEncoding(column, [sorted(values - events), sorted(events)], spellings)


def _find_list_separator(values: set[str], events: set[str]) -> str | None:
    """Return the separator under which the `events` are among the labels that cells list."""
    if not all(any(map(str.isalnum, event)) for event in events):
        return None  # The grade +/- is not a list of + and -.
    for separator in LIST_SEPARATORS:
        label_sets = [split_labels(value, separator) for value in values]
        is_listed = any(len(labels) > 1 and labels & events for labels in label_sets)
        has_negative = any(map(events.isdisjoint, label_sets))
        if is_listed and events <= set().union(*label_sets) and has_negative:
            return separator
    return None
