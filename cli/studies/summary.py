"""What a study has found, for the terminal, the report, the dashboard and `study --json`."""

import json
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.directions import get_metric_names
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.diagnostics import ReachedBound, count_tied_trials, find_reached_bounds
from evohpo.cli.studies.failures import FailureGroup, group_failures
from evohpo.cli.studies.progress import count_states
from evohpo.cli.studies.records import StoredResult, StudySettings, read_result, read_settings
from evohpo.cli.studies.selection import (
    RecommendedTrial,
    get_best_trials,
    get_gain,
    get_params,
    get_recommendations,
)
from evohpo.objectives.base import DataSummary
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.task import Task
from evosampler.analysis import BASELINE_KEY, Gain

RESULT_KEYS = (
    "device",
    "looks",
    "test",
    "baseline",
    "other_baselines",
    "difference",
    "details",
    "subgroups",
)


class ScoredTrial(NamedTuple):
    trial: int
    # With several objectives, a list.
    value: Any
    params: dict[str, Any]


@dataclass(frozen=True)
class TestedModel:
    result: StoredResult
    data: DataSummary
    # As it is shown to the user.
    path: str

    @property
    def has_outer_folds(self) -> bool:
        return self.result.test["method"] in ("nested", "by_group")

    @property
    def task(self) -> Task:
        return create_task(self.data.task, self.data.classes)


@dataclass(frozen=True)
class StudySummary:
    name: str
    # None for a study that another program made.
    settings: StudySettings | None
    metric: str
    metric_names: list[str]
    directions: list[str]
    # By state.
    trial_counts: dict[str, int]
    # The best trial, or the Pareto front.
    best_trials: list[ScoredTrial]
    has_finite_value: bool
    recommended: RecommendedTrial | None
    gain: Gain | None
    # Whether the user gave the baseline, which is otherwise the center of the ranges.
    has_given_baseline: bool
    failures: list[FailureGroup]
    reached_bounds: list[ReachedBound]
    tied_count: int
    model: TestedModel | None

    @property
    def data(self) -> DataSummary | None:
        return self.settings.data if self.settings else None

    @property
    def front(self) -> list[ScoredTrial]:
        return self.best_trials if len(self.directions) > 1 else []

    def to_json(self) -> dict[str, Any]:
        best_trials, settings = [trial._asdict() for trial in self.best_trials], self.settings
        document = {
            "study": self.name,
            "metric": self.metric,
            "metric_names": self.metric_names,
            "directions": self.directions,
            "trials": self.trial_counts,
            "best": next(iter(best_trials), None),
            "has_finite_value": self.has_finite_value,
            "recommended": self.recommended and self.recommended.to_json(),
            "gain": self.gain and json.loads(json.dumps(self.gain._asdict())),
            "stop_reason": settings and settings.stop_reason,
            "failures": [group._asdict() for group in self.failures],
            "reached_bounds": [bound._asdict() for bound in self.reached_bounds],
            "tied_trials": self.tied_count,
            "ineffective_parameters": settings.ineffective_parameters if settings else [],
            "data": self.data and self.data.to_json(),
        }
        if len(self.directions) > 1:
            document["pareto_front"] = best_trials
        if model := self.model:
            document |= {key: getattr(model.result, key) for key in RESULT_KEYS}
            document |= {"model": model.path, "tested_trial": model.result.trial}
        return document


def build_summary(study: optuna.Study, database: Database) -> StudySummary:
    trials = study.get_trials(deepcopy=False)
    complete = (trial for trial in trials if trial.state is TrialState.COMPLETE)
    best_trials = list(map(_summarize_trial, get_best_trials(study)))
    settings, model = read_settings(study), None
    if best_trials and settings and settings.data and (result := read_result(study)):
        path = database.displayed_output_directory / result.model
        model = TestedModel(result, settings.data, str(path))
    recommended = next(iter(get_recommendations(study)), None)
    gain = get_gain(study, recommended)
    return StudySummary(
        name=study.study_name,
        settings=settings,
        metric=", ".join(study.metric_names or ["value"]),
        metric_names=get_metric_names(study),
        directions=[direction.name.lower() for direction in study.directions],
        trial_counts=count_states(trials),
        best_trials=best_trials,
        has_finite_value=any(all(map(math.isfinite, trial.values)) for trial in complete),
        recommended=recommended,
        gain=gain,
        has_given_baseline=bool(
            gain and trials[gain.baseline_trial].user_attrs[BASELINE_KEY] == "given"
        ),
        failures=group_failures(trials),
        reached_bounds=list(find_reached_bounds(study)),
        tied_count=count_tied_trials(trials),
        model=model,
    )


def _summarize_trial(trial: FrozenTrial) -> ScoredTrial:
    value = trial.values if len(trial.values) > 1 else trial.value
    return ScoredTrial(trial.number, value, get_params(trial))
