"""The base class and result types of the built-in objectives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import optuna
from numpy.typing import NDArray
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evohpo.objectives.errors import InputError

Integers = NDArray[np.intp]
Probabilities = NDArray[np.float64]
Params = Mapping[str, Any]
Space = dict[str, BaseDistribution]
# Called after each epoch with its number and its score, which is infinite if none was computed.
EpochCallback = Callable[[int, float], None]


MODEL_FORMAT = 3
DEFAULT_THRESHOLD = 0.5
# A re-evaluation has other initial weights and batches, on the same splits.
SEED_STRIDE = 1009


@dataclass(frozen=True)
class DataSummary:
    source: str
    rows: int
    fingerprint: str
    classes: list[str]
    # The independent units: patients, or else distinct samples.
    group_count: int
    notes: list[str] = field(default_factory=list)
    # A table's input columns, and the column that is predicted.
    columns: list[str] = field(default_factory=list)
    target: str | None = None
    # By class, its number of samples.
    class_counts: dict[str, int] = field(default_factory=dict)
    # By column: numeric, categorical, target, group, split or excluded.
    roles: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"positive_class": self.positive_class, "task": self.task}

    @property
    def task(self) -> str:
        return {0: "regression", 2: "binary"}.get(len(self.classes), "multiclass")

    @property
    def positive_class(self) -> str | None:
        return self.classes[1] if len(self.classes) == 2 else None


@dataclass(frozen=True)
class Samples:
    names: list[str]
    # A hash of each sample's contents and label, by which `predict` identifies it.
    keys: list[str]
    # Class indices, with -1 where unknown. For regression, floats with NaN.
    labels: NDArray[Any]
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

    @property
    def is_labelled(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.labels) if self.labels.dtype.kind == "f" else self.labels >= 0


@dataclass(frozen=True)
class Baseline:
    # As the model's in Predictions.
    outputs: Probabilities
    threshold: float = DEFAULT_THRESHOLD


@dataclass(frozen=True)
class Predictions:
    """For the held-out `rows`: class probabilities, or one column of predicted values."""

    rows: Integers
    model: Probabilities
    threshold: float
    # The verdict is against the strongest of these.
    baselines: dict[str, Baseline]
    # The classes' prevalences, or the mean, for every row.
    constant: Probabilities
    other_baselines: dict[str, Baseline] = field(default_factory=dict)
    # False where the protocol has no test split, and these samples also selected the model.
    is_test_split: bool = True
    # Of the recommended configuration alone, and of the same recipe without a search.
    tuned_and_untuned: tuple[Probabilities, Probabilities] | None = None
    border_baseline: Probabilities | None = None
    # JSON for the report.
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PredictionResult:
    """A saved model's class probabilities for new samples."""

    samples: Samples
    classes: list[str]
    probabilities: Probabilities
    notes: list[str]
    threshold: float
    # Each class as the user spelled it.
    class_labels: list[str]
    # The model file's format version.
    model_format: int = MODEL_FORMAT
    # Only a model of format 2 has these: by split, the hashes of the study's samples.
    sample_keys: dict[str, list[str]] = field(default_factory=dict)


