"""Outcomes of two classes, and of more."""

from typing import Any

import numpy as np
import scipy

from evohpo.objectives.base import DEFAULT_THRESHOLD, Integers, Samples, Scores
from evohpo.objectives.evaluation import class_metrics
from evohpo.objectives.evaluation.calibration import (
    compute_cross_entropy,
    compute_decision_curve,
    fit_calibration,
    measure_calibration,
)
from evohpo.objectives.evaluation.intervals import (
    compute_auc_terms,
    estimate_positive_mean,
    name_estimate,
)
from evohpo.objectives.evaluation.task import Predicted, Task, sort_samples
from evohpo.objectives.evaluation.thresholds import MIN_PROBABILITY, ThresholdRule

# Early stopping ignores a smaller improvement.
MIN_LOG_LOSS_GAIN = 5e-4


class MulticlassTask(Task):
    name = "multiclass"
    loss_metric = loss_difference = "log_loss"
    main_metrics = ("accuracy", "auc", "log_loss")
    subgroup_metrics = ("auc", "calibration_slope", "calibration_intercept", "brier_score")
    effect_name = "odds ratio"
    constant_name, linear_name = "prevalence", "logistic regression"
    activation, keras_loss, keras_metric = "softmax", "sparse_categorical_crossentropy", "accuracy"
    supports_lasso = False

    @property
    def unit_count(self) -> int:
        return len(self.classes)

    def select_strata(self, labels: Any, group_count: int) -> Integers:
        return np.asarray(labels)

    def mark_events(self, labels: Any) -> Any:
        return labels != np.bincount(labels).argmax()

    def encode_targets(self, labels: Any) -> Any:
        return np.eye(len(self.classes), dtype="float32")[labels]

    def compute_training_loss(self, logits: Any, targets: Any) -> tuple[float, Any]:
        return compute_cross_entropy(logits, targets)

    def compute_trial_loss(self, logits: Any, labels: Any) -> float:
        shifted = logits - logits.max(axis=1, keepdims=True)
        label_logits = shifted[np.arange(len(labels)), labels]
        return float(np.mean(np.log(np.exp(shifted).sum(axis=1)) - label_logits))

    def calibrate(self, logits: Any, labels: Any) -> tuple[float, Any]:
        return fit_calibration(logits.astype(float), labels)

    def activate(self, logits: Any) -> Any:
        return self.convert_scores(logits.astype(float))

    def predict_classes(self, predicted: Predicted) -> Any:
        return predicted.outputs.argmax(axis=1)

    def predict_constant(self, training_labels: Any) -> Any:
        return np.bincount(training_labels, minlength=len(self.classes)) / len(training_labels)

    def compute_losses(self, labels: Any, outputs: Any) -> Any:
        return class_metrics.compute_log_losses(labels, outputs)

    def compute_metrics(self, labels: Any, predicted: Predicted, groups: Integers) -> Scores:
        labels, predicted, groups = sort_samples(labels, predicted, groups)
        outputs = predicted.outputs
        classes, scored = self.predict_classes(predicted), self._list_scored_classes(labels)
        return {
            **class_metrics.score_all_classes(labels, classes, outputs, groups, scored),
            **self._score_each_class(labels, predicted, groups),
        }

    def _score_each_class(self, labels: Any, predicted: Predicted, groups: Integers) -> Scores:
        """Calibration is that of each class's probability, pooled."""
        outputs, classes = predicted.outputs, self.predict_classes(predicted)
        indices = range(len(self.classes))
        entries = [class_metrics.score_class(c, labels, classes, outputs, groups) for c in indices]
        is_event = labels[:, None] == np.array(indices)
        errors = np.square(outputs - is_event).sum(axis=1)
        return {
            **{"sensitivity": None, "specificity": None, "decision_threshold": None},
            "classes": entries,
            **name_estimate("brier_score", estimate_positive_mean(errors, groups)),
            **measure_calibration(is_event.ravel(), outputs.ravel(), groups.repeat(len(indices))),
            "calibration_intercept": class_metrics.average_intercepts(entries),
        }

    def _list_scored_classes(self, labels: Any) -> list[int]:
        """Those that have a one-vs-rest score."""
        present: list[int] = np.unique(labels).tolist()
        return present if len(present) > 1 else []

    def list_paired_terms(self, labels: Any, predicted: Predicted) -> dict[str, Any]:
        terms = {"accuracy": 1.0 * (self.predict_classes(predicted) == labels)}
        terms |= super().list_paired_terms(labels, predicted)
        if classes := self._list_scored_classes(labels):
            terms["auc"] = compute_auc_terms(labels, predicted.outputs, classes)
        return terms

    def build_plots(self, labels: Any, outputs: dict[str, Any]) -> dict[str, Any]:
        classes = self._list_scored_classes(labels)
        curves = {
            name: [class_metrics.compute_roc_curve(labels, probabilities, c) for c in classes]
            for name, probabilities in outputs.items()
        }
        return {"roc": curves}

    def build_columns(
        self, samples: Samples, indices: Integers, predicted: Predicted, class_labels: list[str]
    ) -> dict[str, list[Any]]:
        texts = samples.label_texts
        return {
            "label": [texts[i] if texts else class_labels[samples.labels[i]] for i in indices],
            "predicted": [class_labels[index] for index in self.predict_classes(predicted)],
            **{f"p({c})": predicted.outputs[:, n].tolist() for n, c in enumerate(self.classes)},
        }

    def describe_goal(self, class_names: list[str], target: str | None) -> str:
        return f"tell apart {', '.join(class_names)}"

    def list_test_facts(self, scores: Scores) -> list[str]:
        return [f"majority rate {scores['majority_rate']:.3f}"]

    def describe_sample_size(self, count: int) -> str:
        return f"The smallest class has only {count} independent samples"

    def build_linear_model(self, is_l1: bool) -> Any:
        from sklearn.linear_model import LogisticRegression

        if is_l1:  # liblinear penalises the intercept too, unless it is scaled up.
            return LogisticRegression(
                l1_ratio=1, solver="liblinear", intercept_scaling=30, tol=1e-3, random_state=0
            )
        return LogisticRegression(max_iter=300, warm_start=True)

    def set_penalty(self, model: Any, inverse_penalty: float, row_count: int, is_l1: bool) -> None:
        model.set_params(C=inverse_penalty)

    def fit_trees(
        self, features: Any, labels: Any, training: Integers, held_out: Integers, **settings: Any
    ) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier

        rows = held_out[np.isin(labels[held_out], labels[training])]
        model = HistGradientBoostingClassifier(tol=MIN_LOG_LOSS_GAIN, **settings)
        return model.fit(
            features[training], labels[training], X_val=features[rows], y_val=labels[rows]
        )

    def predict_scores(self, model: Any, features: Any) -> Any:
        # A fold's training rows may lack a rare class.
        probabilities = np.zeros((len(features), len(self.classes)))
        probabilities[:, model.classes_] = model.predict_proba(features)
        return np.log(np.maximum(probabilities, MIN_PROBABILITY))

    def convert_scores(self, scores: Any) -> Any:
        return scipy.special.softmax(scores, axis=1)

    def calibrate_scores(self, held_out_scores: Any, labels: Any) -> tuple[float, Any]:
        return fit_calibration(held_out_scores, labels)


