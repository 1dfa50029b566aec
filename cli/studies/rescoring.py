"""Scoring trials from their logs, once the user has said which number is the score."""

import optuna
from optuna.trial import TrialState

from evohpo.cli.problems.command.evaluation import (
    CHECKPOINT_NAME,
    COMMAND_KEY,
    DIRECTORY_KEY,
    LOG_KEY,
    RESCORED_KEY,
)
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.records import StudySettings, update_settings
from evohpo.cli.studies.selection import enqueue_again
from evosampler import is_interrupted
from evosampler.analysis import BASELINE_KEY, is_reevaluation

# The user attribute of a trial whose score is in question.
UNSCORED_KEY = "unscored"


def record_question(study: optuna.Study, has_scores: bool) -> None:
    directions = [direction.name.lower() for direction in study.directions]
    question = "after scores" if has_scores else "before scores"
    update_settings(study, question=question, question_directions=directions)


def accepts_new_scoring(
    stored: StudySettings, settings: StudySettings, directions: list[str]
) -> bool:
    """Whether the study stopped at a question before it had any score."""
    return (
        stored.question == "before scores"
        and directions in ([], stored.question_directions)
        and stored.objective == settings.objective
    )


def enqueue_rescoring(study: optuna.Study, source: optuna.Study, problem: Problem) -> int:
    """Queue each trial of `source` that ran to its end and that `study` has not scored."""
    known_logs = {
        t.user_attrs.get(LOG_KEY) for t in study.get_trials(deepcopy=False) if not is_interrupted(t)
    }
    finished = {
        trial.user_attrs.get(LOG_KEY): trial
        for trial in source.get_trials(deepcopy=False)
        if (trial.state is TrialState.COMPLETE or UNSCORED_KEY in trial.user_attrs)
        and not is_reevaluation(trial)
    }
    last_log = next(reversed(finished), None)
    trials = [
        t
        for log, t in finished.items()
        if log not in known_logs and problem.can_rescore(t, log == last_log)
    ]
    for trial in trials:
        keys = (COMMAND_KEY, LOG_KEY, DIRECTORY_KEY, CHECKPOINT_NAME, BASELINE_KEY)
        attributes = {key: trial.user_attrs[key] for key in keys if key in trial.user_attrs}
        enqueue_again(study, trial, attributes | {RESCORED_KEY: True})
    return len(trials)
