"""A stored study's current space, and its best trials inside that space."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.trial import FrozenTrial

from evohpo.cli.common.process_tree import join_command
from evohpo.cli.common.redaction import mask_arguments
from evohpo.cli.studies.attributes import (
    read_result,
    read_settings,
)
from evosampler._recommendation import (
    rank_eligible_trials,
    rank_recommendations,
    select_best_trials,
)

# A range must have held for this many trials before its change counts as the user's edit.
MIN_TRIALS_PER_RANGE = 3


class Estimate(NamedTuple):
    trial: FrozenTrial
    value: Any
    interval: tuple[float, float] | None = None
    method: str = "score"


def get_best_trials(study: optuna.Study) -> list[FrozenTrial]:
    trials = study.get_trials(deepcopy=False)
    return select_best_trials(trials, study.directions, get_current_space(study))


def rank_trials(study: optuna.Study) -> list[FrozenTrial]:
    trials = study.get_trials(deepcopy=False)
    return rank_eligible_trials(trials, study.directions, get_current_space(study))


def get_recommendations(study: optuna.Study, count: int | None = None) -> list[dict[str, Any]]:
    """The `count` recommended trials as JSON objects. By default one, or the whole front.

    The summary, `recommend`, the report and the final model all use this.
    """
    scoring = read_settings(study).get("scoring", {})
    if len(study.directions) > 1:
        estimates = [Estimate(trial, trial.values) for trial in get_best_trials(study)[:count]]
    elif scoring.get("protocol") == "paper":  # The papers take the best score.
        estimates = [Estimate(trial, trial.value) for trial in rank_trials(study)[: count or 1]]
    else:
        trials, space = study.get_trials(deepcopy=False), get_current_space(study)
        estimates = [
            Estimate(r.trial, r.estimated_value, r.credible_interval, r.method)
            for r in rank_recommendations(
                trials, study.direction, count or 1, space, needs_evidence(study)
            )
        ]
    is_command = "metric_reduction" in scoring
    return [
        {
            "trial": trial.number,
            "params": trial.params,
            "estimated_value": value,
            "credible_interval": list(interval) if interval else None,
            "method": method,
            "user_attrs": _mask_command(trial.user_attrs),
            **(
                {"command": join_command(mask_arguments(trial.user_attrs["command"]))}
                if is_command and "command" in trial.user_attrs
                else {}
            ),
        }
        for trial, value, interval, method in estimates
    ]


def needs_evidence(study: optuna.Study) -> bool:
    """Whether only a repeated run can overrule the best score.

    The papers never do. A model of format 2 keeps the recommendation from which it was trained.
    """
    is_paper = read_settings(study).get("scoring", {}).get("protocol") == "paper"
    return not is_paper and read_result(study).get("format") != 2


def _mask_command(attributes: dict[str, Any]) -> dict[str, Any]:
    """Format 2 stored a script's arguments with their secrets."""
    command = attributes.get("command")
    is_arguments = isinstance(command, list) and all(isinstance(item, str) for item in command)
    return (
        attributes | {"command": mask_arguments(attributes["command"])}
        if is_arguments
        else attributes
    )


def get_current_space(study: optuna.Study) -> dict[str, BaseDistribution]:
    """A built-in objective's space, or the ranges that a user's objective changed between runs."""
    settings = read_settings(study)
    if space := settings.get("space"):
        return {name: json_to_distribution(text) for name, text in space.items()}
    run_starts = settings.get("run_starts", [])
    if not any(run_starts):
        return {}
    usage = defaultdict(list)
    for trial in study.get_trials(deepcopy=False):
        for name, distribution in trial.distributions.items():
            usage[name].append((trial.number, distribution))
    return {name: uses[-1][1] for name, uses in usage.items() if _was_edited(uses, run_starts)}


def _was_edited(uses: list[tuple[int, BaseDistribution]], run_starts: Sequence[int]) -> bool:
    """A range that depends on another parameter also changes, but within one run."""
    spans = [[number for number, _ in span] for _, span in groupby(uses, key=lambda use: use[1])]
    return len(spans) > 1 and all(
        len(before) >= MIN_TRIALS_PER_RANGE and any(before[-1] < n <= after[0] for n in run_starts)
        for before, after in pairwise(spans)
    )
