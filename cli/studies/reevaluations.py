"""Enqueuing the best trials to run again."""

import optuna

from evohpo.cli.studies.selection import get_current_space
from evosampler._optuna.reevaluations import (
    INDEX_KEY,
    ORIGINAL_KEY,
    get_final_reevaluations,
    is_reevaluation,
)
from evosampler._recommendation import rank_recommendations

FINALIST_COUNT = 3


def enqueue_reevaluations(study: optuna.Study, count: int) -> None:
    """A resume adds only those that are missing."""
    trials = study.get_trials(deepcopy=False)
    search_trials = [trial for trial in trials if not is_reevaluation(trial)]
    space = get_current_space(study)
    finalists = rank_recommendations(search_trials, study.direction, FINALIST_COUNT, space)
    final_trials = get_final_reevaluations(trials)
    existing = {(t.user_attrs[ORIGINAL_KEY], t.user_attrs[INDEX_KEY]) for t in final_trials}
    for index in range(1, count + 1):
        for finalist in finalists:
            if (finalist.number, index) not in existing:
                study.enqueue_trial(
                    finalist.params, {ORIGINAL_KEY: finalist.number, INDEX_KEY: index}
                )
