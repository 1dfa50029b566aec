"""The samplers as a KerasTuner search. Needs the `keras-tuner` extra."""

import os
import uuid
from pathlib import Path
from typing import Any

import keras_tuner
import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.validation import validate_format_version
from evosampler._hyperparameters import (
    RecordingHyperParameters,
    to_optuna_parameter,
    to_optuna_params,
)
from evosampler._optuna.private import set_param, set_system_attr, set_user_attr, suggest
from evosampler._optuna.trials import INTERRUPTED, UNUSED_PARAMS_KEY, is_interrupted
from evosampler._samplers import EvoSampler

__all__ = ["EvoOracle", "EvoTuner"]

STATE_FORMAT = 1
# The user attribute that holds an Optuna trial's search id and KerasTuner trial id.
TRIAL_LINK_KEY = "keras_tuner_trial"
# KerasTuner's default of 3 is soon reached when the optimum borders a failing region.
MAX_CONSECUTIVE_FAILURES = 10


class EvoOracle(keras_tuner.Oracle):  # type: ignore[misc]
    """An Oracle that asks an Optuna study for each trial, and tells it the score.

    Args:
        objective: As for any KerasTuner oracle.
        max_trials: The search also ends when every configuration has been tried.
        seed: Seeds the default sampler.
        sampler: Any evosampler sampler; by default an EvoSampler.
        storage: An Optuna storage or its URL; by default a journal in the project directory.
        study_name: By default the project's name with a suffix. An existing study's trials
            guide the search, and `overwrite=True` does not delete them.
        max_consecutive_failed_trials: The number of consecutive failures that ends the search.
        **settings: The other arguments of `keras_tuner.Oracle`.

    Example:
        >>> import keras_tuner, tempfile
        >>> class Search(keras_tuner.Tuner):
        ...     def run_trial(self, trial, **settings):
        ...         return trial.hyperparameters.Float("x", -1, 1) ** 2
        >>> tuner = Search(EvoOracle(max_trials=5, seed=0), directory=tempfile.mkdtemp())
        >>> tuner.search(verbose=0)
        >>> len(tuner.oracle.study.trials)
        5
    """

    def __init__(
        self,
        objective: Any = None,
        max_trials: int = 10,
        seed: int | None = None,
        *,
        sampler: optuna.samplers.BaseSampler | None = None,
        storage: str | optuna.storages.BaseStorage | None = None,
        study_name: str | None = None,
        max_consecutive_failed_trials: int = MAX_CONSECUTIVE_FAILURES,
        **settings: Any,
    ) -> None:
        super().__init__(
            objective,
            max_trials,
            seed=seed,
            max_consecutive_failed_trials=max_consecutive_failed_trials,
            **settings,
        )
        if seed is not None:
            self.seed = seed  # KerasTuner takes 0 to mean a random seed.
        self._sampler, self._storage, self._study_name = sampler, storage, study_name
        self._study: optuna.Study | None = None
        self._search_id, self._was_reloaded = uuid.uuid4().hex[:8], False
        # From a KerasTuner trial's id to its Optuna trial's number.
        self._trial_numbers: dict[str, int] = {}
        self._told_count = 0
        # These may be read through `hp.values`, which leaves no record.
        self._never_read_names = {
            hyperparameter.name for hyperparameter in self.hyperparameters.space
        }

    @property
    def study(self) -> optuna.Study:
        """The underlying Optuna study. It contains every ended trial of the KerasTuner project."""
        if self._study is None:
            self._study, self._told_count = self._open_study(), 0
            self._link_trials(self._study)
            # A reload finds the study by the id. A read-only oracle must not save stale state.
            if not self._was_reloaded:
                self.save()
        while self._told_count < len(self.end_order):
            self._tell(self._study, self.trials[self.end_order[self._told_count]])
            self._told_count += 1
        return self._study

    @keras_tuner.synchronized  # type: ignore[untyped-decorator]
    def create_trial(self, tuner_id: str) -> Any:
        trial = super().create_trial(tuner_id)
        trial.hyperparameters = RecordingHyperParameters.from_plain(trial.hyperparameters)
        return trial

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        optuna_trial, values = self._ask(trial_id)
        if values and values in (trial.hyperparameters.values for trial in self.trials.values()):
            _mark_interrupted(self.study, optuna_trial, "It repeats an earlier trial.")
            # Untried configurations may remain. If so, `_tell` adds the trial when it ends.
            values = self._random_values()
        else:
            self._trial_numbers[trial_id] = optuna_trial.number
        return {"status": "STOPPED" if values is None else "RUNNING", "values": values}

    @keras_tuner.synchronized  # type: ignore[untyped-decorator]
    def end_trial(self, trial: Any) -> None:
        try:
            super().end_trial(trial)
        finally:
            _ = self.study  # Syncs the study, even for the failure that ends the search.

    def get_state(self) -> dict[str, Any]:
        return {
            **super().get_state(),
            "evosampler": {"format": STATE_FORMAT, "id": self._search_id},
        }

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self._study = None
        # A project saved by another oracle class has no such key.
        if saved_state := state.get("evosampler"):
            validate_format_version(saved_state["format"], STATE_FORMAT, "this KerasTuner project")
            self._search_id, self._was_reloaded = saved_state["id"], True

    def _record_values(self, trial: Any) -> None:
        # KerasTuner drops or redraws a value whose name also occurs in an inactive branch.
        hyperparameters = trial.hyperparameters
        selected = {
            name: value
            for name, value in hyperparameters.values.items()
            if hyperparameters.is_active(name)
        }
        super()._record_values(trial)
        hyperparameters.values.update(selected)

    def _open_study(self) -> optuna.Study:
        direction: Any = "maximize" if self.objective.direction == "max" else "minimize"
        path = str(Path(self._project_dir, "optuna.journal"))
        storage = self._storage
        if not storage:
            backend = JournalFileBackend(path, JournalFileOpenLock(path))
            storage = optuna.storages.JournalStorage(backend)
        study = optuna.create_study(
            storage=storage,
            sampler=self._sampler or EvoSampler(seed=self.seed),
            study_name=self._study_name or f"{self._project_name}-{self._search_id}",
            direction=direction,
            load_if_exists=True,
        )
        stored_directions = [stored.name.lower() for stored in study.directions]
        if stored_directions != [direction]:
            raise ValueError(
                f"Cannot use study {study.study_name!r}: {self.objective.name} needs direction "
                f"{direction}, but the stored value is {', '.join(stored_directions)}. "
                "Pass a different study_name."
            )
        return study

    def _link_trials(self, study: optuna.Study) -> None:
        self._trial_numbers = {}
        for trial in study.get_trials(deepcopy=False):
            search_id, trial_id = trial.user_attrs.get(TRIAL_LINK_KEY, (None, None))
            if search_id != self._search_id or is_interrupted(trial):
                continue
            if trial_id in self.start_order:
                self._trial_numbers[trial_id] = trial.number
            elif not trial.state.is_finished():
                _mark_interrupted(study, trial, "The search stopped before it ran.")

    def _ask(self, trial_id: str) -> tuple[optuna.Trial, dict[str, Any]]:
        optuna_trial, selected = self.study.ask(), keras_tuner.HyperParameters()
        optuna_trial.set_user_attr(TRIAL_LINK_KEY, [self._search_id, trial_id])
        # Parents first: from a remote worker, they arrive sorted by type.
        for hyperparameter in sorted(self.hyperparameters.space, key=lambda h: len(h.conditions)):
            selected.merge([hyperparameter])
            if selected.is_active(hyperparameter):
                parameter = to_optuna_parameter(hyperparameter)
                value = suggest(optuna_trial, parameter.name, parameter.distribution)
                selected.values[hyperparameter.name] = parameter.to_keras(value)
        return optuna_trial, selected.values

    def _tell(self, study: optuna.Study, trial: Any) -> None:
        number = self._trial_numbers.get(trial.trial_id)
        stored = None if number is None else study.get_trials(deepcopy=False)[number]
        value = float(trial.score) if trial.status == "COMPLETED" else None
        state = TrialState.FAIL if value is None else TrialState.COMPLETE
        if stored and stored.state is state:
            return
        params, distributions = to_optuna_params(trial.hyperparameters, self.hyperparameters)
        values = trial.hyperparameters.values
        # A reload runs the failure that ended a search again, and it may then succeed.
        if stored is None or stored.state.is_finished():
            attrs = {TRIAL_LINK_KEY: [self._search_id, trial.trial_id], "hyperparameters": values}
            study.add_trial(
                optuna.create_trial(
                    state=state,
                    value=value,
                    params=params,
                    distributions=distributions,
                    user_attrs=attrs,
                )
            )
            return
        # A hyperparameter that first appeared in this trial ran at its default.
        for name in params.keys() - stored.params.keys():
            set_param(study, stored, name, distributions[name], params[name])
        set_user_attr(study, stored, "hyperparameters", values)
        if unread_names := self._find_unread_params(trial.hyperparameters):
            set_system_attr(study, stored, UNUSED_PARAMS_KEY, unread_names)
        study.tell(stored.number, value, state)

    def _find_unread_params(self, hyperparameters: Any) -> list[str]:
        """A remote worker's hyperparameters have no record, and all count as read."""
        read_names: set[str] = getattr(hyperparameters, "read_names", set())
        self._never_read_names -= read_names
        return [
            to_optuna_parameter(hyperparameter).name
            for hyperparameter in self.hyperparameters.space
            if read_names and hyperparameter.name not in read_names | self._never_read_names
        ]


