"""Printing the results of `inspect`, `studies`, `trials` and `recommend`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from evohpo.cli.reporting.summary import (
    format_count,
    format_names,
    format_param,
    format_params,
    format_recommended_value,
    format_tie,
)
from evohpo.cli.terminal.output import print_json, print_message, print_result, render_table

if TYPE_CHECKING:
    from evohpo.cli.api.listing import StudyEntry, TrialEntry
    from evohpo.cli.api.recommend import StudyRecommendations
    from evohpo.objectives.base import DataSummary


def print_reading(data: "DataSummary", as_json: bool) -> None:
    from evohpo.cli.problems.built_in import describe_reading

    if as_json:
        print_json(data.to_json())
        return
    lines = describe_reading(data)
    lines.append(f"  {data.group_count} patients or independent groups.")
    if data.class_counts:
        counts = [[name, str(count)] for name, count in data.class_counts.items()]
        lines += ["Classes:", *render_table(counts)]
    columns_by_role: dict[str, list[str]] = {}
    for name, role in data.roles.items():
        columns_by_role.setdefault(role, []).append(name)
    rows = [[role, format_names(names)] for role, names in sorted(columns_by_role.items())]
    print_result("\n".join(lines + (["Columns:", *render_table(rows)] if rows else [])))


def print_studies(entries: "list[StudyEntry]", as_json: bool) -> None:
    if as_json:
        print_json(list(map(asdict, entries)))
        return
    header = ["study", "objective", "trials", "best value", "state", "last activity"]
    rows = [
        [
            entry.study,
            entry.objective or "-",
            str(sum(entry.trials.values()) - entry.trials["interrupted"]),
            _format_best_value(entry.best_value),
            entry.state,
            entry.last_activity or "-",
        ]
        for entry in entries
    ]
    print_result("\n".join(render_table([header, *rows])) if rows else "There is no study.")


def print_trials(entries: "list[TrialEntry]", as_json: bool) -> None:
    if as_json:
        print_json(list(map(vars, entries)))
        return
    # Rich would take a second for each thousand rows.
    lines = [f"{'trial':>6}  {'state':11}  {'step':>6}  {'value':12}  parameters"]
    for entry in entries:
        values = entry.value if isinstance(entry.value, list) else [entry.value]
        value, step = (
            ", ".join(map(_format_best_value, values)),
            "-" if entry.step is None else entry.step,
        )
        params = format_params(entry.params)
        lines.append(f"{entry.trial:6}  {entry.state:11}  {step:>6}  {value:12}  {params}")
    print_result("\n".join(lines) if entries else "There is no trial.")


def print_recommendations(result: "StudyRecommendations", as_json: bool) -> None:
    if as_json:
        if result.tied_count:
            print_message(format_tie(result.tied_count))
        print_json(result.document)
        return
    front = f": {format_count(len(result.trials), 'trial')} of the Pareto front"
    lines = [f"Study {result.study_name}{front if result.is_front else ''}"]
    lines += [format_tie(result.tied_count)] if result.tied_count else []
    if not result.is_front and result.trials[0].trial != result.best_score_trial:
        lines.append(f"The best score, trial {result.best_score_trial}'s, was probably lucky.")
    lines += result.gain_sentences
    for trial in result.trials:
        lines.append(f"Trial {trial.trial}, {result.metric}: {format_recommended_value(trial)}")
        lines += [f"  {name} = {format_param(value)}" for name, value in trial.params.items()]
        attributes = trial.user_attrs.items()
        shown = [(k, v) for k, v in attributes if k != "command" or not trial.command]
        lines += ["  User attributes:"] if shown else []
        lines += [f"    {name} = {format_param(value)}" for name, value in shown]
        lines += ["  Command:", f"    {trial.command}"] if trial.command else []
    print_result("\n".join(lines))


def _format_best_value(value: Any) -> str:
    if isinstance(value, list):
        return f"front of {len(value)}"
    return "-" if value is None else f"{value:.6g}"
