"""The interfaces that a model family implements: an objective and its saved model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import optuna

from evohpo.objectives.base import (
    MODEL_FORMAT,
    Dataset,
    EpochCallback,
    Integers,
    Params,
    Samples,
    Space,
)
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.assessment import Predictions
from evohpo.objectives.evaluation.task import Predicted, Task
from evohpo.objectives.evaluation.validation import ValidationPlan
from evohpo.objectives.spaces import suggest_value

# A re-evaluation has other initial weights and batches, on the same splits.
SEED_STRIDE = 1009


class Objective(ABC):
    """An Optuna objective that can also fit, save and test its final model."""

    # Distributions whose versions are stored with a study.
    packages: ClassVar[tuple[str, ...]]
    # Increment it when the default protocol changes what a score means.
    recipe_version: ClassVar[int]
    # How many trials after the recommended one the final model can use.
    ensemble_candidate_count = 0
    default_pruner = "none"
    pruning_epochs: Container[int] = ()
    networks_per_trial = 1
    plan = ValidationPlan()
    metric: str
    direction: Literal["minimize", "maximize"]
    space: Space
    dataset: Dataset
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
            value = self.train_and_score(params, report_epoch, seed)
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
    def task(self) -> Task:
        return create_task(self.dataset.summary.task, self.dataset.summary.classes)

    @property
    @abstractmethod
    def device(self) -> str:
        """The name of the training device. Reading it imports the framework."""

    @property
    @abstractmethod
    def split_indices(self) -> dict[str, Integers]:
        """The sample indices of each split, by split name."""

    @abstractmethod
    def train_and_score(self, params: Params, on_epoch_end: EpochCallback, seed: int) -> float:
        """Train with `params` and return the validation score, or NaN if training diverged."""

    @abstractmethod
    def fit_final(
        self, params: Params, folder: Path, ensemble_candidates: Sequence[Params] = ()
    ) -> Path:
        """Train with `params`, and save the model with its preprocessing in `folder`."""

    @abstractmethod
    def test(self, model: Path) -> Predictions:
        """Predict the test split with the saved `model` and with the baselines."""

    def select_outer_fold(self, name: str) -> Self:
        """This objective on the rows of one of the `plan`'s outer folds."""
        raise NotImplementedError

    def pool_outer_folds(self, model: Path, folds: Sequence[Predictions]) -> Predictions:
        """In place of `test`, where the `plan` has outer folds."""
        raise NotImplementedError


@dataclass(frozen=True)
class PredictionResult:
    """A saved model's outputs for the `samples`."""

    task: Task
    samples: Samples
    predicted: Predicted
    # Each class label as written in the input.
    class_labels: list[str]
    notes: list[str] = field(default_factory=list)
    # The model file's format version.
    model_format: int = MODEL_FORMAT
    # Only a model of format 2 has these: by split, the hashes of the study's samples.
    sample_keys: dict[str, list[str]] = field(default_factory=dict)
    # By name, other models' outputs for the same samples.
    baselines: dict[str, Predicted] = field(default_factory=dict)

    def build_columns(self, indices: Integers) -> dict[str, list[Any]]:
        """`predicted` has one row for each of the `indices` into the samples."""
        samples = self.samples
        columns = {"sample": [samples.names[index] for index in indices]}
        columns |= self.task.build_columns(samples, indices, self.predicted, self.class_labels)
        is_labelled = samples.is_labelled[indices].tolist()
        for key in self.task.label_columns:
            labels = zip(columns[key], is_labelled, strict=True)
            columns[key] = [label if is_known else "" for label, is_known in labels]
        for name, baseline in self.baselines.items():
            others = self.task.build_columns(samples, indices, baseline, self.class_labels)
            columns |= {
                f"{name}: {key}": cells
                for key, cells in others.items()
                if key not in self.task.label_columns
            }
        for name, cells in samples.id_columns.items():
            columns[f"input {name}" if name in columns else name] = [cells[i] for i in indices]
        return columns


@dataclass(frozen=True)
class SavedModel(ABC):
    """A model's file. Each method raises InputError if it is corrupt."""

    path: Path

    @abstractmethod
    def predict(
        self,
        data: Any,
        target: str | None = None,
        group: str | None = None,
        device: str = "auto",
        private_record: dict[str, Any] | None = None,
        subgroup: Sequence[str] = (),
    ) -> PredictionResult:
        """Apply the model to `data`, and read its labels if it has any."""

    @abstractmethod
    def export_native(self) -> bytes:
        """The model in its own format, without the sample records of format 2."""

    @abstractmethod
    def export_onnx(self) -> bytes:
        """The model with its scaling, encoding and calibration."""