def _mark_interrupted(study: optuna.Study, trial: optuna.Trial | FrozenTrial, reason: str) -> None:
    set_user_attr(study, trial, INTERRUPTED, reason)
    study.tell(trial.number, state=TrialState.FAIL)


class EvoTuner(keras_tuner.Tuner):  # type: ignore[misc]
    """A replacement for `keras_tuner.RandomSearch` that evolves its trials.

    Args:
        hypermodel: As for RandomSearch.
        objective: As for RandomSearch.
        max_trials: The most configurations to try.
        seed: Seeds the default sampler.
        hyperparameters: Overrides the hypermodel's space.
        tune_new_entries: Whether entries missing from `hyperparameters` are searched too.
        allow_new_entries: Whether entries missing from `hyperparameters` are allowed.
        max_retries_per_trial: How often a trial that crashes is run again.
        max_consecutive_failed_trials: 10, where RandomSearch has 3.
        sampler: Any evosampler sampler; by default an EvoSampler.
        storage: An Optuna storage or its URL; by default a journal in the project directory.
        study_name: By default the project's name with a suffix.
        **settings: The other arguments of `keras_tuner.Tuner`.

    Example:
        >>> import keras, numpy, tempfile
        >>> def build_model(hp):
        ...     model = keras.Sequential([keras.layers.Dense(1)])
        ...     model.compile(keras.optimizers.SGD(hp.Float("rate", 0.01, 0.3)), "mse")
        ...     return model
        >>> tuner = EvoTuner(build_model, "loss", max_trials=2, directory=tempfile.mkdtemp())
        >>> tuner.search(numpy.ones((4, 1)), numpy.ones(4), verbose=0)
        >>> list(tuner.get_best_hyperparameters()[0].values)
        ['rate']
    """

    def __init__(
        self,
        hypermodel: Any = None,
        objective: Any = None,
        max_trials: int = 10,
        seed: int | None = None,
        hyperparameters: Any = None,
        tune_new_entries: bool = True,
        allow_new_entries: bool = True,
        max_retries_per_trial: int = 0,
        max_consecutive_failed_trials: int = MAX_CONSECUTIVE_FAILURES,
        *,
        sampler: optuna.samplers.BaseSampler | None = None,
        storage: str | optuna.storages.BaseStorage | None = None,
        study_name: str | None = None,
        **settings: Any,
    ) -> None:
        oracle = EvoOracle(
            objective,
            max_trials,
            seed,
            sampler=sampler,
            storage=storage,
            study_name=study_name,
            hyperparameters=hyperparameters,
            tune_new_entries=tune_new_entries,
            allow_new_entries=allow_new_entries,
            max_retries_per_trial=max_retries_per_trial,
            max_consecutive_failed_trials=max_consecutive_failed_trials,
        )
        is_chief = "chief" in os.environ.get("KERASTUNER_TUNER_ID", "")
        if "KERASTUNER_ORACLE_IP" in os.environ and not is_chief:
            settings["overwrite"] = False  # A late worker would delete the chief's journal.
        super().__init__(oracle, hypermodel, **settings)

    def _configure_tensorboard_dir(
        self, callbacks: list[Any], trial: Any, execution: int = 0
    ) -> None:
        # KerasTuner imports tensorboard for every trial, though nothing installs it.
        if any(type(callback).__name__ == "TensorBoard" for callback in callbacks):
            super()._configure_tensorboard_dir(callbacks, trial, execution)