class Objective(ABC):
    """An Optuna objective that can also fit, save and test its final model."""

    # Distributions whose versions are stored with a study.
    packages: ClassVar[tuple[str, ...]]
    model_suffix: ClassVar[str]
    # Raise it when the default protocol changes what a score means.
    recipe_version: ClassVar[int]
    # How many trials after the recommended one the final model can use.
    runner_up_count = 0
    default_pruner = "none"
    pruning_epochs: Container[int] = ()
    networks_per_trial = 1
    metric: str
    direction: Literal["minimize", "maximize"]
    space: Space
    data: DataSummary
    default_trials: int
    # The settings that affect scores, other than the data and the space.
    settings: dict[str, Any]
    # The settings that affect only the final model and its test.
    final_settings: dict[str, Any]
    # Constructor arguments that the protocol prescribes, by the sampler's command-line name.
    sampler_settings: dict[str, dict[str, Any]]

    def __init__(self, protocol: str, split_seed: int, epochs: int | None) -> None:
        if protocol not in ("default", "paper"):
            raise InputError(f"protocol must be 'default' or 'paper', not {protocol!r}.")
        if epochs is not None and epochs < 1:
            raise InputError(f"epochs must be at least 1, not {epochs}.")
        self.settings = {"protocol": protocol, "split_seed": split_seed}
        self.paper = protocol == "paper"
        if not self.paper:
            self.settings["recipe"] = self.recipe_version
        self.split_seed = split_seed

    def __call__(self, trial: optuna.Trial) -> float:
        params = {
            name: suggest_value(trial, name, distribution)
            for name, distribution in self.space.items()
        }
        return self.evaluate_trial(params, trial)

    def evaluate_trial(self, params: Params, trial: optuna.Trial) -> float:
        completed_epochs = 0

        def report_epoch(epoch: int, value: float) -> None:
            nonlocal completed_epochs
            completed_epochs = epoch
            # Optuna cannot prune a study with several objectives.
            if len(trial.study.directions) == 1 and math.isfinite(value):
                trial.report(value, epoch)
                if epoch in self.pruning_epochs and trial.should_prune():
                    raise optuna.TrialPruned

        try:
            seed = self.split_seed + SEED_STRIDE * trial.user_attrs.get("reevaluation", 0)
            value = self.validate(params, report_epoch, seed)
        finally:
            trial.set_user_attr("epochs", completed_epochs)
            if self.networks_per_trial > 1:
                trial.set_user_attr(
                    "epochs_over_all_folds", completed_epochs * self.networks_per_trial
                )
        if math.isnan(value):
            trial.set_user_attr("error", f"Training diverged in epoch {completed_epochs}.")
        return value

    def configure_process(self) -> None:  # noqa: B027
        """Set the framework's global options. Call it only in a dedicated process."""

    @property
    def allowed_space(self) -> Space:
        """The parameters and choices that a space file may name."""
        return self.space

    @property
    def class_labels(self) -> list[str]:
        """Each class as the user spelled it."""
        return self.data.classes

    @property
    def private_record(self) -> dict[str, Any]:
        """JSON that `predict` can use, but that no model file may hold. The study stores it."""
        return {}

    @property
    def fingerprint(self) -> str:
        return self.data.fingerprint

    @property
    @abstractmethod
    def device(self) -> str:
        """The name of the training device. Reading it imports the framework."""

    @property
    @abstractmethod
    def samples(self) -> Samples: ...

    @property
    @abstractmethod
    def split_indices(self) -> dict[str, Integers]:
        """The sample indices of each split, by split name."""

    @abstractmethod
    def validate(self, params: Params, on_epoch_end: EpochCallback, seed: int) -> float:
        """Train with `params` and return the validation score, or NaN if training diverged."""

    @abstractmethod
    def fit_final(self, params: Params, folder: Path, runners_up: Sequence[Params] = ()) -> Path:
        """Train with `params`, and save the model with its preprocessing in `folder`."""

    @abstractmethod
    def test(self, model: Path) -> Predictions:
        """Predict the test split with the saved `model` and with the baselines."""

    @classmethod
    @abstractmethod
    def predict(
        cls,
        model: Path,
        data: Any,
        target: str | None,
        group: str | None,
        device: str = "auto",
        private_record: dict[str, Any] | None = None,
    ) -> PredictionResult:
        """Apply the saved `model` to `data`, and read its labels if it has any."""

    @staticmethod
    @abstractmethod
    def export_native(model: Path) -> bytes:
        """The saved `model` in its own format, less what format 2 recorded of the samples."""

    @staticmethod
    @abstractmethod
    def export_onnx(model: Path) -> bytes:
        """The saved `model`, with its scaling, encoding and calibration."""


def suggest_value(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(
            name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
        )
    if isinstance(distribution, FloatDistribution):
        return trial.suggest_float(
            name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
        )
    assert isinstance(distribution, CategoricalDistribution)
    return trial.suggest_categorical(name, distribution.choices)
