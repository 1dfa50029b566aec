"""The report's sections on a built-in objective's final model."""

import base64
from collections.abc import Iterator
from pathlib import Path

from evohpo.cli.reporting.evidence import build_evidence
from evohpo.cli.reporting.methods import get_class_names
from evohpo.cli.reporting.page import Block, Chart, Images, Section, Table
from evohpo.cli.reporting.scores import (
    DIFFERENCE_FORMATS,
    build_effect_tables,
    build_test_table,
)
from evohpo.cli.reporting.search_sections import build_bar_figure
from evohpo.cli.studies.summary import TestedModel

MAX_SHOWN_COLUMNS, MAX_SHOWN_EFFECTS = 15, 60


def build_sections(model: TestedModel, image_directory: Path | None) -> list[Section]:
    names = get_class_names(model.data, model)
    directory = image_directory and (image_directory / model.result.model).parent
    explanations = [
        *_build_effects(model),
        *_build_columns(model),
        *_build_saliency(model, names, directory),
    ]
    return [
        Section("The test", list(_build_test(model, names))),
        Section("What the model uses", explanations),
        Section("The cohort", list(_build_cohort(model))),
    ]


def _build_test(model: TestedModel, names: list[str]) -> Iterator[Block]:
    result, test = model.result, model.result.test
    subject = "the outer folds' models" if model.has_outer_folds else "the saved model"
    text = (
        f"These scores are of {subject}, on {test['rows']:,} samples, beside simple models "
        "on the same samples."
    )
    if threshold := test.get("decision_threshold"):
        text += (
            f" The positive class is {names[1]}, predicted above a probability of {threshold:.3g}."
        )
        text += " Each fold was scored at its own threshold." * model.has_outer_folds
    yield text
    yield from build_evidence(
        model.task, build_test_table(model), test, result.subgroups, result.plots, names
    )


def _build_effects(model: TestedModel) -> Iterator[Block]:
    for title, table in build_effect_tables(model, MAX_SHOWN_EFFECTS).items():
        yield title
        yield Table(table)
        yield (
            "Each is the change for the given number of units, with the other terms fixed. The "
            "penalty shrinks them towards no effect, so they have no valid confidence interval."
        )


def _build_cohort(model: TestedModel) -> Iterator[Block]:
    if rows := model.result.details.get("cohort"):
        yield "Each cell is a count with its percentage, or a median with its quartiles."
        yield Table(rows)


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
