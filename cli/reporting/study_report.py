"""A study's HTML report: the question and the answer first, and how they came about last."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from evohpo.cli.common.redaction import mask_arguments
from evohpo.cli.reporting import model_sections, search_sections
from evohpo.cli.reporting.methods import (
    describe_data,
    describe_methods,
    describe_question,
    get_caveat,
)
from evohpo.cli.reporting.page import Block, Callout, Code, Section, Table, write_page
from evohpo.cli.reporting.scores import format_main_scores, format_verdict
from evohpo.cli.reporting.summary import (
    format_count,
    format_diagnostics,
    format_failure,
    format_param,
    format_recommendation,
    format_trial_counts,
)
from evohpo.cli.studies.attributes import read_result, read_settings

MAX_LISTED_CAUSES = 20


def write_study_report(
    study: optuna.Study, summary: dict[str, Any], image_directory: Path | None, path: Path
) -> None:
    """Images are embedded only if `image_directory`, the root of the stored results, is given."""
    settings, result = read_settings(study), read_result(study)
    sections = [
        Section("The question", list(_build_question(summary, settings, result))),
        Section("The answer", list(_build_answer(study, summary, settings, result))),
    ]
    if "test" in summary:
        sections += model_sections.build_sections(summary, result, image_directory)
    sections += [
        Section("Failures", list(_build_failures(summary))),
        Section("The search", list(search_sections.build_search(study, summary))),
        Section("Which settings matter", list(search_sections.build_importances(study))),
        Section("How the settings evolved", list(search_sections.build_evolution(study, summary))),
        Section("Methods", list(_build_methods(summary, settings, result))),
    ]
    write_page(path, f"Study {study.study_name}", sections)


def _build_question(
    summary: dict[str, Any], settings: dict[str, Any], result: dict[str, Any]
) -> Iterator[Block]:
    yield describe_question(summary, settings, result)
    if summary["data"]:
        yield describe_data(summary["data"], result)


def _build_answer(
    study: optuna.Study, summary: dict[str, Any], settings: dict[str, Any], result: dict[str, Any]
) -> Iterator[Block]:
    if "test" in summary:
        differences, verdict, *warnings = format_verdict(summary)
        yield Callout(f"{verdict} {format_main_scores(summary['test'])}.")
        yield Callout(get_caveat(summary), is_warning=True)
        yield from (f"{text.rstrip('.')}." for text in [differences, *warnings])
    running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
    if running:
        yield Callout(
            f"Still running: {format_count(len(running), 'trial')}. The answer may change.",
            is_warning=True,
        )
    yield f"Each trial runs one choice of settings. This study has {format_trial_counts(summary)}."
    if summary.get("pareto_front"):
        yield from search_sections.build_front(study, summary)
    elif recommended := summary["recommended"]:
        text = format_recommendation(summary)
        yield text if "test" in summary else Callout(text)
        yield Table(
            [
                ["recommended setting", "value"],
                *([name, format_param(value)] for name, value in recommended["params"].items()),
            ]
        )
        if "command" in recommended:
            yield "This command runs it again:"
            yield Code(recommended["command"])
    else:
        reason = (
            "every trial failed; the causes follow"
            if summary["failures"] and not summary["trials"]["complete"]
            else "no trial has a finite, feasible result"
        )
        yield Callout(f"There is no answer: {reason}.", is_warning=True)
    yield from format_diagnostics(summary)


def _build_failures(summary: dict[str, Any]) -> Iterator[Block]:
    for group in summary["failures"][:MAX_LISTED_CAUSES]:
        yield format_failure(group)
        yield from [Code(group["traceback"])] if group["traceback"] else []
    if other_count := len(summary["failures"][MAX_LISTED_CAUSES:]):
        yield f"There are {other_count} rarer causes."


def _build_methods(
    summary: dict[str, Any], settings: dict[str, Any], result: dict[str, Any]
) -> Iterator[Block]:
    if not settings:
        return
    search = {name: value for name, value in settings["search"].items() if name != "space"}
    entries = (settings["scoring"] | search).items()
    yield Table(
        [
            ["setting", "value"],
            *(
                [name, *mask_arguments([v if isinstance(v, str) else json.dumps(v)])]
                for name, v in entries
            ),
        ]
    )
    if columns := (settings["data"] or {}).get("columns"):
        yield f"The model's input columns, in order: {', '.join(columns)}."
    if "command" in settings:
        yield "This command made the study:"
        yield Code(*mask_arguments([settings["command"]]))  # Format 2 stored secrets.
    yield describe_methods(summary, settings, result)
