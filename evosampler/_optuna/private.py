"""Every use of Optuna's private interface."""

import copy
from collections.abc import Sequence
from typing import Any

from optuna.distributions import BaseDistribution
from optuna.study import Study, StudyDirection
from optuna.study._multi_objective import _get_pareto_front_trials_by_trials
from optuna.trial import FrozenTrial, Trial

# Where Optuna's samplers store the result of their `constraints_func`.
CONSTRAINTS_KEY = "constraints"


def get_constraints(trial: FrozenTrial) -> dict[str, float]:
    """Optuna 4 has no `FrozenTrial.constraints`, and only those of a `constraints_func`."""
    if hasattr(trial, "constraints"):
        return dict(trial.constraints)
    return {str(i): value for i, value in enumerate(trial.system_attrs.get(CONSTRAINTS_KEY) or ())}


def get_all_trials(study: Study) -> list[FrozenTrial]:
    """The stored trials, uncopied. Under Hyperband, `get_trials` shows only one bracket."""
    return study._get_trials(deepcopy=False, use_cache=False)


def set_system_attr(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def get_study_identity(study: Study) -> tuple[object, int]:
    """Equal for the temporary study objects that Hyperband creates for each hook."""
    return study._storage, study._study_id


def get_enqueued_params(trial: FrozenTrial) -> dict[str, Any]:
    params: dict[str, Any] = trial.system_attrs.get("fixed_params", {})
    return params


def is_enqueued(trial: FrozenTrial) -> bool:
    return "fixed_params" in trial.system_attrs


def get_original_number(trial: FrozenTrial) -> int:
    """The number of the trial that this one retries, or else its own."""
    return int(trial.system_attrs.get("failed_trial", trial.number))


def get_pareto_front(
    trials: Sequence[FrozenTrial], directions: Sequence[StudyDirection]
) -> list[FrozenTrial]:
    return _get_pareto_front_trials_by_trials(trials, directions)


def contains(distribution: BaseDistribution, value: Any) -> bool:
    try:
        return distribution._contains(distribution.to_internal_repr(value))
    except ValueError:
        return False


def suggest(trial: Trial, name: str, distribution: BaseDistribution) -> Any:
    return trial._suggest(name, distribution)


def set_param(
    study: Study, trial: FrozenTrial, name: str, distribution: BaseDistribution, value: Any
) -> None:
    """Record a value that the sampler did not choose."""
    internal = distribution.to_internal_repr(value)
    study._storage.set_trial_param(trial._trial_id, name, internal, distribution)


def set_user_attr(study: Study, trial: Trial | FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_user_attr(trial._trial_id, key, value)


def read_sampled_trial(trial: Trial) -> FrozenTrial:
    """The stored trial, after the sampler has made its proposal, which Optuna otherwise delays."""
    if not is_enqueued(trial._cached_frozen_trial):
        _ = trial.relative_params
    return trial.storage.get_trial(trial._trial_id)


def refresh_system_attrs(study: Study, trial: FrozenTrial) -> FrozenTrial:
    """A running trial's own copy lacks what its sampler has stored since it started."""
    trial = copy.copy(trial)
    trial.system_attrs = study._storage.get_trial_system_attrs(trial._trial_id)
    return trial