class BinaryTask(MulticlassTask):
    """The second class is the positive one, and a network has one unit for it."""

    name = "binary"
    activation, keras_loss = "sigmoid", "binary_crossentropy"
    supports_lasso = True

    @property
    def unit_count(self) -> int:
        return 1

    def encode_targets(self, labels: Any) -> Any:
        return labels[:, None].astype("float32")

    def compute_training_loss(self, logits: Any, targets: Any) -> tuple[float, Any]:
        loss = np.logaddexp(0, (1 - 2 * targets) * logits).sum()
        return float(loss), scipy.special.expit(logits) - targets

    def compute_trial_loss(self, logits: Any, labels: Any) -> float:
        return float(np.logaddexp(0, np.where(labels == 1, -1.0, 1.0) * logits[:, 0]).mean())

    def calibrate(self, logits: Any, labels: Any) -> tuple[float, Any]:
        scale, biases = super().calibrate(logits * [0, 1], labels)
        return scale, np.diff(biases)

    def activate(self, logits: Any) -> Any:
        return super().activate(logits * [0, 1])

    def expand_outputs(self, activations: Any) -> Any:
        probabilities = np.asarray(activations, dtype=float).ravel()
        return np.column_stack([1 - probabilities, probabilities])

    def parse_threshold_rule(self, text: str | float | None, is_tuned: bool) -> ThresholdRule:
        default = "balanced" if is_tuned else DEFAULT_THRESHOLD
        return ThresholdRule.parse(default if text is None else text)

    def predict_classes(self, predicted: Predicted) -> Any:
        thresholds = predicted.row_thresholds
        thresholds = predicted.threshold if thresholds is None else thresholds
        return (predicted.outputs[:, 1] > thresholds).astype(np.intp)

    def _score_each_class(self, labels: Any, predicted: Predicted, groups: Integers) -> Scores:
        outputs, classes = predicted.outputs, self.predict_classes(predicted)
        errors = np.square(outputs[:, 1] - labels)
        return {
            **class_metrics.score_class(1, labels, classes, outputs, groups),
            "decision_threshold": predicted.threshold,
            **name_estimate("brier_score", estimate_positive_mean(errors, groups)),
            **measure_calibration(labels == 1, outputs[:, 1], groups),
        }

    def build_plots(self, labels: Any, outputs: dict[str, Any]) -> dict[str, Any]:
        risks = {name: probabilities[:, 1] for name, probabilities in outputs.items()}
        curve = compute_decision_curve(risks, labels == 1, np.ones(len(labels)))
        return super().build_plots(labels, outputs) | {"decision_curve": curve}

    def _list_scored_classes(self, labels: Any) -> list[int]:
        return super()._list_scored_classes(labels)[1:]

    def describe_goal(self, class_names: list[str], target: str | None) -> str:
        return f"tell {class_names[1]} from {class_names[0]}"

    def list_test_facts(self, scores: Scores) -> list[str]:
        threshold = f"threshold {scores['decision_threshold']:.3g}"
        return [*super().list_test_facts(scores), f"positive class {self.classes[1]}", threshold]
