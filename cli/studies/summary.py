"""A study's result as the JSON object of `study --json`."""

import math
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.directions import get_metric_names
from evohpo.cli.studies.attributes import read_result, read_settings
from evohpo.cli.studies.bounds import find_reached_bounds
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.failures import group_failures
from evohpo.cli.studies.parameter_checks import count_tied_trials
from evohpo.cli.studies.selection import get_best_trials, get_recommendations
from evohpo.cli.studies.trial_counts import count_states

RESULT_KEYS = ("device", "looks", "test", "baseline", "other_baselines", "difference")


def build_summary(study: optuna.Study, database: Database) -> dict[str, Any]:
    trials = study.get_trials(deepcopy=False)
    complete = (trial for trial in trials if trial.state is TrialState.COMPLETE)
    best_trials = list(map(_summarize_trial, get_best_trials(study)))
    settings = read_settings(study)
    summary = {
        "study": study.study_name,
        "metric": ", ".join(study.metric_names or ["value"]),
        "metric_names": get_metric_names(study),
        "directions": [direction.name.lower() for direction in study.directions],
        "trials": count_states(trials),
        "best": next(iter(best_trials), None),
        "has_finite_value": any(all(map(math.isfinite, trial.values)) for trial in complete),
        "recommended": next(iter(get_recommendations(study)), None),
        "stop_reason": settings.get("stop_reason"),
        "failures": group_failures(trials),
        "reached_bounds": list(find_reached_bounds(study)),
        "tied_trials": count_tied_trials(trials),
        "ineffective_parameters": settings.get("ineffective_parameters", []),
        "data": settings.get("data"),
    }
    if len(study.directions) > 1:
        summary["pareto_front"] = best_trials
    if best_trials and (result := read_result(study)):
        summary |= {key: result[key] for key in RESULT_KEYS}
        summary["details"] = result.get("details", {})
        summary["model"] = str(database.displayed_output_directory / result["model"])
        summary["tested_trial"] = result["trial"]
    return summary


def _summarize_trial(trial: FrozenTrial) -> dict[str, Any]:
    value = trial.values if len(trial.values) > 1 else trial.value
    return {"trial": trial.number, "value": value, "params": trial.params}
