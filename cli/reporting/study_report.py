"""A study's HTML report: the question and the answer first, and how they came about last."""

import json
from collections.abc import Iterator
from pathlib import Path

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
    format_gain,
    format_names,
    format_param,
    format_recommendation,
    format_trial_counts,
)
from evohpo.cli.studies.summary import StudySummary

MAX_LISTED_CAUSES = 20


def write_study_report(
    study: optuna.Study, summary: StudySummary, image_directory: Path | None, path: Path
) -> None:
    """Images are embedded only if `image_directory`, the root of the stored results, is given."""
    sections = [
        Section("The question", list(_build_question(summary))),
        Section("The answer", list(_build_answer(study, summary))),
    ]
    if summary.model:
        sections += model_sections.build_sections(summary.model, image_directory)
    sections += [
        Section("Failures", list(_build_failures(summary))),
        Section("The search", list(search_sections.build_search(study, summary))),
        Section("Which settings matter", list(search_sections.build_importances(study))),
        Section("How the settings evolved", list(search_sections.build_evolution(study, summary))),
        Section("Methods", list(_build_methods(summary))),
    ]
    write_page(path, f"Study {study.study_name}", sections)


def _build_question(summary: StudySummary) -> Iterator[Block]:
    yield describe_question(summary)
    if summary.data:
        yield describe_data(summary.data, summary.model)


def _build_answer(study: optuna.Study, summary: StudySummary) -> Iterator[Block]:
    if model := summary.model:
        differences, verdict, *warnings = format_verdict(model)
        yield Callout(f"{verdict} {format_main_scores(model.task, model.result.test)}.")
        yield Callout(get_caveat(model.result), is_warning=True)
        yield from (f"{text.rstrip('.')}." for text in [differences, *warnings])
    running = study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
    if running:
        yield Callout(
            f"Still running: {format_count(len(running), 'trial')}. The answer may change.",
            is_warning=True,
        )
    yield f"Each trial runs one choice of settings. This study has {format_trial_counts(summary)}."
    if summary.front:
        yield from search_sections.build_front(study, summary)
    elif recommended := summary.recommended:
        text = format_recommendation(summary)
        yield text if model else Callout(text)
        yield from format_gain(summary)
        yield Table(
            [
                ["recommended setting", "value"],
                *([name, format_param(value)] for name, value in recommended.params.items()),
            ]
        )
        if recommended.command:
            yield "This command runs it again:"
            yield Code(recommended.command)
    else:
        reason = (
            "every trial failed; the causes follow"
            if summary.failures and not summary.trial_counts["complete"]
            else "no trial has a finite, feasible result"
        )
        yield Callout(f"There is no answer: {reason}.", is_warning=True)
    yield from format_diagnostics(summary)


def _build_failures(summary: StudySummary) -> Iterator[Block]:
    for group in summary.failures[:MAX_LISTED_CAUSES]:
        yield format_failure(group)
        yield from [Code(group.traceback)] if group.traceback else []
    if other_count := len(summary.failures[MAX_LISTED_CAUSES:]):
        yield f"There are {other_count} rarer causes."


def _build_methods(summary: StudySummary) -> Iterator[Block]:
    if not (settings := summary.settings):
        return
    search = {name: value for name, value in settings.search.to_json().items() if name != "space"}
    entries = (settings.scoring | search).items()
    yield Table(
        [
            ["setting", "value"],
            *(
                [name, *mask_arguments([v if isinstance(v, str) else json.dumps(v)])]
                for name, v in entries
            ),
        ]
    )
    if settings.data and settings.data.columns:
        yield f"The model's input columns, in order: {format_names(settings.data.columns)}."
    if settings.command:
        yield "This command made the study:"
        yield Code(settings.command)
    yield describe_methods(summary, settings)
