"""The sentences and tables that describe a study's summary, for the terminal and the report."""

import keyword
import math
from collections.abc import Sequence
from typing import Any

from evohpo.cli.studies.failures import FailureGroup
from evohpo.cli.studies.selection import RecommendedTrial
from evohpo.cli.studies.summary import ScoredTrial, StudySummary

STOP_REASONS = {
    "trials": "The study has finished its --trials.",
    "trainings": "The study has spent its --trainings.",
    "timeout": "The study ended because --timeout has passed.",
    "cost_budget": "The study ended because no further trial fits its cost_budget.",
    "stagnation": "The study stagnated, with no new best in --max-stagnation-trials.",
    "stop_value": "The study ended because a trial reached --stop-value.",
    "exhausted": "The study ended because every configuration of the space has run.",
    "requested": "The study ended because the objective or the sampler called study.stop().",
}
GAIN_SENTENCES = {
    "better": "The search gained {amount} over {baseline}.",
    "within noise": "The gain over {baseline} is within noise: {amount}.",
    "unconfirmed": (
        "The best score is {amount} better than {baseline}. Too few trials tell whether that is "
        "noise; --reevaluations 2 would."
    ),
    "none": "The search found nothing better than {baseline}.",
}
ESTIMATE_SOURCES = {
    "model": "from a model of the noisy scores",
    "reevaluation": "from its re-evaluations",
}
MAX_LISTED_TRIALS, MAX_LISTED_NAMES = 10, 200

# The first row is the header.
TextTable = list[list[str]]


def format_headline(summary: StudySummary) -> list[str]:
    lines = [f"Study {summary.name}: {_format_states(summary) or 'no finished trial'}"]
    if front := summary.front:
        objectives = ", ".join(
            map(" ".join, zip(summary.directions, summary.metric_names, strict=True))
        )
        shown = (
            f", of which {MAX_LISTED_TRIALS} from end to end"
            if len(front) > MAX_LISTED_TRIALS
            else ""
        )
        lines.append(
            f"{format_count(len(front), 'trial')} on the Pareto front ({objectives}){shown}:"
        )
        for trial in spread_evenly(front, MAX_LISTED_TRIALS):
            lines.append(f"  {_format_score(trial)} {format_params(trial.params)}")
    elif summary.recommended:
        best = summary.best_trials[0]
        lines.append(f"Best {summary.metric}: {_format_score(best)}")
        lines.append(f"  {format_params(best.params)}")
        lines += _format_noise_correction(summary.recommended, best) + format_gain(summary)
    elif summary.has_finite_value:
        lines.append("There is no best trial: none is feasible and inside the current space.")
    elif summary.trial_counts["complete"]:
        lines.append("There is no best trial: none has a finite value.")
    return lines


def format_gain(summary: StudySummary) -> list[str]:
    if not (gain := summary.gain):
        return []
    name = (
        "your baseline" if summary.has_given_baseline else "the baseline, the center of the ranges"
    )
    baseline = f"{name} (trial {gain.baseline_trial}, {gain.baseline_value:.4g})"
    amount = format_estimate(gain.value, gain.interval, ".3g")
    return [GAIN_SENTENCES[gain.verdict].format(baseline=baseline, amount=amount)]


def format_trial_counts(summary: StudySummary) -> str:
    states, total = (
        _format_states(summary),
        format_count(sum(summary.trial_counts.values()), "trial"),
    )
    return f"{total} ({states})" if states else total


def format_recommendation(summary: StudySummary) -> str:
    recommended, best = summary.recommended, summary.best_trials[0]
    assert recommended
    better = "lower" if summary.directions == ["minimize"] else "higher"
    text = (
        f"Trial {recommended.trial} is recommended: {summary.metric} "
        f"{format_recommended_value(recommended)}"
    )
    if recommended.method == "score":
        return f"{text}, where {better} is better."
    text += f", estimated {ESTIMATE_SOURCES[recommended.method]}, where {better} is better."
    luck = "" if recommended.trial == best.trial else ", but was probably lucky"
    return f"{text} The best score is {_format_score(best)}{luck}."


