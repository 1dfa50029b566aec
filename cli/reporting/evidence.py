"""The tables and charts of a model's scores, for a study's report and an external validation."""

from collections.abc import Iterator
from typing import Any

from evohpo.cli.reporting.page import Block, Chart, Table
from evohpo.cli.reporting.scores import METRICS, build_breakdowns, build_class_table
from evohpo.cli.reporting.summary import TextTable
from evohpo.objectives.base import Scores
from evohpo.objectives.evaluation.task import Task
from evosampler.plots import BLUE, GREY, build_figure, build_trace, escape_label

DIAGONAL: dict[str, Any] = {
    "line": {"dash": "dot", "color": GREY},
    "hoverinfo": "skip",
    "showlegend": False,
}
RISK_GROUP_COLORS = ("#009e73", BLUE, "#d55e00")


def build_evidence(
    task: Task,
    table: TextTable,
    scores: Scores,
    subgroups: dict[str, dict[str, Scores]],
    plots: dict[str, Any],
    names: list[str],
) -> Iterator[Block]:
    """`table` has the `scores` beside any other model's, and `names` are the classes'."""
    text = "Brackets hold 95% intervals."
    if "horizon" in scores:
        text += f" The AUC, the Brier score and the calibration are at time {scores['horizon']:g}."
    yield text
    header, *rows = table
    metrics = {metric.label: metric for metric in METRICS.values()}
    explained = [
        [*row, f"{metrics[row[0]].better} is better: {metrics[row[0]].meaning}"] for row in rows
    ]
    yield Table([["", *header[1:], "how to read it"], *explained])
    if "classes" in scores:
        yield "Each class against all the others:"
        yield Table(build_class_table(scores, names))
    for title, breakdown in build_breakdowns(task, scores, subgroups).items():
        yield title
        yield Table(breakdown)
    if "scatter" in plots:
        yield _build_scatter(*plots["scatter"])
    if "survival" in plots:
        yield _build_survival_curves(plots["survival"])
    if "roc" in plots:
        yield _build_roc_curves(plots["roc"], names)
    if "confusion" in scores:
        yield _build_confusion_matrix(scores["confusion"], names)
    if len(scores.get("reliability", ())) > 1:
        yield _build_reliability(scores["reliability"])
    elif "reliability" in scores:
        yield "The test split is too small for a plot of its calibration."
    if "decision_curve" in plots:
        yield _build_decision_curve(**plots["decision_curve"])


def _build_survival_curves(curves: list[dict[str, Any]]) -> Chart:
    traces = []
    for curve, color in zip(curves, RISK_GROUP_COLORS, strict=False):
        name, line = f"{curve['name']} ({curve['rows']:,})", {"color": color}
        times = curve["times"]
        traces += [
            build_trace(times, curve["observed"], name, "lines+markers", line=line),
            build_trace(
                times, curve["predicted"], name, line=line | {"dash": "dash"}, showlegend=False
            ),
        ]
    figure = build_figure(traces, "Survival by predicted risk", "time", "share without the event")
    figure["layout"]["yaxis"]["range"] = [0, 1.02]
    return Chart(
        figure,
        "The scored samples are divided into thirds by their predicted risk. Solid lines are "
        "Kaplan-Meier estimates, and dashed lines the model's mean predictions.",
    )


def _build_decision_curve(thresholds: list[float], benefits: dict[str, list[float]]) -> Chart:
    traces = [build_trace(thresholds, values, escape_label(n)) for n, values in benefits.items()]
    style = {"line": DIAGONAL["line"]}
    traces.append(build_trace([0, thresholds[-1]], [0, 0], "treat none", **style))
    figure = build_figure(traces, "Decision curve", "risk at which to act", "net benefit")
    highest = max(*map(max, benefits.values()), 0.01)
    figure["layout"]["yaxis"]["range"] = [-0.25 * highest, 1.1 * highest]
    return Chart(
        figure,
        "Net benefit is the events found for each sample, less the false alarms weighted by the "
        "odds of the threshold. A model is useful where it is above treating all and none.",
    )


def _build_roc_curves(curves: dict[str, list[dict[str, Any]]], names: list[str]) -> Chart:
    # With a curve for each class, the baseline's would only clutter the chart.
    is_single = len(curves["model"]) == 1
    traces = [
        build_trace(
            curve["false"],
            curve["true"],
            escape_label(model if is_single else names[curve["class"]]),
        )
        for model, class_curves in curves.items()
        for curve in class_curves
        if is_single or model == "model"
    ]
    traces.append(build_trace([0, 1], [0, 1], "chance", **DIAGONAL))
    return Chart(
        build_figure(
            traces, "ROC curve", "false alarms (1 - specificity)", "events found (sensitivity)"
        ),
        "Each point is one decision threshold. Nearer the top left corner is better, and the "
        "dotted line is guessing.",
    )


def _build_confusion_matrix(counts: list[list[int]], names: list[str]) -> Chart:
    labels = list(map(escape_label, names))
    heatmap = {
        **{"type": "heatmap", "x": labels, "y": labels, "z": counts, "texttemplate": "%{z}"},
        **{"colorscale": [[0, "white"], [1, BLUE]], "showscale": False},
        "hovertemplate": "label %{y}, predicted %{x}: %{z}<extra></extra>",
    }
    figure = build_figure([heatmap], "Confusion matrix", "predicted", "true")
    figure["layout"]["xaxis"]["type"] = "category"
    figure["layout"]["yaxis"] |= {"type": "category", "autorange": "reversed"}
    return Chart(
        figure, "Each cell counts test samples. Those on the diagonal were classified correctly."
    )


def _build_reliability(bins: list[list[float]]) -> Chart:
    predicted, observed, _ = zip(*bins, strict=True)
    traces = [
        build_trace(predicted, observed, "model", "lines+markers", showlegend=False),
        build_trace([0, 1], [0, 1], "ideal", **DIAGONAL),
    ]
    return Chart(
        build_figure(traces, "Calibration", "predicted probability", "share that were events"),
        "Test samples are grouped by their predicted probability. On the dotted line, a "
        "prediction of 30% comes true 30% of the time.",
    )


def _build_scatter(values: list[float], predicted: list[float]) -> Chart:
    ends = [min(values), max(values)]
    traces = [
        build_trace(values, predicted, "sample", "markers", opacity=0.6, showlegend=False),
        build_trace(ends, ends, "ideal", **DIAGONAL),
    ]
    return Chart(
        build_figure(traces, "Predicted against true values", "true", "predicted"),
        "Each point is a test sample. Nearer the dotted line is better.",
    )
