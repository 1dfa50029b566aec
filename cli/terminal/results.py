"""Printing what the API returns, as text or as JSON."""

from pathlib import Path
from typing import TYPE_CHECKING

from evohpo.cli.reporting.scores import (
    build_breakdowns,
    build_effect_tables,
    build_metrics_table,
    build_test_table,
    format_sample_size_warning,
    format_test_title,
    format_verdict,
)
from evohpo.cli.reporting.summary import (
    TextTable,
    format_diagnostics,
    format_failures,
    format_headline,
)
from evohpo.cli.terminal.output import (
    format_command,
    print_json,
    print_message,
    print_result,
    render_table,
)

if TYPE_CHECKING:
    from evohpo.cli.api.predict import StudyPrediction
    from evohpo.cli.api.result import StudyResult
    from evohpo.cli.reporting.comparison import Comparison

MAX_PRINTED_EFFECTS = 10


def print_study_result(result: "StudyResult", as_json: bool) -> None:
    if as_json:
        print_json(result.summary)
        return
    summary = result.findings
    lines = format_headline(summary) + format_failures(summary) + format_diagnostics(summary)
    if model := summary.model:
        lines += [format_test_title(model), *render_table(build_test_table(model))]
        lines += _render_tables(
            build_breakdowns(model.task, model.result.test, model.result.subgroups)
        )
        lines += _render_tables(build_effect_tables(model, MAX_PRINTED_EFFECTS))
        lines += [*format_verdict(model), f"Model, trained on {model.result.device}: {model.path}"]
    print_result("\n".join(lines))


def _render_tables(tables: dict[str, TextTable]) -> list[str]:
    return [line for title, table in tables.items() for line in [title, *render_table(table)]]


def print_next_commands(result: "StudyResult") -> None:
    storage, study_name = str(result.database), result.study.study_name
    print_message(f"Next: {format_command('dashboard', storage)}")
    print_message(f"  or: {format_command('recommend', storage, '--study-name', study_name)}")
    print_message(f"  or: {format_command('report', storage, '--study-name', study_name)}")


def print_comparison(comparison: "Comparison", page: Path | None, as_json: bool) -> None:
    if as_json:
        is_timed = comparison.budget_unit == "second"
        print_json(
            {
                "metric": comparison.metric,
                "direction": comparison.direction,
                "trials": max(max(entry["trials"]) for entry in comparison.samplers.values()),
                "seconds": float(comparison.budgets[-1]) if is_timed else None,
                "samplers": comparison.samplers,
                "plot": str(page),
            }
        )
    else:
        print_result("\n".join([comparison.title, *render_table(comparison.table)]))
    print_message(f"The comparison is in {page}")


def print_prediction(prediction: "StudyPrediction", includes_csv: bool, as_json: bool) -> None:
    for message in prediction.messages:
        print_message(message)
    metrics = prediction.metrics
    if as_json:
        row_count = len(prediction.result.samples.names)
        document = {"study": prediction.study_name, "rows": row_count, "scores": metrics}
        print_json(document | {"subgroups": prediction.subgroups, "plots": prediction.plots})
        return
    if includes_csv:
        print_result(prediction.to_csv(), end="")
    if metrics:
        task = prediction.result.task
        lines = [f"Scores on {metrics['rows']} samples:"]
        lines += render_table(build_metrics_table({"model": metrics}))
        lines += _render_tables(build_breakdowns(task, metrics, prediction.subgroups))
        print_message("\n".join([*lines, *format_sample_size_warning(task, metrics)]))
