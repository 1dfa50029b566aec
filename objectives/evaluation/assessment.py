"""A saved model's held-out predictions, scored beside the baselines', as a study stores them."""

from typing import Any

from evohpo.objectives.base import Predictions, Probabilities, Samples
from evohpo.objectives.evaluation import metrics

# From this AUC on, the image's border alone shows that the classes differ by their source.
MAX_BORDER_AUC = 0.85
MAX_SCATTER_POINTS = 500


def assess_predictions(samples: Samples, predictions: Predictions) -> dict[str, Any]:
    labels, groups = samples.labels[predictions.rows], samples.groups[predictions.rows]
    thresholds = predictions.threshold, predictions.baseline_threshold

    def score(outputs: Probabilities, threshold: float = thresholds[1]) -> dict[str, Any]:
        return metrics.compute_metrics(labels, outputs, groups, threshold)

    baselines = predictions.baselines
    name = min(baselines, key=lambda n: metrics.compute_losses(labels, baselines[n]).mean())
    others = {n: p for n, p in baselines.items() if n != name} | predictions.other_baselines
    result: dict[str, Any] = {
        "test": {"sealed": predictions.is_test_split, **score(predictions.model, thresholds[0])},
        "baseline": {"name": name, **score(baselines[name])},
        "other_baselines": {n: score(outputs) for n, outputs in others.items()},
        "difference": metrics.compute_paired_difference(
            labels, predictions.model, baselines[name], groups, thresholds
        ),
        "details": dict(predictions.details),
    }
    if predictions.model.shape[1] == 1:
        step = -(-len(labels) // MAX_SCATTER_POINTS)
        result["scatter"] = [labels[::step].tolist(), predictions.model[::step, 0].tolist()]
    else:
        curves = {"model": predictions.model, name: baselines[name]}
        result["roc"] = {n: metrics.compute_roc_curves(labels, p) for n, p in curves.items()}
    if predictions.tuned_and_untuned:
        result["details"]["tuning_gain"] = metrics.compute_paired_difference(
            labels, *predictions.tuned_and_untuned, groups, (thresholds[0], thresholds[0])
        )
    if predictions.border_baseline is not None:
        auc = score(predictions.border_baseline)["auc"]
        result["details"]["border"] = {"auc": auc, "reveals_class": (auc or 0) >= MAX_BORDER_AUC}
    return result
