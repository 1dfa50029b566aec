"""Repeating a study's whole procedure on the rows of one outer fold."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import optuna

from evohpo.cli.execution.worker_trial import WorkerTrial
from evohpo.cli.studies import optuna_private
from evohpo.cli.studies.known_params import enqueue_baseline
from evohpo.cli.studies.results import fit_trial_model
from evohpo.cli.studies.search import SearchSettings
from evohpo.cli.studies.selection import get_recommendations
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.assessment import Predictions
from evohpo.objectives.objective import Objective


def evaluate_outer_fold(
    objective: Objective, search: SearchSettings, trial_count: int
) -> Predictions:
    """The search starts cold, since known parameters may have been chosen on the test rows."""
    search = replace(search, warm_start=None, cost_budget=None)
    study = optuna.create_study(
        study_name="outer fold",
        direction=objective.direction,
        sampler=search.build_sampler(),
        pruner=search.build_pruner(),
    )
    if not objective.paper:
        enqueue_baseline(study, {})

    def run_trial(trial: optuna.Trial) -> float:
        trial_id = optuna_private.get_trial_id(trial)
        return objective(optuna_private.attach_trial(study, trial_id, False, WorkerTrial))

    study.optimize(run_trial, trial_count)
    if not (recommendations := get_recommendations(study)):
        raise InputError("No trial of an outer fold has completed.")
    with TemporaryDirectory() as directory:
        return objective.test(
            fit_trial_model(study, recommendations[0].trial, objective, Path(directory))
        )
