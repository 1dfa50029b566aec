"""The sentences and tables that describe a model's test, for the terminal and the report."""

from typing import NamedTuple

from evohpo.cli.reporting.summary import TextTable, format_estimate
from evohpo.cli.studies.summary import TestedModel
from evohpo.objectives.base import Scores
from evohpo.objectives.evaluation.task import Task


class Metric(NamedTuple):
    label: str
    meaning: str
    # "higher", "lower", or the ideal value.
    better: str = "higher"


METRICS = {
    "rmse": Metric("RMSE", "the typical error, in the target's unit", "lower"),
    "mae": Metric("MAE", "the mean absolute error", "lower"),
    "r2": Metric("R²", "the share of the target's variance that is explained"),
    "c_index": Metric(
        "C-index", "how often the earlier event has the higher risk, by Uno's method; chance is 0.5"
    ),
    "integrated_brier_score": Metric(
        "integrated Brier score", "the squared error of the risks, averaged over time", "lower"
    ),
    "accuracy": Metric("accuracy", "the share of samples that are classified correctly"),
    "balanced_accuracy": Metric("balanced accuracy", "accuracy, with every class counting equally"),
    "sensitivity": Metric("sensitivity", "the share of events that are found"),
    "specificity": Metric("specificity", "the share of non-events that are cleared"),
    "positive_predictive_value": Metric("PPV", "the share of positive calls that are right"),
    "negative_predictive_value": Metric("NPV", "the share of negative calls that are right"),
    "auc": Metric("AUC", "how often an event scores above a non-event; chance is 0.5"),
    "average_precision": Metric("average precision", "PPV, averaged over the sensitivities"),
    "log_loss": Metric(
        "log-loss", "the error of the probabilities, which punishes confident mistakes", "lower"
    ),
    "brier_score": Metric("Brier score", "the squared error of the probabilities", "lower"),
    "calibration_slope": Metric(
        "calibration slope", "below 1 is overconfident, and above 1 too cautious", "nearer 1"
    ),
    "calibration_intercept": Metric(
        "calibration intercept",
        "above 0, risks are underestimated; several classes give their mean magnitude",
        "nearer 0",
    ),
}
DIFFERENCE_FORMATS = {
    "accuracy": ("accuracy", "+.3f"),
    "c_index": ("C-index", "+.3f"),
    "auc": ("AUC", "+.3f"),
    "integrated_brier_score": ("integrated Brier score", "+.4f"),
    "log_loss": ("log-loss", "+.3f"),
    "squared_error": ("squared error", "+.3g"),
}
VERDICTS = {
    "better": "By {metric}, the model is better than the baseline, {baseline}.",
    "worse": "By {metric}, the model is worse than the baseline. Use {baseline} instead.",
    "chance": (
        "By {metric}, the model is no better than chance: this test does not show that it beats "
        "predicting the {constant} for every sample."
    ),
    "equivalent": (
        "By {metric}, any gain over the baseline is negligible, so {baseline} would do as well."
    ),
    "within noise": (
        "By {metric}, this test cannot tell whether the model is better than the baseline, "
        "{baseline}."
    ),
}
TEST_NAMES = {
    "holdout": "Test split",
    "temporal": "Later rows",
    "nested": "Nested cross-validation",
    "by_group": "Sites left out of training",
}
TUNING_VERDICTS = {
    "better": "The search beat the same recipe untuned",
    "worse": "The search did worse than the same recipe untuned",
    "within noise": "The search and the same recipe untuned are within noise",
}


def format_test_title(model: TestedModel) -> str:
    test = model.result.test
    split = "Validation split, which also chose the model"
    split = TEST_NAMES[test["method"]] if test["sealed"] else split
    split += "" if model.has_outer_folds else f", trial {model.result.trial}"
    facts = [f"{test['rows']} samples", *model.task.list_test_facts(test)]
    return f"{split}: {', '.join(facts)}"


def format_main_scores(task: Task, scores: Scores) -> str:
    texts = (f"{METRICS[key].label} {format_metric(scores, key)}" for key in task.main_metrics)
    return f"Test {', '.join(texts)}"


def build_test_table(model: TestedModel) -> TextTable:
    result = model.result
    columns = {"model": result.test, result.baseline["name"]: result.baseline}
    others = {n: s for n, s in result.other_baselines.items() if n != model.task.constant_name}
    return build_metrics_table(columns | others)


def build_metrics_table(columns: dict[str, Scores]) -> TextTable:
    first = next(iter(columns.values()))
    rows = [
        [metric.label, *(format_metric(column, key) for column in columns.values())]
        for key, metric in METRICS.items()
        if first.get(key) is not None
    ]
    return [["(95% interval)", *columns], *rows]


