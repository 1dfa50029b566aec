"""A saved model's held-out predictions, scored beside the baselines', as a study stores them."""

from typing import Any

from evohpo.objectives.base import Baseline, Predictions, Samples
from evohpo.objectives.evaluation import metrics
from evohpo.objectives.evaluation.verdict import decide_verdict

# From this AUC on, the image's border alone shows that the classes differ by their source.
MAX_BORDER_AUC = 0.85
MAX_SCATTER_POINTS = 500


def assess_predictions(samples: Samples, predictions: Predictions) -> dict[str, Any]:
    labels, groups = samples.labels[predictions.rows], samples.groups[predictions.rows]
    model = Baseline(predictions.model, predictions.threshold)
    constant, baselines = Baseline(predictions.constant), predictions.baselines

    def score(candidate: Baseline) -> dict[str, Any]:
        return metrics.compute_metrics(labels, candidate.outputs, groups, candidate.threshold)

    def compare(first: Baseline, second: Baseline) -> dict[str, Any]:
        thresholds = first.threshold, second.threshold
        return metrics.compute_paired_difference(
            labels, first.outputs, second.outputs, groups, thresholds
        )

    name = min(baselines, key=lambda n: metrics.compute_losses(labels, baselines[n].outputs).mean())
    others = {n: b for n, b in baselines.items() if n != name} | predictions.other_baselines
    others["mean" if predictions.model.shape[1] == 1 else "prevalence"] = constant
    baseline = baselines[name]
    result: dict[str, Any] = {
        "test": {"sealed": predictions.is_test_split, **score(model)},
        "baseline": {"name": name, **score(baseline)},
        "other_baselines": {n: score(other) for n, other in others.items()},
        "difference": decide_verdict(
            compare(model, baseline), compare(model, constant), compare(baseline, constant)
        ),
        "details": dict(predictions.details),
    }
    if predictions.model.shape[1] == 1:
        step = -(-len(labels) // MAX_SCATTER_POINTS)
        result["scatter"] = [labels[::step].tolist(), predictions.model[::step, 0].tolist()]
    else:
        curves = {"model": predictions.model, name: baseline.outputs}
        result["roc"] = {n: metrics.compute_roc_curves(labels, p) for n, p in curves.items()}
    if predictions.tuned_and_untuned:
        tuned, untuned = (Baseline(p, model.threshold) for p in predictions.tuned_and_untuned)
        result["details"]["tuning_gain"] = compare(tuned, untuned)
    if predictions.border_baseline is not None:
        auc = score(Baseline(predictions.border_baseline))["auc"]
        result["details"]["border"] = {"auc": auc, "reveals_class": (auc or 0) >= MAX_BORDER_AUC}
    return result
