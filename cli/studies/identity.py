"""A study's stored settings and default name, which hash explicit JSON, never a `repr`."""

import hashlib
import json
import re
import uuid
from importlib.metadata import version
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json

from evohpo.cli.common.command_line import format_study_command
from evohpo.cli.common.events import Callback, Message
from evohpo.cli.common.options import RunOptions
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.attributes import SETTINGS_KEY
from evohpo.cli.studies.compatibility import (
    explain_data_change,
    explain_recipe_change,
    is_earlier_recipe,
    is_same_run_on_other_data,
)
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.inputs import StudyInputs
from evohpo.cli.studies.rescoring import accepts_new_scoring
from evohpo.cli.studies.search import SearchSettings
from evohpo.cli.studies.warm_start import name_warm_start

# The X-ray objective's `repair` is the only function among the sampler settings.
REPAIR_NAME = "increasing_channels"


def build_settings(
    problem: Problem, search: SearchSettings, options: RunOptions, database: Database
) -> dict[str, Any]:
    search_record = {
        "sampler": search.sampler,
        "sampler_settings": search.sampler_settings,
        "seed": search.seed,
        "pruner": search.pruner,
    }
    if search.warm_start and options.warm_start:
        search_record["warm_start"] = name_warm_start(options.warm_start)
    if search.pruner_settings:
        search_record["pruner_settings"] = search.pruner_settings
    if problem.space:
        search_record["space"] = problem.space
    data = problem.data
    return {
        "command": format_study_command(options, search.sampler, search.seed, str(database)),
        "id": uuid.uuid4().hex[:8],
        "scoring": problem.get_scoring_settings(database.directory),
        "search": _serialize_search(search_record),
        "space": {name: distribution_to_json(d) for name, d in problem.space.items()},
        "fingerprint": problem.fingerprint,
        "data": data.to_json() if data else None,
        "input_paths": list(map(str, problem.input_paths)),
        "versions": {
            name: version(name) for name in ("evohpo", "optuna", "numpy", *problem.packages)
        },
    }


def choose_study_name(
    storage: optuna.storages.BaseStorage,
    settings: dict[str, Any],
    problem: Problem,
    database_directory: Path,
    options: RunOptions,
    inputs: StudyInputs,
    emit: Callback,
) -> str:
    """Return the name of the unnamed study that these settings resume, or a new name."""
    if not problem.is_resumable_without_name:
        return _hash_study_name(problem, settings, settings["id"])
    studies = _list_unnamed_studies(storage, settings, problem, options)
    related = [
        name
        for name, stored in studies.items()
        if problem.is_same_objective(stored, database_directory)
        or accepts_new_scoring(stored, settings, options.directions)
    ]
    unchanged = [name for name in related if not describe_change(problem, inputs, studies[name])]
    if unchanged or (related and options.allow_code_change):
        return (unchanged or related)[-1]
    if related:
        change = describe_change(problem, inputs, studies[related[-1]])
        emit(
            Message(
                f"Since study {related[-1]!r}, {change}, so a new study starts. "
                f"--allow-code-change would continue it, and --warm-start {related[-1]} would "
                "learn from it."
            )
        )
    for name, stored in studies.items():
        if is_earlier_recipe(stored, settings):
            emit(
                Message(
                    f"{explain_recipe_change(name)} A new study starts, "
                    f"and --warm-start {name} would learn from it."
                )
            )
        elif is_same_run_on_other_data(stored, settings):
            emit(Message(f"{explain_data_change(name, stored, settings)} A new study starts."))
    name = _hash_study_name(problem, settings, *filter(None, [problem.code_fingerprint]))
    # After --allow-code-change, the study of that name may hold other code.
    while name in studies:
        name = _hash_study_name(problem, settings, name)
    return name


def describe_change(problem: Problem, inputs: StudyInputs, stored: dict[str, Any]) -> str | None:
    """What has changed since a study with the `stored` settings, as a clause."""
    if names := inputs.find_changes(stored):
        return f"{' and '.join(names)} {'has' if len(names) == 1 else 'have'} changed"
    if not problem.has_same_code(stored):
        return "the objective's code, or a value that it captures, has changed"
    return None


def _hash_study_name(problem: Problem, settings: dict[str, Any], *salt: str) -> str:
    text = json.dumps([settings["scoring"], settings["search"], *salt], sort_keys=True)
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{problem.name}-{settings['search']['sampler']}-{digest}"


def _list_unnamed_studies(
    storage: optuna.storages.BaseStorage,
    settings: dict[str, Any],
    problem: Problem,
    options: RunOptions,
) -> dict[str, dict[str, Any]]:
    """The settings of the studies with a default name and the same search, oldest first."""
    name_pattern = re.escape(f"{problem.name}-{settings['search']['sampler']}-") + "[0-9a-f]{8}"
    # A resume by name can have changed that study's search since.
    unsalted_name = _hash_study_name(problem, settings)
    searches = [settings["search"]]
    # Without --pruner, format 1 used the median pruner.
    format1_searches = (
        searches if options.pruner else [*searches, searches[0] | {"pruner": "median"}]
    )
    return {
        study.study_name: stored
        for study in storage.get_all_studies()
        if re.fullmatch(name_pattern, study.study_name)
        and (stored := study.user_attrs.get(SETTINGS_KEY))
        and (
            stored["search"] in (format1_searches if stored["format"] == 1 else searches)
            or study.study_name == unsalted_name
            or is_earlier_recipe(stored, settings)
        )
    }


def _serialize_search(value: Any) -> Any:
    """Return `value` as JSON, in the exact form that format 1 hashed."""
    if isinstance(value, dict):
        return {key: _serialize_search(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_serialize_search, value))
    if isinstance(value, BaseDistribution):
        return _format_distribution(value)
    return REPAIR_NAME if callable(value) else value


def _format_distribution(distribution: Any) -> str:
    if isinstance(distribution, CategoricalDistribution):
        return f"CategoricalDistribution(choices={distribution.choices})"
    kind = "Int" if isinstance(distribution.low, int) else "Float"
    return (
        f"{kind}Distribution(high={distribution.high}, log={distribution.log}, "
        f"low={distribution.low}, step={distribution.step})"
    )
