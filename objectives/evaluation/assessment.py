"""A saved model's held-out predictions, scored against the baselines', with a verdict."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evohpo.objectives.base import Integers, Samples, Scores
from evohpo.objectives.evaluation.intervals import estimate_mean
from evohpo.objectives.evaluation.task import Predicted, Task

# The baseline would do as well if the model's gain is at most this fraction of the baseline's
# loss, and at most this much AUC, at the interval's extreme bound.
MAX_EQUIVALENT_LOSS_FRACTION, MAX_EQUIVALENT_AUC = 0.05, 0.02


@dataclass(frozen=True)
class Predictions:
    """For the held-out `rows`: class probabilities, or one column of predicted values."""

    rows: Integers
    model: Any
    threshold: float
    # The verdict is against the strongest of these.
    baselines: dict[str, Predicted]
    # The classes' prevalences, or the mean, for every row.
    constant: Any
    other_baselines: dict[str, Predicted] = field(default_factory=dict)
    # False where the protocol has no test split, and these samples also selected the model.
    is_test_split: bool = True
    # The model family's own JSON, for the report.
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessment:
    test: Scores
    baseline: Scores
    other_baselines: dict[str, Scores]
    difference: Scores
    details: dict[str, Any]
    plots: dict[str, Any]


def assess_predictions(task: Task, samples: Samples, predictions: Predictions) -> Assessment:
    labels, groups = samples.labels[predictions.rows], samples.groups[predictions.rows]
    model = Predicted(predictions.model, predictions.threshold)
    constant, baselines = Predicted(predictions.constant), predictions.baselines

    def compute_scores(predicted: Predicted) -> Scores:
        return task.compute_metrics(labels, predicted, groups)

    name = min(baselines, key=lambda n: task.compute_losses(labels, baselines[n].outputs).mean())
    others = {n: b for n, b in baselines.items() if n != name} | predictions.other_baselines
    others[task.constant_name] = constant
    baseline = baselines[name]
    pairs = [(model, baseline), (model, constant), (baseline, constant)]
    differences = [compare_predictions(task, labels, *pair, groups) for pair in pairs]
    return Assessment(
        test={"sealed": predictions.is_test_split, **compute_scores(model)},
        baseline={"name": name, **compute_scores(baseline)},
        other_baselines={n: compute_scores(other) for n, other in others.items()},
        difference=_decide_verdict(task.loss_difference, *differences),
        details=predictions.details,
        plots=task.build_plots(labels, {"model": model.outputs, name: baseline.outputs}),
    )


def compare_predictions(
    task: Task, labels: Any, model: Predicted, baseline: Predicted, groups: Integers
) -> Scores:
    """Model minus baseline on the same samples, and the verdict on those two alone."""
    terms, baseline_terms = (task.list_paired_terms(labels, p) for p in (model, baseline))
    difference = {key: estimate_mean(terms[key] - baseline_terms[key], groups) for key in terms}
    loss_key = task.loss_difference
    return difference | _decide_paired_verdict(
        difference, loss_key, baseline_terms[loss_key].mean()
    )


def _decide_paired_verdict(difference: Scores, loss_key: str, baseline_loss: float) -> Scores:
    """Use the loss verdict, the most informative, unless the AUC is significantly worse."""
    low, high = _get_interval(difference, loss_key)
    auc_high = _get_interval(difference, "auc")[1] if "auc" in difference else 0.0
    if low > 0 or auc_high < 0:
        return {"verdict": "worse", "metric": loss_key if low > 0 else "auc"}
    if high < 0:
        return {"verdict": "better", "metric": loss_key}
    is_narrow = (
        -low <= MAX_EQUIVALENT_LOSS_FRACTION * baseline_loss and auc_high <= MAX_EQUIVALENT_AUC
    )
    return {"verdict": "within noise", "metric": loss_key, "is_equivalent": bool(is_narrow)}


def _decide_verdict(
    loss_key: str,
    against_baseline: Scores,
    against_constant: Scores,
    baseline_against_constant: Scores,
) -> Scores:
    """Each argument is a paired difference. The constant is the prevalence or the mean."""
    verdict = against_baseline["verdict"]
    has_lower_loss = _get_interval(against_constant, loss_key)[1] < 0
    # A model can rank well and still be miscalibrated, as on another population.
    has_signal = has_lower_loss or _get_interval(against_constant, "auc")[0] > 0
    is_outperformed = verdict == "worse" and baseline_against_constant["verdict"] == "better"
    result = against_baseline | {"against_constant": against_constant[loss_key]}
    if not has_signal and not is_outperformed:
        return result | {"verdict": "chance", "metric": loss_key, "is_equivalent": False}
    if verdict == "better" and not has_lower_loss:
        return result | {"verdict": "within noise", "is_equivalent": False}
    return result


def _get_interval(difference: Scores, key: str) -> tuple[float, float]:
    low, high = difference.get(key, {}).get("interval") or (-np.inf, np.inf)
    return low, high