def build_class_table(test: Scores, names: list[str]) -> TextTable:
    keys = ["sensitivity", "specificity", "positive_predictive_value", "auc"]
    rows = [
        [name, str(scores["events"]), *(format_metric(scores, key) for key in keys)]
        for name, scores in zip(names, test["classes"], strict=True)
    ]
    return [["class", "samples", *(METRICS[key].label for key in keys)], *rows]


def build_breakdowns(
    task: Task, scores: Scores, subgroups: dict[str, dict[str, Scores]]
) -> dict[str, TextTable]:
    """By title, the tables of the sites and of each column's subgroups."""
    keys = task.subgroup_metrics

    def build_table(title: str, levels: dict[str, Scores]) -> TextTable:
        counts = [key for key in ("rows", "events") if any(s[key] for s in levels.values())]
        rows = [
            [
                name,
                *("-" if s[k] is None else str(s[k]) for k in counts),
                *(format_metric(s, k) for k in keys),
            ]
            for name, s in levels.items()
        ]
        return [[title, *counts, *(METRICS[key].label for key in keys)], *rows]

    tables = {f"By {name}:": build_table(name, levels) for name, levels in subgroups.items()}
    if "sites" in scores:
        table, spread = build_table("site", scores["sites"]), scores["site_spread"]
        padding = [""] * (len(table[0]) - len(keys) - 1)
        for statistic in ("lowest", "median", "highest"):
            values = {key: entry[statistic] for key, entry in spread.items()}
            table.append([statistic, *padding, *(format_metric(values, key) for key in keys)])
        return {"By site:": table} | tables
    return tables


def build_effect_tables(model: TestedModel, row_limit: int) -> dict[str, TextTable]:
    """By title, the table of a linear model's terms, if that is the whole model."""
    if not (effects := model.result.details.get("effects")):
        return {}
    name, shown = model.task.effect_name, effects[:row_limit]
    header = [name]
    if len(effects[0]["effects"]) > 1:
        first, *others = model.data.classes
        header = [f"{other} over {first}" for other in others]
    rows = [[e["term"], f"{e['per']:g}", *(f"{v:.3g}" for v in e["effects"])] for e in shown]
    part = f", the strongest {len(shown)} of {len(effects)}" * (len(shown) < len(effects))
    return {f"The saved model is linear. Its {name}s{part}:": [["term", "per", *header], *rows]}


def format_metric(metrics: Scores, key: str) -> str:
    if metrics.get(key) is None:
        return "-"
    format_spec = ".4g" if key in ("rmse", "mae") else ".3f"
    return format_estimate(metrics[key], metrics.get(f"{key}_interval"), format_spec)


def format_verdict(model: TestedModel) -> list[str]:
    result, task = model.result, model.task
    difference, details = result.difference, result.details
    kind = "equivalent" if difference.get("is_equivalent") else difference["verdict"]
    constant, loss_key = task.constant_name, task.loss_metric
    lines = [
        f"Model minus baseline: {_format_differences(difference)}",
        VERDICTS[kind].format(
            metric=DIFFERENCE_FORMATS[difference["metric"]][0],
            baseline=result.baseline["name"],
            constant=constant,
        ),
    ]
    if (scores := result.other_baselines.get(constant)) and scores[loss_key] is not None:
        lines.append(
            f"The {constant} alone has a test {METRICS[loss_key].label} of {scores[loss_key]:.4g}."
        )
    if (border := details.get("border")) and border["reveals_class"]:
        lines.append(
            f"The images' border alone gives an AUC of {border['auc']:.2f}, so the classes "
            "differ by their source or framing. The model's score may say nothing about what the "
            "images show."
        )
    if "sites" in result.test and "auc" in result.test:
        lines.append("The AUC and any C-index compare samples within each site.")
    lines += format_sample_size_warning(task, result.test)
    if gain := details.get("tuning_gain"):
        lines.append(f"{TUNING_VERDICTS[gain['verdict']]}: {_format_differences(gain)}")
    if result.looks > 1:
        lines.append(
            f"This is evaluation {result.looks} on the test split. Choosing among them "
            "inflates the figures."
        )
    return lines


def format_sample_size_warning(task: Task, scores: Scores) -> list[str]:
    lines = []
    if "horizon" in scores and "brier_score" not in scores:
        lines.append(
            f"No scored sample was followed to the horizon, {scores['horizon']:g}, so there are no "
            "scores at that time. A study's --horizon sets it."
        )
    if scores.get("has_too_few_events"):
        size = task.describe_sample_size(scores["smallest_class"])
        lines.append(f"{size}: too few events to conclude much.")
    return lines


def _format_differences(difference: Scores) -> str:
    return ", ".join(
        f"{label} {format_estimate(**difference[key], format_spec=format_spec)}"
        for key, (label, format_spec) in DIFFERENCE_FORMATS.items()
        if key in difference
    )
