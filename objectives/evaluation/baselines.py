"""Baselines fitted like the model: the same folds, tuned regularisation and calibration."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from evohpo.objectives.base import Integers
from evohpo.objectives.evaluation.splits import Split
from evohpo.objectives.evaluation.task import Predicted, Task
from evohpo.objectives.evaluation.thresholds import ThresholdRule

# From the strongest penalty to the weakest, as the inverse of its weight.
INVERSE_PENALTIES = np.logspace(-3.5, 3, 14)
# A path of penalties ends after this many steps without a relative decrease of this size.
MAX_STAGNATION_STEPS, MIN_LOSS_DECREASE = 3, 1e-4
# The L1 solvers are slow on more values than this, but a wide table needs them.
MAX_L1_VALUES = 2_000_000


class Candidate(NamedTuple):
    """One setting of a baseline. Its values are those of `Task.predict_scores`."""

    # For the held-out rows of each fold in turn.
    held_out: Any
    predict_test: Callable[[], Any]


@dataclass(frozen=True)
class BaselineSetup:
    """The inputs and settings that a baseline shares with the model."""

    task: Task
    labels: Any
    folds: list[Split]
    test: Integers
    threshold_rule: ThresholdRule

    @property
    def development(self) -> Integers:
        return np.union1d(*self.folds[0])

    @property
    def held_out_labels(self) -> Any:
        return self.labels[np.concatenate([rows for _, rows in self.folds])]

    def compute_loss(self, candidate: Candidate) -> float:
        outputs = self.task.convert_scores(candidate.held_out)
        return float(self.task.compute_losses(self.held_out_labels, outputs).mean())

    def build_baseline(self, candidate: Candidate) -> Predicted:
        """Calibrate on the held-out outputs, and set the threshold on them, as for the model."""
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            test_scores = candidate.predict_test()
        scale, biases = self.task.calibrate_scores(candidate.held_out, self.held_out_labels)
        held_out, test = (
            self.task.convert_scores(scores * scale + biases)
            for scores in (candidate.held_out, test_scores)
        )
        return Predicted(test, self.threshold_rule.choose_threshold(self.held_out_labels, held_out))

    def predict_constant(self) -> Any:
        row = self.task.predict_constant(self.labels[self.development])
        return np.tile(row, (len(self.test), 1))


def fit_linear_baseline(
    setup: BaselineSetup, features: Any, may_be_sparse: bool = True
) -> Predicted:
    """`features` are scaled. The penalty, L2 or L1, is that with the lowest held-out loss."""
    is_affordable = features.size <= MAX_L1_VALUES or features.shape[1] > len(features)
    has_l1 = may_be_sparse and setup.task.supports_lasso and is_affordable
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        candidates = [
            _select_from_path(setup, _generate_linear_path(setup, features, is_l1))
            for is_l1 in ([False, True] if has_l1 else [False])
        ]
    return setup.build_baseline(min(candidates, key=setup.compute_loss))


def _select_from_path(setup: BaselineSetup, path: Iterable[Candidate]) -> Candidate:
    candidates, losses = [], []
    for candidate in path:
        candidates.append(candidate)
        losses.append(setup.compute_loss(candidate))
        earlier, recent = losses[:-MAX_STAGNATION_STEPS], losses[-MAX_STAGNATION_STEPS:]
        # The strongest L1 penalties all give the constant model.
        has_moved = np.ptp(losses) > 0.01 * losses[0]
        if earlier and has_moved and min(recent) > min(earlier) * (1 - MIN_LOSS_DECREASE):
            break
    return candidates[int(np.argmin(losses))]


def _generate_linear_path(setup: BaselineSetup, features: Any, is_l1: bool) -> Iterator[Candidate]:
    labels = setup.labels
    task = setup.task.fit_targets(labels[setup.development])

    def fit_and_predict(model: Any, inverse_penalty: float, split: Split) -> Any:
        training, held_out = split
        task.set_penalty(model, inverse_penalty, len(training), is_l1)
        model.fit(features[training], labels[training])
        return task.predict_scores(model, features[held_out])

    # Each fold's model starts from its solution under the previous penalty.
    models = [task.build_linear_model(is_l1) for _ in setup.folds]
    test_split = setup.development, setup.test
    for inverse_penalty in INVERSE_PENALTIES:
        scores = [
            fit_and_predict(model, inverse_penalty, fold)
            for model, fold in zip(models, setup.folds, strict=True)
        ]
        test_model = task.build_linear_model(is_l1)
        yield Candidate(
            np.concatenate(scores),
            partial(fit_and_predict, test_model, inverse_penalty, test_split),
        )
