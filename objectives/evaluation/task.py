"""The interface of a kind of outcome. It imports no library that an extra installs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from evohpo.objectives.base import DEFAULT_THRESHOLD, Integers, Samples, Scores
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.thresholds import ThresholdRule


class Predicted(NamedTuple):
    """One model's predictions: a row for each sample."""

    outputs: Any
    threshold: float = DEFAULT_THRESHOLD
    # Where several models predicted the rows, each row's own threshold.
    row_thresholds: Any = None

    def select_rows(self, rows: Any) -> "Predicted":
        thresholds = None if self.row_thresholds is None else self.row_thresholds[rows]
        return Predicted(self.outputs[rows], self.threshold, thresholds)


@dataclass(frozen=True)
class Task(ABC):
    """Everything that differs between kinds of outcome.

    A network's `logits` are its last layer's values before the activation. `outputs` are what a
    model predicts: a probability for each class, or one column of values.
    """

    name: ClassVar[str]
    # The key of the loss among the metrics, and in a paired difference.
    loss_metric: ClassVar[str]
    loss_difference: ClassVar[str]
    main_metrics: ClassVar[tuple[str, ...]]
    subgroup_metrics: ClassVar[tuple[str, ...]]
    trial_loss_name: ClassVar[str] = "log-loss"
    # What a linear model's weight is reported as. A name with "ratio" is its exponential.
    effect_name: ClassVar[str]
    # The columns of `build_columns` that repeat the input.
    label_columns: ClassVar[tuple[str, ...]] = ("label",)
    # The names of the baseline that ignores the inputs, and of the linear one.
    constant_name: ClassVar[str]
    linear_name: ClassVar[str]
    # Keras's names.
    activation: ClassVar[str]
    # None where Keras has no such loss.
    keras_loss: ClassVar[str | None] = None
    keras_metric: ClassVar[str]

    classes: tuple[str, ...] = ()
    # For a time to an event: the horizon, and then the times of the predicted curve.
    times: tuple[float, ...] = ()

    @property
    def unit_count(self) -> int:
        return 1

    @property
    def linear_unit_count(self) -> int:
        """How many of the units depend on the inputs in a linear model."""
        return self.unit_count

    @property
    def basis(self) -> Any:
        """The matrix from the logits to log hazard ratios, or None if the outputs are no risks."""
        return None

    @property
    def accumulation(self) -> Any:
        """With a `basis`, the matrix from the hazard ratios to the cumulative hazards."""
        return None

    def mark_events(self, labels: Any) -> Any:
        """Mask the samples whose number limits what a test can show."""
        return np.ones(len(labels), bool)

    def fit_targets(self, training_labels: Any) -> Self:
        """Return the task with whatever `encode_targets` learns from the training labels."""
        return self

    @abstractmethod
    def select_strata(self, labels: Any, group_count: int) -> Integers:
        """Return the values by which the splits are stratified."""

    @abstractmethod
    def encode_targets(self, labels: Any) -> Any:
        """A float32 column for each of the network's units."""

    @abstractmethod
    def compute_training_loss(self, logits: Any, targets: Any) -> tuple[float, Any]:
        """The summed loss of encoded `targets`, and its gradient by the `logits`."""

    @abstractmethod
    def compute_trial_loss(self, logits: Any, labels: Any) -> float:
        """The score of a network, which `trial_loss_name` names."""

    def get_unit_scale(self) -> tuple[float, Any]:
        """The scale and the biases of logits that are not calibrated."""
        return 1.0, 0.0

    def calibrate(self, logits: Any, labels: Any) -> tuple[float, Any]:
        """Return the scale and the biases that turn held-out `logits` into the final model's."""
        return self.get_unit_scale()

    @abstractmethod
    def activate(self, logits: Any) -> Any:
        """The outputs of scaled `logits`."""

    def expand_outputs(self, activations: Any) -> Any:
        """The outputs of a saved network's last layer."""
        return activations.astype(float)

    def parse_threshold_rule(self, text: str | float | None, is_tuned: bool) -> ThresholdRule:
        """`is_tuned` says whether the default is fitted to held-out predictions."""
        if text is not None:
            raise InputError("«decision_threshold» needs an outcome of two classes.")
        return ThresholdRule("fixed", DEFAULT_THRESHOLD)

    @abstractmethod
    def predict_constant(self, training_labels: Any) -> Any:
        """One row of outputs, for a sample of which nothing is known."""

    @abstractmethod
    def compute_losses(self, labels: Any, outputs: Any) -> Any:
        """Each sample's `loss_difference`."""

    @abstractmethod
    def compute_metrics(self, labels: Any, predicted: Predicted, groups: Integers) -> Scores:
        """An undefined metric is None."""

    def list_paired_terms(self, labels: Any, predicted: Predicted) -> dict[str, Any]:
        """By metric, one term for each sample, whose mean is that metric."""
        return {self.loss_difference: self.compute_losses(labels, predicted.outputs)}

    @abstractmethod
    def build_plots(self, labels: Any, outputs: dict[str, Any]) -> dict[str, Any]:
        """The points of the report's charts, for the `outputs` of "model" and its baseline."""

    @abstractmethod
    def build_columns(
        self, samples: Samples, indices: Integers, predicted: Predicted, class_labels: list[str]
    ) -> dict[str, list[Any]]:
        """A table of predictions for the samples at `indices`, from the column `label` on."""

    @abstractmethod
    def describe_goal(self, class_names: list[str], target: str | None) -> str:
        """Describe the prediction task as a verb phrase."""

    def list_test_facts(self, scores: Scores) -> list[str]:
        return []

    @abstractmethod
    def describe_sample_size(self, count: int) -> str:
        """A clause about a `smallest_class` that is too small."""

    # The baselines, which are scikit-learn's estimators.

    supports_lasso: ClassVar[bool] = True
    supports_trees: ClassVar[bool] = True

    @abstractmethod
    def build_linear_model(self, is_l1: bool) -> Any: ...

    @abstractmethod
    def set_penalty(
        self, model: Any, inverse_penalty: float, row_count: int, is_l1: bool
    ) -> None: ...

    def fit_trees(
        self, features: Any, labels: Any, training: Integers, held_out: Integers, **settings: Any
    ) -> Any:
        """Boosted trees, which stop early on the `held_out` rows."""
        raise NotImplementedError

    @abstractmethod
    def predict_scores(self, model: Any, features: Any) -> Any:
        """An estimator's predictions, on the scale on which they are averaged."""

    def convert_scores(self, scores: Any) -> Any:
        """The outputs of `predict_scores`'s result."""
        return scores

    def calibrate_scores(self, held_out_scores: Any, labels: Any) -> tuple[float, Any]:
        return 1.0, 0.0


def sort_samples(
    labels: Any, predicted: Predicted, groups: Integers
) -> tuple[Any, Predicted, Integers]:
    """In one order, so that the order of a file's rows changes no rounding."""
    order = np.lexsort(np.column_stack([labels, predicted.outputs]).T)
    _, first_rows, codes = np.unique(groups[order], return_index=True, return_inverse=True)
    return labels[order], predicted.select_rows(order), first_rows[codes]
