"""Baselines that get the model's care: its folds, tuned regularisation and calibration."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge

from evohpo.objectives.base import Baseline, Integers, Probabilities
from evohpo.objectives.evaluation.calibration import fit_calibration
from evohpo.objectives.evaluation.metrics import compute_losses
from evohpo.objectives.evaluation.splits import Split
from evohpo.objectives.evaluation.thresholds import MIN_PROBABILITY, ThresholdRule

# From the strongest penalty to the weakest, as the inverse of its weight.
INVERSE_PENALTIES = np.logspace(-3.5, 3, 14)
# A path of penalties ends after this many steps without a relative decrease of this size.
MAX_STAGNATION_STEPS, MIN_LOSS_DECREASE = 3, 1e-4
# The L1 solvers are slow on more values than this.
MAX_L1_VALUES = 2_000_000


class Candidate(NamedTuple):
    """One setting of a baseline. Its outputs are logits, or one column of predicted values."""

    # For the held-out rows of each fold in turn.
    held_out: Any
    predict_test: Callable[[], Any]


@dataclass(frozen=True)
class BaselineTask:
    labels: Any
    # 0 for regression.
    class_count: int
    folds: list[Split]
    test: Integers
    threshold_rule: ThresholdRule

    @property
    def development(self) -> Integers:
        return np.union1d(*self.folds[0])

    @property
    def held_out_labels(self) -> Any:
        return self.labels[np.concatenate([rows for _, rows in self.folds])]

    def predict_outputs(self, model: Any, features: Any) -> Any:
        if not self.class_count:
            return np.asarray(model.predict(features), float)[:, None]
        # A fold's training rows may lack a rare class.
        probabilities = np.zeros((len(features), self.class_count))
        probabilities[:, model.classes_] = model.predict_proba(features)
        return np.log(np.maximum(probabilities, MIN_PROBABILITY))

    def compute_loss(self, candidate: Candidate) -> float:
        outputs = candidate.held_out
        outputs = special.softmax(outputs, axis=1) if self.class_count else outputs
        return float(compute_losses(self.held_out_labels, outputs).mean())

    def build_baseline(self, candidate: Candidate) -> Baseline:
        """Calibrate on the held-out outputs, and set the threshold on them, as for the model."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            outputs = candidate.predict_test()
        if not self.class_count:
            return Baseline(outputs)
        scale, biases = fit_calibration(candidate.held_out, self.held_out_labels)
        held_out, test = (
            special.softmax(logits * scale + biases, axis=1)
            for logits in (candidate.held_out, outputs)
        )
        return Baseline(test, self.threshold_rule.choose_threshold(self.held_out_labels, held_out))

    def predict_constant(self) -> Probabilities:
        """The classes' prevalences, or the mean, for every test row."""
        labels = self.labels[self.development]
        row = (
            np.bincount(labels, minlength=self.class_count) / len(labels)
            if self.class_count
            else [labels.mean()]
        )
        return np.tile(row, (len(self.test), 1))


def fit_linear_baseline(task: BaselineTask, features: Any, may_be_sparse: bool = True) -> Baseline:
    """`features` are scaled. The penalty, L2 or L1, is that with the lowest held-out loss."""
    has_l1 = may_be_sparse and task.class_count <= 2 and features.size <= MAX_L1_VALUES
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        candidates = [
            _select_from_path(task, _generate_linear_path(task, features, is_l1))
            for is_l1 in ([False, True] if has_l1 else [False])
        ]
    return task.build_baseline(min(candidates, key=task.compute_loss))


def _select_from_path(task: BaselineTask, path: Iterable[Candidate]) -> Candidate:
    candidates, losses = [], []
    for candidate in path:
        candidates.append(candidate)
        losses.append(task.compute_loss(candidate))
        earlier, recent = losses[:-MAX_STAGNATION_STEPS], losses[-MAX_STAGNATION_STEPS:]
        # The strongest L1 penalties all give the constant model.
        has_moved = np.ptp(losses) > 0.01 * losses[0]
        if earlier and has_moved and min(recent) > min(earlier) * (1 - MIN_LOSS_DECREASE):
            break
    return candidates[int(np.argmin(losses))]


def _generate_linear_path(task: BaselineTask, features: Any, is_l1: bool) -> Iterator[Candidate]:
    labels = task.labels
    scale = 1.0 if task.class_count else labels[task.development].std() or 1.0

    def fit_model(model: Any, inverse_penalty: float, rows: Integers) -> Any:
        alpha = scale / (inverse_penalty * len(rows)) if is_l1 else 1 / inverse_penalty
        model.set_params(**{"C": inverse_penalty} if task.class_count else {"alpha": alpha})
        return model.fit(features[rows], labels[rows])

    # Each fold's model starts from its solution under the previous penalty.
    models = [_build_linear_model(task.class_count, is_l1) for _ in task.folds]
    for inverse_penalty in INVERSE_PENALTIES:

        def predict_test(inverse_penalty: float = inverse_penalty) -> Any:
            model = _build_linear_model(task.class_count, is_l1)
            fit_model(model, inverse_penalty, task.development)
            return task.predict_outputs(model, features[task.test])

        outputs = [
            task.predict_outputs(fit_model(model, inverse_penalty, training), features[held_out])
            for model, (training, held_out) in zip(models, task.folds, strict=True)
        ]
        yield Candidate(np.concatenate(outputs), predict_test)


def _build_linear_model(class_count: int, is_l1: bool) -> Any:
    if not class_count:
        return Lasso(warm_start=True) if is_l1 else Ridge()
    if is_l1:  # liblinear penalises the intercept too, unless it is scaled up.
        return LogisticRegression(
            l1_ratio=1, solver="liblinear", intercept_scaling=30, tol=1e-3, random_state=0
        )
    return LogisticRegression(max_iter=300, warm_start=True)
