"""A third model family, minimal: ridge regression on a file of numbers."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from optuna.distributions import FloatDistribution

from evohpo.objectives.base import DataSummary, Samples
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.assessment import Predictions
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.families import ModelFamily
from evohpo.objectives.objective import Objective, PredictionResult, SavedModel

FAMILY = ModelFamily(
    objectives={"ridge": "ridge_family:RidgeObjective"},
    model_class="ridge_family:RidgeModel",
    model_suffix=".json",
    model_signature=rb'\{"ridge"',
    input_noun="a row of numbers",
)


@dataclass
class NumberDataset:
    features: np.ndarray
    samples: Samples
    summary: DataSummary
    class_labels: list = field(default_factory=list)
    private_record: dict = field(default_factory=dict)


def load_numbers(path):
    values = np.loadtxt(path)
    rows, names = np.arange(len(values)), [str(row) for row in values]
    samples = Samples(names, names, values[:, -1], rows >= 0, rows, [""] * len(rows))
    summary = DataSummary(str(path), len(rows), str(values.sum()), "regression", [], len(rows))
    return NumberDataset(values[:, :-1], samples, summary)


class RidgeModel(SavedModel):
    def predict(
        self, data, target=None, group=None, device="auto", private_record=None, subgroup=()
    ):
        dataset, weights = load_numbers(data), json.loads(self.path.read_text())["ridge"]
        predicted = Predicted((dataset.features @ weights)[:, None])
        return PredictionResult(create_task("regression"), dataset.samples, predicted, [])

    def export_native(self):
        return self.path.read_bytes()

    def export_onnx(self):
        raise NotImplementedError


class RidgeObjective(Objective):
    packages, recipe_version, default_trials = (), 1, 8
    metric, direction, device = "validation RMSE", "minimize", "CPU"

    def __init__(self, data):
        super().__init__("default", split_seed=0, epochs=None)
        self.dataset, self.final_settings, self.sampler_settings = load_numbers(data), {}, {}
        self.space = {"penalty": FloatDistribution(1e-3, 1e3, log=True)}

    @property
    def split_indices(self):
        parts = np.array_split(np.arange(self.dataset.summary.rows), 3)
        return dict(zip(["train", "validation", "test"], parts, strict=True))

    def fit_weights(self, params):
        rows = self.split_indices["train"]
        features, labels = self.dataset.features[rows], self.dataset.samples.labels[rows]
        gram = features.T @ features + params["penalty"] * np.eye(features.shape[1])
        return np.linalg.solve(gram, features.T @ labels)

    def train_and_score(self, params, on_epoch_end, seed):
        rows = self.split_indices["validation"]
        outputs = (self.dataset.features[rows] @ self.fit_weights(params))[:, None]
        return self.task.compute_trial_loss(outputs, self.dataset.samples.labels[rows])

    def fit_final(self, params, folder, ensemble_candidates=()):
        path = Path(folder, "model.json")
        path.write_text(json.dumps({"ridge": self.fit_weights(params).tolist()}))
        return path

    def test(self, model):
        rows = self.split_indices["test"]
        outputs = RidgeModel(model).predict(self.dataset.summary.source).predicted.outputs[rows]
        return Predictions(rows, outputs, 0.5, {"zero": Predicted(0 * outputs)}, 0 * outputs)
