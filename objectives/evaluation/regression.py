"""A numeric outcome."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from evohpo.objectives.base import Integers, Samples, Scores
from evohpo.objectives.evaluation.intervals import (
    estimate_positive_mean,
    name_estimate,
    record_sample_size,
)
from evohpo.objectives.evaluation.task import Predicted, Task, sort_samples

MAX_STRATUM_COUNT, GROUPS_PER_STRATUM = 5, 40
MAX_SCATTER_POINTS = 500
# Early stopping ignores a smaller improvement in the fraction of the variance that is explained.
MIN_VARIANCE_GAIN = 1e-4


@dataclass(frozen=True)
class RegressionTask(Task):
    name = "regression"
    loss_metric, loss_difference = "rmse", "squared_error"
    main_metrics = ("rmse", "r2")
    subgroup_metrics = ("rmse", "mae", "r2")
    trial_loss_name, effect_name = "RMSE", "coefficient"
    constant_name, linear_name = "mean", "linear regression"
    activation, keras_loss, keras_metric = "linear", "mse", "mae"

    # A network predicts (value - center) / scale.
    center: float = 0.0
    scale: float = 1.0

    def fit_targets(self, training_labels: Any) -> Self:
        center, scale = float(training_labels.mean()), float(training_labels.std())
        return replace(self, center=center, scale=scale or 1.0)

    def select_strata(self, labels: Any, group_count: int) -> Integers:
        count = np.clip(group_count // GROUPS_PER_STRATUM, 1, MAX_STRATUM_COUNT)
        ranks = labels.argsort(kind="stable").argsort()
        return np.asarray(ranks * count // len(ranks), np.intp)

    def encode_targets(self, labels: Any) -> Any:
        return ((labels[:, None] - self.center) / self.scale).astype("float32")

    def compute_training_loss(self, logits: Any, targets: Any) -> tuple[float, Any]:
        errors = logits - targets
        return float(np.square(errors).sum() / 2), errors

    def compute_trial_loss(self, logits: Any, labels: Any) -> float:
        return float(np.sqrt(self.compute_losses(labels, logits * self.scale + self.center).mean()))

    def get_unit_scale(self) -> tuple[float, Any]:
        return self.scale, self.center

    def activate(self, logits: Any) -> Any:
        return logits

    def predict_constant(self, training_labels: Any) -> Any:
        return [training_labels.mean()]

    def compute_losses(self, labels: Any, outputs: Any) -> Any:
        return np.square(outputs[:, 0] - labels)

    def compute_metrics(self, labels: Any, predicted: Predicted, groups: Integers) -> Scores:
        labels, predicted, groups = sort_samples(labels, predicted, groups)
        errors, variance = np.abs(predicted.outputs[:, 0] - labels), float(labels.var())
        squared_error, bounds = estimate_positive_mean(errors**2, groups)
        return {
            "rows": len(labels),
            **name_estimate("rmse", (squared_error**0.5, bounds and np.sqrt(bounds).tolist())),
            **name_estimate("mae", estimate_positive_mean(errors, groups)),
            "r2": 1 - squared_error / variance if variance else None,
            **record_sample_size(len(np.unique(groups))),
        }

    def build_plots(self, labels: Any, outputs: dict[str, Any]) -> dict[str, Any]:
        step = -(-len(labels) // MAX_SCATTER_POINTS)
        return {"scatter": [labels[::step].tolist(), outputs["model"][::step, 0].tolist()]}

    def build_columns(
        self, samples: Samples, indices: Integers, predicted: Predicted, class_labels: list[str]
    ) -> dict[str, list[Any]]:
        labels = samples.labels[indices].tolist()
        return {"label": labels, "predicted": predicted.outputs[:, 0].tolist()}

    def describe_goal(self, class_names: list[str], target: str | None) -> str:
        return f"predict the number {target}"

    def describe_sample_size(self, count: int) -> str:
        return f"There are only {count} independent samples"

    def build_linear_model(self, is_l1: bool) -> Any:
        from sklearn.linear_model import Lasso, Ridge

        return Lasso(warm_start=True) if is_l1 else Ridge()

    def set_penalty(self, model: Any, inverse_penalty: float, row_count: int, is_l1: bool) -> None:
        """Lasso, unlike Ridge, divides the squared error by the row count."""
        factor = self.scale / row_count if is_l1 else 1
        model.set_params(alpha=factor / inverse_penalty)

    def fit_trees(
        self, features: Any, labels: Any, training: Integers, held_out: Integers, **settings: Any
    ) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        tolerance = MIN_VARIANCE_GAIN * labels[training].var()
        return HistGradientBoostingRegressor(tol=tolerance, **settings).fit(
            features[training], labels[training], X_val=features[held_out], y_val=labels[held_out]
        )

    def predict_scores(self, model: Any, features: Any) -> Any:
        return np.asarray(model.predict(features), float)[:, None]
