"""Every use of Optuna's private interface and keys by this package. Submodules have the storages.

A trial is created in the main process and run in a worker, which `Study.optimize` cannot do.
"""

import copy
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from evosampler.analysis import get_enqueued_params

# The system attribute of a trial that evohpo started. Its value is the id of the job.
OWNER_KEY = "evohpo:started"
# The system attribute of a baseline, or of its re-evaluation: the values that the user has given.
GIVEN_PARAMS_KEY = "evohpo:given"
# A job can be preempted many times in one training.
MAX_RETRIES = 100
# optuna-dashboard joins the values of a figure's numbered keys.
DASHBOARD_FIGURE_KEY, DASHBOARD_CHUNK_LENGTH = "dashboard:plot_data:{}:", 2045


def get_trial_id(trial: optuna.Trial | FrozenTrial) -> int:
    return trial._trial_id


def ignore_finished_trial() -> suppress:
    """Another command can finish a trial at any moment, having taken it for stale."""
    return suppress(optuna.exceptions.UpdateFinishedTrialError)


def start_trial(study: optuna.Study, queued: list[FrozenTrial], job_id: str) -> int:
    """Start a trial of `queued`, or else a new one, and return its id.

    This saves `ask` its two reads, and stores the owner before the trial is running.
    """
    storage = study._storage
    while queued:
        trial_id = queued.pop(0)._trial_id
        with ignore_finished_trial():
            if storage.get_trial(trial_id).state is TrialState.WAITING:
                storage.set_trial_system_attr(trial_id, OWNER_KEY, job_id)
                if storage.set_trial_state_values(trial_id, TrialState.RUNNING):
                    return trial_id
    template = optuna.create_trial(state=TrialState.RUNNING, system_attrs={OWNER_KEY: job_id})
    return storage.create_new_trial(study._study_id, template)


def attach_trial(
    study: optuna.Study, trial_id: int, is_stateless: bool, trial_class: type[optuna.Trial]
) -> optuna.Trial:
    """Open a trial that another process created. The storage's cache must see it before a write."""
    study._thread_local.cached_all_trials = None
    trial = trial_class(study, trial_id)
    # Our samplers read the study as they propose, unless the trial came from the queue.
    if is_stateless and trial._cached_frozen_trial.system_attrs.keys() <= {OWNER_KEY}:
        _ = trial.relative_params
    else:
        study._get_trials(deepcopy=False, use_cache=True)
    return trial


def read_frozen_trial(trial: optuna.Trial) -> FrozenTrial:
    """The trial with its system attributes, read in one query."""
    frozen_trial = copy.copy(trial._cached_frozen_trial)
    frozen_trial.system_attrs = trial.storage.get_trial_system_attrs(trial._trial_id)
    return frozen_trial


def finish_trial(trial: optuna.Trial, state: TrialState, values: list[float] | None) -> None:
    """As `Study.tell`, without its two reads where the values are already known."""
    with ignore_finished_trial():
        if state is not TrialState.COMPLETE:
            trial.study.tell(trial, state=state, skip_if_finished=True)
            return
        try:
            trial.study.sampler.after_trial(trial.study, trial._cached_frozen_trial, state, values)
        finally:
            trial.storage.set_trial_state_values(trial._trial_id, state, values)


def get_study_id(study: optuna.Study) -> int:
    return study._study_id


def enqueue_retry(study: optuna.Study, trial: FrozenTrial) -> None:
    """Queue the trial's configuration once more, if it has one."""
    if trial.params or get_enqueued_params(trial) or GIVEN_PARAMS_KEY in trial.system_attrs:
        trial.system_attrs.pop(OWNER_KEY, None)
        with warnings.catch_warnings(action="ignore"):  # Optuna calls this experimental.
            optuna.storages.RetryHeartbeatStaleTrialCallback(max_retry=MAX_RETRIES)(study, trial)


@contextmanager
def allow_study_stop(study: optuna.Study) -> Iterator[None]:
    """Let an objective call `study.stop()`, as it can inside `optimize`."""
    study._thread_local.in_optimize_loop = True
    try:
        yield
    finally:
        study._thread_local.in_optimize_loop = False


def pop_stop_request(study: optuna.Study) -> bool:
    is_requested, study._stop_flag = study._stop_flag, False
    return is_requested


def contains_internal(distribution: BaseDistribution, value: float) -> bool:
    return distribution._contains(value)


def save_dashboard_figure(study: optuna.Study, figure_id: str, text: str) -> None:
    """As `save_plotly_graph_object`, whose imports take longer than a short study."""
    storage, prefix = study._storage, DASHBOARD_FIGURE_KEY.format(figure_id)
    stored = storage.get_study_system_attrs(study._study_id)
    chunks = {key: "" for key in stored if key.startswith(prefix)}
    for index, start in enumerate(range(0, len(text), DASHBOARD_CHUNK_LENGTH)):
        chunks[f"{prefix}{index}"] = text[start : start + DASHBOARD_CHUNK_LENGTH]
    for key, chunk in chunks.items():
        if stored.get(key) != chunk:
            storage.set_study_system_attr(study._study_id, key, chunk)


def compute_hypervolume(front: Any, reference_point: Any) -> float:
    from optuna import _hypervolume

    return _hypervolume.compute_hypervolume(front, reference_point)


def has_automatic_min_resource(pruner: Any) -> bool:
    """Halving stores "auto" as None, and Hyperband's default is 1."""
    default = 1 if isinstance(pruner, optuna.pruners.HyperbandPruner) else None
    return bool(pruner._min_resource == default)


def set_min_resource(pruner: Any, step: int) -> None:
    pruner._min_resource = step


def enqueue_with_attributes(
    study: optuna.Study, user_attrs: dict[str, Any], system_attrs: dict[str, Any]
) -> None:
    attributes = {"fixed_params": {}, **system_attrs}
    study.add_trial(
        optuna.create_trial(
            state=TrialState.WAITING, user_attrs=user_attrs, system_attrs=attributes
        )
    )


class FixableTrial(optuna.Trial):
    """A trial whose values can be fixed as the objective asks for them."""

    def choose_value(self, name: str, distribution: BaseDistribution) -> tuple[Any, bool] | None:
        """The value, and whether the study can store it. None leaves it to the sampler."""
        raise NotImplementedError

    def _suggest(self, name: str, distribution: BaseDistribution) -> Any:
        if (choice := self.choose_value(name, distribution)) is None:
            return super()._suggest(name, distribution)
        if not choice[1]:
            return choice[0]
        self._fixed_params = self._fixed_params | {name: choice[0]}
        with warnings.catch_warnings(action="ignore"):  # It may lie outside the range.
            return super()._suggest(name, distribution)

    @property
    def initial_system_attrs(self) -> dict[str, Any]:
        return self._cached_frozen_trial.system_attrs

    def set_unstored_attr(self, key: str, value: Any) -> None:
        """The pruner sees it, and the storage is spared a write in each step."""
        self._cached_frozen_trial.user_attrs[key] = value
