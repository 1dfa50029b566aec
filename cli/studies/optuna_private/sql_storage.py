"""Optuna's RDBStorage, with a bulk read, and a bulk write of reported values."""

import json
from collections.abc import Collection, Container, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

import optuna
import sqlalchemy
from optuna.distributions import (
    BaseDistribution,
    distribution_to_json,
    json_to_distribution,
)
from optuna.storages._rdb import models
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import bindparam, select

from evohpo.cli.studies.optuna_private.choices import decode_choices, encode_choices
from evohpo.objectives.errors import InputError

# Below every database's limit on the variables of one statement.
ID_BATCH_SIZE = 900
TABLES = models.BaseModel.metadata.tables
TRIALS = TABLES["trials"].c
# Optuna 5.1 stores times in UTC, and earlier versions in local time.
STORES_UTC = hasattr(models.TrialModel, "_datetime_start_utc")


def _select_rows(table_name: str, *column_names: str) -> Any:
    table = TABLES[table_name]
    statement = select(table.c.trial_id, *(table.c[name] for name in column_names))
    statement = statement.where(table.c.trial_id.in_(bindparam("ids", expanding=True)))
    return statement.order_by(*table.primary_key)


SELECT_ANY_TRIAL = select(
    TRIALS.trial_id, TRIALS.number, TRIALS.state, TRIALS.datetime_start, TRIALS.datetime_complete
)
SELECT_TRIAL = SELECT_ANY_TRIAL.where(TRIALS.trial_id == bindparam("id"))
SELECT_TRIALS = SELECT_ANY_TRIAL.where(
    TRIALS.study_id == bindparam("study_id"),
    (TRIALS.trial_id >= bindparam("first_id"))
    | TRIALS.trial_id.in_(bindparam("ids", expanding=True)),
)
SELECT_PARAMS = _select_rows("trial_params", "param_name", "param_value", "distribution_json")
SELECT_VALUES = _select_rows("trial_values", "objective", "value", "value_type")
SELECT_USER_ATTRIBUTES = _select_rows("trial_user_attributes", "key", "value_json")
SELECT_SYSTEM_ATTRIBUTES = _select_rows("trial_system_attributes", "key", "value_json")
SELECT_STEPS = _select_rows(
    "trial_intermediate_values", "step", "intermediate_value", "intermediate_value_type"
)
SELECT_STATE = select(TRIALS.state).where(TRIALS.trial_id == bindparam("id"))
STEPS = TABLES["trial_intermediate_values"]
SELECT_STEP_NUMBERS = select(STEPS.c.step).where(STEPS.c.trial_id == bindparam("id"))
INSERT_STEPS = STEPS.insert()


@lru_cache(4096)
def _parse_distribution(text: str, is_encoded: bool) -> BaseDistribution:
    return json_to_distribution(encode_choices(text) if is_encoded else decode_choices(text))


