"""What is known before a study starts: --enqueue and --warm-start."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common import registry
from evohpo.cli.common.redaction import find_secrets
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.optuna_private import GIVEN_PARAMS_KEY, enqueue_with_attributes
from evohpo.cli.studies.output_guard import SQLITE_HEADER
from evohpo.cli.studies.storage import Storage
from evohpo.objectives.base import Space
from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import SUFFIXES, read_document
from evohpo.objectives.spaces import flatten_names
from evosampler.analysis import (
    BASELINE_KEY,
    SourceList,
    contains,
    get_enqueued_params,
    read_sources,
)


def read_params(path: Path) -> list[dict[str, Any]]:
    """Read one table of parameters, or a list of them."""
    document = read_document(path)
    entries = document if isinstance(document, list) else [document]
    if not entries or not all(isinstance(entry, dict) and entry for entry in entries):
        raise InputError(f"{path} must hold a table of parameters, or a list of them.")
    tables = [e["params"] if isinstance(e.get("params"), dict) else e for e in entries]
    try:
        return [json.loads(json.dumps(dict(flatten_names(table, set())))) for table in tables]
    except TypeError as error:
        raise InputError(f"{path}: {error}. Put that value in quotes.") from None


def read_enqueued_params(path: Path, space: Space) -> list[dict[str, Any]]:
    """`space` is empty where only running the objective reveals it."""
    entries = read_params(path)
    for params in entries if space else []:
        for name, value in params.items():
            registry.check_name(f"parameter in {path}:", name, space)
            distribution = space[name]
            is_choice = isinstance(distribution, CategoricalDistribution)
            if not (is_choice or type(value) in (int, float)) or not contains(distribution, value):
                raise InputError(f"{path}: {name} = {value!r} is outside {distribution}.")
            value_type = float if isinstance(distribution, FloatDistribution) else int
            params[name] = value if is_choice else value_type(value)
    return entries


def enqueue_new_params(study: optuna.Study, entries: list[dict[str, Any]]) -> None:
    """A resume enqueues nothing twice."""
    trials = study.get_trials(deepcopy=False) if entries else []
    known = [p for trial in trials for p in (get_enqueued_params(trial), trial.params)]
    known_keys = {json.dumps(params, sort_keys=True) for params in known}
    for params in entries:
        if (key := json.dumps(params, sort_keys=True)) not in known_keys:
            known_keys.add(key)
            study.enqueue_trial(params)


def load_warm_start(items: list[Any], database: Database, storage: Storage) -> SourceList:
    """An item is a study's name, a file or, from Python, a study or a dictionary."""
    try:
        return SourceList(
            read_sources([s for item in items for s in _resolve_item(item, database, storage)])
        )
    except (TypeError, ValueError) as error:
        raise InputError(str(error)) from None


def name_warm_start(items: list[Any]) -> list[Any]:
    """Its part of a study's identity, which the old studies' later trials must not change."""
    return [
        item.study_name
        if isinstance(item, optuna.Study)
        else {key: getattr(value, "tolist", lambda v=value: v)() for key, value in item.items()}
        if isinstance(item, Mapping)
        else item
        for item in items
    ]


def _resolve_item(item: Any, database: Database, storage: Storage) -> Iterator[Any]:
    if not isinstance(item, str):
        yield item
    elif item in optuna.get_all_study_names(storage) or not Path(item).is_file():
        yield database.load_study(storage, item, "--warm-start")
    elif Path(item).suffix.lower() in SUFFIXES:
        yield from read_params(Path(item))
    elif database.file and database.file.samefile(item):
        raise InputError(f"--warm-start {item} is this study's own storage. Give a study's name.")
    else:
        with Path(item).open("rb") as file:
            is_sqlite = file.read(len(SQLITE_HEADER)) == SQLITE_HEADER
        with Database(f"sqlite:///{item}" if is_sqlite else item).open_for_reading() as other:
            for name in optuna.get_all_study_names(other):
                yield optuna.load_study(study_name=name, storage=other)


def read_baseline(path: Path, space: Space) -> dict[str, Any]:
    """Other keys, and values outside the ranges, are the user's to have."""
    params, *others = read_params(path)
    if others:
        raise InputError(f"--baseline {path} must hold one table of parameters, not a list.")
    # A training's config often nests what the space names without a prefix.
    leaves = Counter(name.rpartition(".")[2] for name in params)
    params = {
        n.rpartition(".")[2]: v for n, v in params.items() if leaves[n.rpartition(".")[2]] == 1
    } | params
    if space and not params.keys() & space.keys():
        raise InputError(f"--baseline {path} has none of the parameters: {', '.join(space)}.")
    secrets = set(find_secrets([f"{name}={value}" for name, value in params.items()]))
    return {n: v for n, v in params.items() if (n in space if space else str(v) not in secrets)}


def enqueue_baseline(study: optuna.Study, params: dict[str, Any]) -> None:
    """Empty `params` are the center of the ranges. A resume runs no baseline twice."""
    trials = study.get_trials(deepcopy=False)
    earlier = [t.system_attrs.get(GIVEN_PARAMS_KEY) for t in trials if BASELINE_KEY in t.user_attrs]
    if params not in earlier[-1:]:
        attributes = {BASELINE_KEY: "given" if params else "center"}
        enqueue_with_attributes(study, attributes, {GIVEN_PARAMS_KEY: params})


def has_only_waiting_baseline(trials: list[FrozenTrial]) -> bool:
    """A study whose objective could not start has this trial, and counts as empty."""
    return all(t.state is TrialState.WAITING and BASELINE_KEY in t.user_attrs for t in trials)
