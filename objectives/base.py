"""The types that datasets, tasks and model families share."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import (
    BaseDistribution,
)

Integers = NDArray[np.intp]
Probabilities = NDArray[np.float64]
Params = Mapping[str, Any]
# Metrics by name, with their intervals, as JSON.
Scores = dict[str, Any]
Space = dict[str, BaseDistribution]
# Called after each epoch with its number and its score, which is infinite if none was computed.
EpochCallback = Callable[[int, float], None]


MODEL_FORMAT = 3
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class DataSummary:
    source: str
    rows: int
    fingerprint: str
    # The name of a Task.
    task: str
    classes: list[str]
    # The independent units: patients, or else distinct samples.
    group_count: int
    notes: list[str] = field(default_factory=list)
    # A table's input columns, and the column that is predicted.
    columns: list[str] = field(default_factory=list)
    target: str | None = None
    # By class, its number of samples.
    class_counts: dict[str, int] = field(default_factory=dict)
    # By column: numeric, categorical, target, time, group, split or excluded.
    roles: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"positive_class": self.positive_class}

    @property
    def positive_class(self) -> str | None:
        return self.classes[1] if self.task == "binary" else None


@dataclass(frozen=True)
class Samples:
    names: list[str]
    # A hash of each sample's contents and label, by which `predict` identifies it.
    keys: list[str]
    # Class indices, numbers, or rows of a time and a status, which are valid if `is_labelled`.
    labels: NDArray[Any]
    is_labelled: NDArray[np.bool_]
    groups: Integers
    # A hash of each sample's patient id, or an empty string.
    patient_keys: list[str]
    # Whether samples of different patients can have equal keys.
    has_chance_duplicates: bool = False
    # The study's patient column, if new data lacks it.
    absent_patient_column: str | None = None
    # The input's own text: each sample's label, and its id and patient columns.
    label_texts: list[str] | None = None
    id_columns: dict[str, list[str]] = field(default_factory=dict)
    # By column, an array of each sample's subgroup.
    subgroups: dict[str, Any] = field(default_factory=dict)


class Dataset(Protocol):
    """Samples, as a reader has loaded them."""

    @property
    def summary(self) -> DataSummary: ...

    @property
    def samples(self) -> Samples: ...

    @property
    def class_labels(self) -> list[str]:
        """Each class label as written in the input."""

    @property
    def private_record(self) -> dict[str, Any]:
        """JSON that `predict` can use, but that no model file may hold. The study stores it."""


def name_task(class_count: int) -> str:
    """Derive the task name from the classes. All readers and migrations use this function."""
    return {0: "regression", 2: "binary"}.get(class_count, "multiclass")