def spread_evenly(items: Sequence[Any], count: int) -> list[Any]:
    """At most `count` items, with the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[round(n * (len(items) - 1) / (count - 1))] for n in range(count)]


def _format_states(summary: StudySummary) -> str:
    return ", ".join(f"{count} {state}" for state, count in summary.trial_counts.items() if count)


def format_diagnostics(summary: StudySummary) -> list[str]:
    """Why the study ended, and what its next run should change."""
    lines = []
    if (settings := summary.settings) and settings.stop_reason:
        lines.append(STOP_REASONS[settings.stop_reason])
    if count := summary.tied_count:
        return [*lines, format_tie(count)]
    if settings and (names := settings.ineffective_parameters):
        lines.append(
            f"{', '.join(names)} had no detectable effect on the score. Check that the objective "
            f"uses {'it' if len(names) == 1 else 'them'}."
        )
    for reached in summary.reached_bounds:
        side, suggestion = reached.bound, reached.suggestion
        advice = "" if suggestion is None else f", such as to {side} = {suggestion}"
        lines.append(
            f"The best trials cluster at the {'lower' if side == 'low' else 'upper'} bound of "
            f"{reached.parameter}, {reached.value}. If values beyond it are valid, widen the "
            f"range{advice}."
        )
    return lines


def format_tie(trial_count: int) -> str:
    return (
        f"All {trial_count} trials tie, so none is better than another. Check that the parameters "
        "reach the training, and that the right metric is read."
    )


def format_failures(summary: StudySummary) -> list[str]:
    groups = summary.failures
    lines = [f"  {format_failure(group)}" for group in groups[:MAX_LISTED_TRIALS]]
    if other_count := sum(len(group.trials) for group in groups[MAX_LISTED_TRIALS:]):
        lines.append(f"  {other_count} with other causes")
    return ["Failures by cause:", *lines] if lines else []


def format_failure(group: FailureGroup) -> str:
    numbers = group.trials
    listed = ", ".join(map(str, numbers[:MAX_LISTED_TRIALS]))
    ellipsis = ", ..." if len(numbers) > MAX_LISTED_TRIALS else ""
    noun = "trial" if len(numbers) == 1 else "trials"
    return f"{len(numbers)} x {group.reason} [{noun} {listed}{ellipsis}]"


def format_recommended_value(recommended: RecommendedTrial) -> str:
    value, interval = recommended.estimated_value, recommended.credible_interval
    if isinstance(value, list):
        return ", ".join(f"{item:.4g}" for item in value)
    return format_estimate(value, None if recommended.method == "score" else interval, ".4g")


def format_estimate(mean: float, interval: Sequence[float] | None, format_spec: str = ".3f") -> str:
    if interval is None or not all(map(math.isfinite, interval)):
        return format(mean, format_spec)
    low, high = interval
    return f"{mean:{format_spec}} ({low:{format_spec}} to {high:{format_spec}})"


def format_names(names: Sequence[str]) -> str:
    other_count = len(names[MAX_LISTED_NAMES:])
    return ", ".join(names[:MAX_LISTED_NAMES]) + f", and {other_count:,} more" * bool(other_count)


def format_count(count: float, noun: str) -> str:
    return f"{count:.10g} {noun}" if count == 1 else f"{count:.10g} {noun}s"


def _format_noise_correction(recommended: RecommendedTrial, best: ScoredTrial) -> list[str]:
    if recommended.method == "score":
        return []
    estimate = f"{format_recommended_value(recommended)}, {ESTIMATE_SOURCES[recommended.method]}"
    if recommended.trial == best.trial:
        return [f"It is recommended. Expect {estimate}."]
    return [
        f"Recommended: trial {recommended.trial}, not the best score, which was probably "
        f"lucky. Expect {estimate}.",
        f"  {format_params(recommended.params)}",
    ]


def _format_score(trial: ScoredTrial) -> str:
    values = trial.value if isinstance(trial.value, list) else [trial.value]
    return f"{', '.join(f'{value:.4g}' for value in values)} (trial {trial.trial})"


def format_params(params: dict[str, Any]) -> str:
    return " ".join(f"{name}={format_param(value)}" for name, value in params.items())


def format_param(value: Any) -> str:
    """Every digit, so that the value can be pasted back. Text is quoted unless it is one word."""
    is_word = isinstance(value, str) and value.isidentifier() and not keyword.iskeyword(value)
    return value if is_word else repr(value)
