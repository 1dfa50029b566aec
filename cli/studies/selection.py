"""A study's best trials inside its current space, and running them again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.process_tree import join_command
from evohpo.cli.common.redaction import mask_arguments
from evohpo.cli.studies.optuna_private import GIVEN_PARAMS_KEY, enqueue_with_attributes
from evohpo.cli.studies.records import (
    read_result,
    read_settings,
)
from evosampler import Recommendation
from evosampler.analysis import (
    BASELINE_KEY,
    CONFIRMATION_KEY,
    INDEX_KEY,
    ORIGINAL_KEY,
    Gain,
    estimate_gain,
    get_final_reevaluations,
    is_luck_unconfirmed,
    is_reevaluation,
    rank_eligible_trials,
    rank_recommendations,
    select_best_trials,
)

# A range must have held for this many trials before its change counts as the user's edit.
MIN_TRIALS_PER_RANGE = 3
# A baseline's user attribute: its values that no distribution of the study can hold.
UNSTORED_KEY = "other_params"
FINALIST_COUNT = 3


@dataclass(frozen=True)
class RecommendedTrial:
    trial: int
    params: dict[str, Any]
    # With several objectives, a list.
    estimated_value: Any
    credible_interval: list[float] | None
    method: str
    user_attrs: dict[str, Any]
    # For a script, what runs the trial again.
    command: str | None

    def to_json(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value or key != "command"}


def get_params(trial: FrozenTrial) -> dict[str, Any]:
    return {**trial.params, **trial.user_attrs.get(UNSTORED_KEY, {})}


def enqueue_again(study: optuna.Study, trial: FrozenTrial, attributes: dict[str, Any]) -> None:
    if BASELINE_KEY in trial.user_attrs:
        enqueue_with_attributes(
            study, attributes, {GIVEN_PARAMS_KEY: trial.system_attrs[GIVEN_PARAMS_KEY]}
        )
    else:
        study.enqueue_trial(trial.params, attributes)


def get_best_trials(study: optuna.Study) -> list[FrozenTrial]:
    trials = study.get_trials(deepcopy=False)
    return select_best_trials(trials, study.directions, get_current_space(study))


def rank_trials(study: optuna.Study) -> list[FrozenTrial]:
    trials = study.get_trials(deepcopy=False)
    return rank_eligible_trials(trials, study.directions, get_current_space(study))


def get_recommendations(study: optuna.Study, count: int | None = None) -> list[RecommendedTrial]:
    """The `count` recommended trials. By default one, or the whole front.

    The summary, `recommend`, the report and the final model all use this.
    """
    settings = read_settings(study)
    is_command = bool(settings and "metric_reduction" in settings.scoring)

    def build_entry(
        trial: FrozenTrial, value: Any, interval: Any = None, method: str = "score"
    ) -> RecommendedTrial:
        attributes = _mask_command(trial.user_attrs)
        has_command = is_command and "command" in attributes
        command = join_command(attributes["command"]) if has_command else None
        bounds = list(interval) if interval else None
        return RecommendedTrial(
            trial.number, get_params(trial), value, bounds, method, attributes, command
        )

    if len(study.directions) > 1:
        return [build_entry(trial, trial.values) for trial in get_best_trials(study)[:count]]
    if settings and settings.follows_paper:  # The papers take the best score.
        return [build_entry(trial, trial.value) for trial in rank_trials(study)[: count or 1]]
    ranked = _rank_recommendations(study, count or 1)
    return [build_entry(r.trial, r.estimated_value, r.credible_interval, r.method) for r in ranked]


def _rank_recommendations(study: optuna.Study, count: int) -> list[Recommendation]:
    trials, space = study.get_trials(deepcopy=False), get_current_space(study)
    # A study from before baselines keeps the recommendation that it had without its pruned trials.
    uses_pruned = any(BASELINE_KEY in trial.user_attrs for trial in trials)
    return rank_recommendations(
        trials, study.direction, count, space, needs_evidence(study), uses_pruned
    )


def get_gain(study: optuna.Study, recommended: RecommendedTrial | None) -> Gain | None:
    if not recommended or len(study.directions) > 1:
        return None
    trials = study.get_trials(deepcopy=False)
    trial = trials[recommended.trial]
    choice = Recommendation(
        trial.number, trial.params, recommended.estimated_value, None, recommended.method, trial
    )
    return estimate_gain(trials, study.direction, choice)


def needs_evidence(study: optuna.Study) -> bool:
    """Whether only a repeated run can overrule the best score.

    The papers never do. A stored model keeps the recommendation from which it was trained.
    """
    settings, result = read_settings(study), read_result(study)
    return not (settings and settings.follows_paper) and not (
        result and result.selection == "model"
    )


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
    if not (settings := read_settings(study)):
        return {}
    if settings.space:
        return {name: json_to_distribution(text) for name, text in settings.space.items()}
    if not any(run_starts := settings.run_starts):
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
    baselines = [
        t for t in search_trials if BASELINE_KEY in t.user_attrs and t.state is TrialState.COMPLETE
    ]
    candidates += [t for t in baselines[-1:] if t.number not in [c.number for c in candidates]]
    final_trials = get_final_reevaluations(trials)
    existing = {(t.user_attrs[ORIGINAL_KEY], t.user_attrs[INDEX_KEY]) for t in final_trials}
    for index in range(1, count + 1):
        for finalist in candidates:
            if (finalist.number, index) not in existing:
                enqueue_again(study, finalist, {ORIGINAL_KEY: finalist.number, INDEX_KEY: index})


def enqueue_confirmation(study: optuna.Study) -> None:
    """Run the best score's configuration once more, if only a model says that it was lucky."""
    if len(study.directions) > 1 or not needs_evidence(study):
        return
    trials, space = study.get_trials(deepcopy=False), get_current_space(study)
    ranked = rank_eligible_trials(trials, study.directions, space)
    is_repeated = ranked and any(t.user_attrs.get(ORIGINAL_KEY) == ranked[0].number for t in trials)
    if ranked and not is_repeated and is_luck_unconfirmed(trials, study.direction, space):
        attributes = {ORIGINAL_KEY: ranked[0].number, INDEX_KEY: 1, CONFIRMATION_KEY: True}
        enqueue_again(study, ranked[0], attributes)