class SqlStorage(optuna.storages.RDBStorage):
    # Whether trials are read with their list choices as text, for the dashboard.
    has_encoded_choices = False

    def __init__(self, url: str, engine_options: dict[str, Any], may_create: bool) -> None:
        if not may_create:  # Optuna would add its version tables to any database.
            engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, **engine_options)
            if not {"studies", "version_info"} <= set(sqlalchemy.inspect(engine).get_table_names()):
                raise InputError("it is not an Optuna database: it has no studies table")
        super().__init__(url, engine_options, skip_table_creation=not may_create)

    def close(self) -> None:
        """Closing the last connection folds SQLite's log back into the one file."""
        self.engine.dispose()

    def find_stale_trial_ids(self, study_id: int, grace_seconds: float) -> list[int]:
        """`fail_stale_trials` would finish them before they can be marked as interrupted."""
        # Set here, since a storage that has heartbeats warns on every `ask`.
        self.heartbeat_interval = 1
        self.grace_period = grace_seconds  # type: ignore[assignment]
        try:
            return self._get_stale_trial_ids(study_id)
        finally:
            self.heartbeat_interval = None

    def remove_heartbeat(self, trial_id: int) -> None:
        """Optuna keeps a finished trial's heartbeat."""

    def add_intermediate_values(self, trial_id: int, values: Mapping[int, float]) -> None:
        encode = models.TrialIntermediateValueModel.intermediate_value_to_stored_repr
        names = ("trial_id", "step", "intermediate_value", "intermediate_value_type")
        rows = [dict(zip(names, (trial_id, s, *encode(v)), strict=True)) for s, v in values.items()]
        with self._begin_update(trial_id) as connection:
            # An objective's child process may have stored some of these steps itself.
            stored_steps = set(connection.scalars(SELECT_STEP_NUMBERS, {"id": trial_id}))
            if rows := [row for row in rows if row["step"] not in stored_steps]:
                connection.execute(INSERT_STEPS, rows)

    def get_trial(self, trial_id: int) -> FrozenTrial:
        with self._begin() as connection:
            if (row := connection.execute(SELECT_TRIAL, {"id": trial_id}).first()) is None:
                raise KeyError(models.NOT_FOUND_MSG)
            trial = _build_empty_trial(*row)
            _fill_trials(connection, {trial_id: trial}, [trial_id], self.has_encoded_choices)
        return trial

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        with self._begin() as connection:
            rows = connection.execute(SELECT_SYSTEM_ATTRIBUTES, {"ids": [trial_id]}).all()
            if not rows and connection.scalar(SELECT_STATE, {"id": trial_id}) is None:
                raise KeyError(models.NOT_FOUND_MSG)
            return {key: json.loads(text) for _, key, text in rows}

    def _set_trial_param_without_commit(
        self,
        session: Any,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
        previous_distribution: BaseDistribution | None = None,
    ) -> None:
        write = partial(
            super()._set_trial_param_without_commit,
            session,
            trial_id,
            param_name,
            param_value_internal,
        )
        encoded = _parse_distribution(distribution_to_json(distribution), True)
        if encoded == distribution:
            return write(distribution, previous_distribution)
        try:
            return write(encoded)
        except ValueError:  # A study of format 2 has the lists themselves.
            return write(distribution)

    @contextmanager
    def _begin(self) -> Iterator[sqlalchemy.Connection]:
        try:
            with self.engine.begin() as connection:
                yield connection
        except sqlalchemy.exc.SQLAlchemyError as error:
            raise optuna.exceptions.StorageInternalError(str(error)) from error

    @contextmanager
    def _begin_update(self, trial_id: int) -> Iterator[sqlalchemy.Connection]:
        with self._begin() as connection:
            if (state := connection.scalar(SELECT_STATE, {"id": trial_id})) is None:
                raise KeyError(models.NOT_FOUND_MSG)
            self.check_trial_is_updatable(trial_id, state)
            yield connection

    def _get_trials(
        self,
        study_id: int,
        states: Container[TrialState] | None,
        included_trial_ids: Collection[int] = (),
        trial_id_greater_than: int = -1,
        # Optuna 4.0's cache passes this instead, and does no harm by reading those again.
        excluded_trial_ids: Collection[int] = (),
    ) -> list[FrozenTrial]:
        """Read rows in place of ORM objects, which is about ten times faster."""
        first_id, ids = trial_id_greater_than + 1, sorted(included_trial_ids)
        if len(ids) > ID_BATCH_SIZE:
            first_id, ids = min(first_id, ids[0]), []
        with self._begin() as connection:
            rows = connection.execute(
                SELECT_TRIALS, {"study_id": study_id, "first_id": first_id, "ids": ids}
            )
            trials = {
                row[0]: _build_empty_trial(*row)
                for row in sorted(rows)
                if (row[0] > trial_id_greater_than or row[0] in included_trial_ids)
                and (states is None or row[2] in states)
            }
            if not trials and not first_id:
                self.get_study_name_from_id(study_id)  # Raises KeyError if there is no such study.
            trial_ids = list(trials)
            for start in range(0, len(trial_ids), ID_BATCH_SIZE):
                _fill_trials(
                    connection,
                    trials,
                    trial_ids[start : start + ID_BATCH_SIZE],
                    self.has_encoded_choices,
                )
        return list(trials.values())


def _build_empty_trial(
    trial_id: int, number: int, state: TrialState, start: datetime | None, end: datetime | None
) -> FrozenTrial:
    times = _to_local_time(start), _to_local_time(end)
    return FrozenTrial(number, state, None, *times, {}, {}, {}, {}, {}, trial_id)


def _to_local_time(time: datetime | None) -> datetime | None:
    if time is None or not STORES_UTC:
        return time
    return time.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)


def _fill_trials(
    connection: Any, trials: dict[int, FrozenTrial], trial_ids: list[int], is_encoded: bool
) -> None:
    def read_rows(statement: Any) -> Any:
        return connection.execute(statement, {"ids": trial_ids}).all()

    for trial_id, name, value, text in read_rows(SELECT_PARAMS):
        trial = trials[trial_id]
        distribution = trial._distributions[name] = _parse_distribution(text, is_encoded)
        trial._params[name] = distribution.to_external_repr(value)
    for trial_id, _, *stored in sorted(read_rows(SELECT_VALUES)):
        trial = trials[trial_id]
        if trial.state.is_finished():  # It may have finished since its state was read.
            value = models.TrialValueModel.stored_repr_to_value(*stored)
            trial.values = [*(trial.values or ()), value]
    for statement, field in [
        (SELECT_USER_ATTRIBUTES, "_user_attrs"),
        (SELECT_SYSTEM_ATTRIBUTES, "_system_attrs"),
    ]:
        rows = read_rows(statement)
        values = json.loads(f"[{','.join(row[2] for row in rows)}]")
        for (trial_id, key, _), value in zip(rows, values, strict=True):
            getattr(trials[trial_id], field)[key] = value
    decode = models.TrialIntermediateValueModel.stored_repr_to_intermediate_value
    for trial_id, step, value, value_type in read_rows(SELECT_STEPS):
        trials[trial_id].intermediate_values[step] = decode(value, value_type)
