"""Enqueuing the best trials to run again."""

import optuna

from evohpo.cli.studies.selection import get_current_space, needs_evidence
from evosampler._optuna.reevaluations import (
    CONFIRMATION_KEY,
    INDEX_KEY,
    ORIGINAL_KEY,
    get_final_reevaluations,
    is_reevaluation,
)
from evosampler._recommendation import (
    is_luck_unconfirmed,
    rank_eligible_trials,
    rank_recommendations,
)

FINALIST_COUNT = 3


def enqueue_reevaluations(study: optuna.Study, count: int) -> None:
    """A resume adds only those that are missing."""
    trials = study.get_trials(deepcopy=False)
    search_trials = [trial for trial in trials if not is_reevaluation(trial)]
    space = get_current_space(study)
    finalists = rank_recommendations(search_trials, study.direction, FINALIST_COUNT, space)
    # The model may be wrong to call the best score lucky.
    best = rank_eligible_trials(search_trials, study.directions, space)[:1]
    is_best_missing = best and all(finalist.params != best[0].params for finalist in finalists)
    candidates = [f.trial for f in finalists[: FINALIST_COUNT - bool(is_best_missing)]]
    candidates += best if is_best_missing else []
    final_trials = get_final_reevaluations(trials)
    existing = {(t.user_attrs[ORIGINAL_KEY], t.user_attrs[INDEX_KEY]) for t in final_trials}
    for index in range(1, count + 1):
        for finalist in candidates:
            if (finalist.number, index) not in existing:
                study.enqueue_trial(
                    finalist.params, {ORIGINAL_KEY: finalist.number, INDEX_KEY: index}
                )


def enqueue_confirmation(study: optuna.Study) -> None:
    """Run the best score's configuration once more, if only a model says that it was lucky."""
    if len(study.directions) > 1 or not needs_evidence(study):
        return
    trials, space = study.get_trials(deepcopy=False), get_current_space(study)
    ranked = rank_eligible_trials(trials, study.directions, space)
    is_repeated = ranked and any(t.user_attrs.get(ORIGINAL_KEY) == ranked[0].number for t in trials)
    if ranked and not is_repeated and is_luck_unconfirmed(trials, study.direction, space):
        attributes = {ORIGINAL_KEY: ranked[0].number, INDEX_KEY: 1, CONFIRMATION_KEY: True}
        study.enqueue_trial(ranked[0].params, attributes)
