"""A saved model's held-out predictions, scored against the baselines', with a verdict."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evohpo.objectives.base import Integers, Samples, Scores
from evohpo.objectives.evaluation.intervals import estimate_fraction, estimate_mean, name_estimate
from evohpo.objectives.evaluation.task import Predicted, Task

# The baseline would do as well if the model's gain is at most this fraction of the baseline's
# loss, and at most this much AUC, at the interval's extreme bound.
MAX_EQUIVALENT_LOSS_FRACTION, MAX_EQUIVALENT_AUC = 0.05, 0.02
# The scores of fewer patients would say nothing of the model, and much of those patients.
MIN_LEVEL_SIZE = 5
RANK_METRICS = ("auc", "c_index")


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
    row_thresholds: Any = None
    # Under validation by group, each row's site.
    sites: Any = None

    @property
    def predicted(self) -> Predicted:
        return Predicted(self.model, self.threshold, self.row_thresholds)


@dataclass(frozen=True)
class Assessment:
    test: Scores
    baseline: Scores
    other_baselines: dict[str, Scores]
    difference: Scores
    details: dict[str, Any]
    plots: dict[str, Any]
    subgroups: dict[str, dict[str, Scores]]


def assess_predictions(
    task: Task, samples: Samples, predictions: Predictions, method: str = "holdout"
) -> Assessment:
    labels, groups = samples.labels[predictions.rows], samples.groups[predictions.rows]
    model, sites = predictions.predicted, predictions.sites
    constant, baselines = Predicted(predictions.constant), predictions.baselines

    def compute_scores(predicted: Predicted) -> Scores:
        scores = task.compute_metrics(labels, predicted, groups)
        for key, terms in _list_site_terms(task, labels, predicted, sites).items():
            is_defined = ~np.isnan(terms)
            event_count = len(np.unique(groups[is_defined & task.mark_events(labels)]))
            defined_terms = terms[is_defined] if is_defined.any() else None
            scores |= name_estimate(
                key, estimate_fraction(defined_terms, groups[is_defined], event_count)
            )
        return scores

    name = min(baselines, key=lambda n: task.compute_losses(labels, baselines[n].outputs).mean())
    others = {n: b for n, b in baselines.items() if n != name} | predictions.other_baselines
    others[task.constant_name] = constant
    baseline = baselines[name]
    pairs = [(model, baseline), (model, constant), (baseline, constant)]
    differences = [compare_predictions(task, labels, *pair, groups, sites) for pair in pairs]
    test = {"sealed": predictions.is_test_split, "method": method, **compute_scores(model)}
    if sites is not None:
        test["sites"] = _score_levels(task, labels, model, groups, sites)
        test["site_spread"] = _summarize_spread(task, list(test["sites"].values()))
    return Assessment(
        test=test,
        subgroups=score_subgroups(task, samples, predictions.rows, model, groups),
        baseline={"name": name, **compute_scores(baseline)},
        other_baselines={n: compute_scores(other) for n, other in others.items()},
        difference=_decide_verdict(task.loss_difference, *differences),
        details=predictions.details,
        plots=task.build_plots(labels, {"model": model.outputs, name: baseline.outputs}),
    )


def score_subgroups(
    task: Task, samples: Samples, rows: Integers, predicted: Predicted, groups: Integers
) -> dict[str, dict[str, Scores]]:
    """By column and by level. `predicted` and `groups` are those of the `rows`."""
    return {
        column: _score_levels(task, samples.labels[rows], predicted, groups, levels[rows])
        for column, levels in samples.subgroups.items()
    }


def _score_levels(
    task: Task, labels: Any, predicted: Predicted, groups: Integers, levels: Any
) -> dict[str, Scores]:
    keys = ["rows", "events", *task.subgroup_metrics]
    keys += [f"{metric}_interval" for metric in task.subgroup_metrics]
    results = {}
    for level in sorted(set(levels)):
        rows = levels == level
        scores = {"rows": int(rows.sum())}
        if len(np.unique(groups[rows])) >= MIN_LEVEL_SIZE:
            scores = task.compute_metrics(labels[rows], predicted.select_rows(rows), groups[rows])
        results[level] = {key: scores.get(key) for key in keys}
    return results


def _list_site_terms(task: Task, labels: Any, predicted: Predicted, sites: Any) -> dict[str, Any]:
    """The rank statistics' terms within each site, and NaN where a site has no pair.

    Across sites they would be biased: the model that lacks the sickest site has the lowest risks.
    """
    if sites is None:
        return {}
    terms = {k: np.full(len(labels), np.nan) for k in RANK_METRICS if k in task.subgroup_metrics}
    for rows in (sites == site for site in set(sites)):
        site_terms = task.list_paired_terms(labels[rows], predicted.select_rows(rows))
        for key in terms.keys() & site_terms.keys():
            terms[key][rows] = site_terms[key]
    return terms


def _summarize_spread(task: Task, sites: list[Scores]) -> Scores:
    """Of each metric, over the sites where it is defined."""
    spread = {}
    for key in task.subgroup_metrics:
        if values := [site[key] for site in sites if site[key] is not None]:
            lowest, median, highest = np.quantile(values, [0, 0.5, 1]).tolist()
            spread[key] = {"lowest": lowest, "median": median, "highest": highest}
    return spread


def compare_predictions(
    task: Task,
    labels: Any,
    model: Predicted,
    baseline: Predicted,
    groups: Integers,
    sites: Any = None,
) -> Scores:
    """Model minus baseline on the same samples, and the verdict on those two alone."""
    terms, baseline_terms = (
        task.list_paired_terms(labels, p) | _list_site_terms(task, labels, p, sites)
        for p in (model, baseline)
    )
    difference = {
        key: estimate_mean((terms[key] - baseline_terms[key])[is_defined], groups[is_defined])
        for key in terms
        if (is_defined := ~np.isnan(terms[key])).any()
    }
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
