"""The page of a saved model's scores on new data."""

from pathlib import Path
from typing import Any

from evohpo.cli.reporting.evidence import build_evidence
from evohpo.cli.reporting.page import Block, Callout, Section, write_page
from evohpo.cli.reporting.scores import (
    build_metrics_table,
    format_main_scores,
    format_sample_size_warning,
)
from evohpo.objectives.base import Scores
from evohpo.objectives.evaluation.task import Task


def write_validation_page(
    path: Path,
    task: Task,
    scores: Scores,
    subgroups: dict[str, dict[str, Scores]],
    plots: dict[str, Any],
    messages: list[str],
) -> None:
    answer: list[Block] = [
        Callout(f"{format_main_scores(task, scores)}, on {scores['rows']:,} samples.")
    ]
    warnings = [*messages, *format_sample_size_warning(task, scores)]
    answer += [Callout(text, is_warning=True) for text in warnings]
    table = build_metrics_table({"model": scores})
    evidence = build_evidence(task, table, scores, subgroups, plots, list(task.classes))
    sections = [Section("The answer", answer), Section("The test", list(evidence))]
    write_page(path, "External validation", sections)
