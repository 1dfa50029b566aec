"""The column that a table's model predicts, and its encoding as class indices or numbers."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from evohpo.objectives.base import name_task
from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.columns import NumberReader
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_values

MAX_LISTED_VALUES = 12
# In new data with several classes, up to this fraction may be of classes that training lacked.
MAX_NEW_CLASS_FRACTION = 0.2


@dataclass(frozen=True)
class TargetEncoding:
    column: str
    # Each class's normalized values. Of two classes, the second is the event. Regression has none.
    class_values: list[list[str]]
    # Each normalized value as first written in the table.
    spellings: dict[str, str] = field(default_factory=dict)
    # Set where a cell lists labels, as Effusion|Mass does. Any of the event's labels makes it one.
    label_separator: str | None = None
    # Where the classes are the status at the end of follow-up: its time, and `Task.times`.
    time_column: str | None = None
    times: list[float] = field(default_factory=list)

    @property
    def task(self) -> str:
        return "survival" if self.time_column else name_task(len(self.class_values))

    @property
    def classes(self) -> list[str]:
        return [f"{self.column}={'|'.join(values)}" for values in self.class_values]

    @property
    def class_labels(self) -> list[str]:
        return ["|".join(self.spellings.get(v, v) for v in values) for values in self.class_values]

    def describe(self) -> str:
        if self.task == "regression":
            return f"Predicting the number {self.column} (regression)."
        if self.time_column:
            return (
                f"Predicting the time {self.time_column} until {self.classes[1]}, censored at "
                f"{self.classes[0]} (survival)."
            )
        if self.label_separator:
            labels = " or ".join(self.class_values[1])
            return f"Predicting whether {self.column} lists {labels} (binary)."
        if self.task == "binary":
            return f"Predicting {self.classes[1]} against {self.classes[0]} (binary)."
        return f"Predicting which of {len(self.classes)} classes {self.column} is (multiclass)."

    def encode_labels(self, sheet: Sheet, column: str) -> pd.Series:
        """Return each row's class index or number, or NaN where the cell is empty."""
        if self.task == "regression":
            numbers = NumberReader(sheet).read_numbers(sheet.get_column(column))
            return pd.Series(numbers, sheet.lines, float, column)
        labels = {value: n for n, values in enumerate(self.class_values) for value in values}
        values = normalize_values(sheet.get_column(column, is_dash_value="-" in labels))
        if separator := self.label_separator:
            events = set(self.class_values[1])
            labels = {
                value: int(not events.isdisjoint(split_labels(value, separator)))
                for value in values.dropna().unique()
            }
        is_unknown = values.notna() & ~values.isin(list(labels))
        if is_unknown.mean() > (MAX_NEW_CLASS_FRACTION if self.task == "multiclass" else 0):
            line = is_unknown.idxmax()
            raise InputError(
                f"Line {line}, column {column!r}: {values[line]!r} is neither "
                f"{' nor '.join(self.classes[:MAX_LISTED_VALUES])}."
            )
        return values.map(labels).astype(np.float64)

    def read_times(self, sheet: Sheet) -> pd.Series:
        assert self.time_column
        cells = sheet.get_column(self.time_column)
        times = pd.Series(NumberReader(sheet).read_numbers(cells), sheet.lines, float)
        if (is_negative := times < 0).any():
            line = is_negative.idxmax()
            raise InputError(
                f"Line {line}, column {self.time_column!r}: the time {cells[line]} is negative. "
                "Correct it, or give "
                f"{format_argument('missing_value', f'{self.time_column}={cells[line]}')}."
            )
        return times

    def convert_labels(self, labels: pd.Series) -> NDArray[Any]:
        """The result of `encode_labels` as an array, in which an unknown class is -1."""
        if self.task == "regression":
            return np.asarray(labels, float)
        return np.asarray(labels.fillna(-1), np.intp)


def split_labels(value: str, separator: str) -> set[str]:
    """A cell may also be a Python list, as pandas writes one."""
    return {label.strip(" []'\"") for label in value.split(separator)} - {""}


def list_values(values: Collection[str]) -> str:
    return ", ".join(sorted(values)[:MAX_LISTED_VALUES])
