"""The report's sections on a built-in objective's final model."""

import base64
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evohpo.cli.reporting.methods import get_class_names
from evohpo.cli.reporting.page import Block, Chart, Images, Section, Table
from evohpo.cli.reporting.scores import (
    DIFFERENCE_FORMATS,
    METRICS,
    build_class_table,
    build_test_table,
)
from evohpo.cli.reporting.search_sections import build_bar_figure
from evohpo.cli.studies.summary import TestedModel
from evosampler.plots import BLUE, GREY, build_figure, build_trace, escape_label

DIAGONAL: dict[str, Any] = {
    "line": {"dash": "dot", "color": GREY},
    "hoverinfo": "skip",
    "showlegend": False,
}
MAX_SHOWN_COLUMNS = 15


def build_sections(model: TestedModel, image_directory: Path | None) -> list[Section]:
    names = get_class_names(model.data, model)
    directory = image_directory and (image_directory / model.result.model).parent
    explanations = [*_build_columns(model), *_build_saliency(model, names, directory)]
    return [
        Section("The test", list(_build_test(model, names))),
        Section("What the model uses", explanations),
    ]


def _build_test(model: TestedModel, names: list[str]) -> Iterator[Block]:
    test, plots = model.result.test, model.result.plots
    text = (
        f"These scores are of the saved model, on {test['rows']:,} samples, beside simple models "
        "on the same samples."
    )
    if threshold := test.get("decision_threshold"):
        text += (
            f" The positive class is {names[1]}, predicted above a probability of {threshold:.3g}."
        )
    yield f"{text} Brackets hold 95% intervals."
    header, *rows = build_test_table(model)
    metrics = {metric.label: metric for metric in METRICS.values()}
    explained = [
        [*row, f"{metrics[row[0]].better} is better: {metrics[row[0]].meaning}"] for row in rows
    ]
    yield Table([["", *header[1:], "how to read it"], *explained])
    if "classes" in test:
        yield "Each class against all the others:"
        yield Table(build_class_table(test, names))
    if "scatter" in plots:
        yield _build_scatter(*plots["scatter"])
    if "roc" in plots:
        yield _build_roc_curves(plots["roc"], names)
    if "confusion" in test:
        yield _build_confusion_matrix(test["confusion"], names)
    if len(test.get("reliability", ())) > 1:
        yield _build_reliability(test["reliability"])
    elif "reliability" in test:
        yield "The test split is too small for a plot of its calibration."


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


def _build_columns(model: TestedModel) -> Iterator[Block]:
    if entries := model.result.details.get("column_importances", [])[:MAX_SHOWN_COLUMNS]:
        bars = {e["column"]: (e["mean"], *(e["interval"] or [e["mean"]] * 2)) for e in entries}
        loss = DIFFERENCE_FORMATS[model.task.loss_difference][0]
        yield Chart(
            build_bar_figure(bars, "Column importances", f"rise in test {loss}"),
            "A longer bar means that the model does worse when that column is shuffled; whiskers "
            "are 95% intervals. This shows reliance, not cause, and related columns share it.",
        )


def _build_saliency(
    model: TestedModel, names: list[str], directory: Path | None
) -> Iterator[Block]:
    if not directory:
        if model.result.details.get("saliency"):
            yield (
                "The maps of where the model looks show patients' images, so they are left out. "
                "evohpo report --include-images adds them."
            )
        return
    records = [
        r
        for r in model.result.details.get("saliency", [])
        if (directory / Path(r["file"]).name).is_file()
    ]
    if records:
        yield (
            "Orange marks the evidence for the model's call (Grad-CAM). If it lies on text, "
            "edges or devices, the model has learned a shortcut."
        )
    for is_right, adjective in [(True, "right"), (False, "wrong")] if records else []:
        items = [
            (
                base64.b64encode((directory / Path(record["file"]).name).read_bytes()).decode(),
                f"Label {names[record['label']]}, predicted {names[record['predicted']]} "
                f"({record['probability']:.0%})",
            )
            for record in records
            if (record["label"] == record["predicted"]) == is_right
        ]
        yield f"Its most confident {adjective} calls:" if items else f"It made no {adjective} call."
        yield Images(items)
