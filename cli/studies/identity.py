"""Which stored study a run resumes, and why it cannot resume another.

A default name hashes explicit JSON, never a `repr`.
"""

import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    check_distribution_compatibility,
    distribution_to_json,
)

from evohpo.cli.common.events import Callback, Message
from evohpo.cli.common.process_tree import join_command
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.inputs import StudyInputs
from evohpo.cli.studies.known_params import name_warm_start
from evohpo.cli.studies.records import SearchRecord, StudySettings, list_settings
from evohpo.cli.studies.rescoring import accepts_new_scoring
from evohpo.cli.studies.search import SearchSettings, StudyRequest
from evohpo.objectives.base import Space
from evohpo.objectives.errors import InputError

# The X-ray objective's `repair` is the only function among the sampler settings.
REPAIR_NAME = "increasing_channels"
# The scoring settings that follow from the data.
DATA_SETTINGS = ("data_fingerprint", "images_per_epoch")


def build_settings(
    problem: Problem, search: SearchSettings, request: StudyRequest, database: Database
) -> StudySettings:
    packages = ("evohpo", "optuna", "numpy", *problem.packages)
    return StudySettings(
        id=uuid.uuid4().hex[:8],
        command=request.command,
        scoring=problem.get_scoring_settings(database.directory),
        search=SearchRecord(
            sampler=search.sampler,
            sampler_settings=_serialize_search(search.sampler_settings),
            seed=search.seed,
            pruner=search.pruner,
            warm_start=_serialize_search(name_warm_start(request.warm_start))
            if search.warm_start
            else [],
            pruner_settings=_serialize_search(search.pruner_settings),
            space=_serialize_search(problem.space),
            counts_steps=search.counts_steps,
        ),
        space={name: distribution_to_json(d) for name, d in problem.space.items()},
        fingerprint=problem.fingerprint,
        data=problem.data,
        input_paths=list(map(str, problem.input_paths)),
        versions={name: version(name) for name in packages},
    )


def choose_study_name(
    storage: optuna.storages.BaseStorage,
    settings: StudySettings,
    problem: Problem,
    database_directory: Path,
    request: StudyRequest,
    inputs: StudyInputs,
    emit: Callback,
) -> str:
    """Return the name of the unnamed study that these settings resume, or a new name."""
    if not problem.is_resumable_without_name:
        return _hash_study_name(problem, settings, settings.id)
    studies = _list_unnamed_studies(storage, settings, problem, request)
    related = [
        name
        for name, stored in studies.items()
        if problem.is_same_objective(stored.identity, database_directory)
        or accepts_new_scoring(stored, settings, request.directions)
    ]
    unchanged = [name for name in related if not describe_change(problem, inputs, studies[name])]
    if unchanged or (related and request.allows_code_change):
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


def describe_change(problem: Problem, inputs: StudyInputs, stored: StudySettings) -> str | None:
    """What has changed since a study with the `stored` settings, as a clause."""
    if names := inputs.find_changes(stored):
        return f"{' and '.join(names)} {'has' if len(names) == 1 else 'have'} changed"
    if not problem.has_same_code(stored.identity):
        return "the objective's code, or a value that it captures, has changed"
    return None


def _hash_study_name(problem: Problem, settings: StudySettings, *salt: str) -> str:
    text = json.dumps([settings.scoring, settings.search.to_json(), *salt], sort_keys=True)
    digest = hashlib.sha256(text.encode()).hexdigest()[:8]
    return f"{problem.name}-{settings.search.sampler}-{digest}"


def _list_unnamed_studies(
    storage: optuna.storages.BaseStorage,
    settings: StudySettings,
    problem: Problem,
    request: StudyRequest,
) -> dict[str, StudySettings]:
    """The settings of the studies with a default name and the same search, oldest first."""
    name_pattern = re.escape(f"{problem.name}-{settings.search.sampler}-") + "[0-9a-f]{8}"
    # A resume by name can have changed that study's search since.
    unsalted_name = _hash_study_name(problem, settings)

    def has_same_search(stored: StudySettings) -> bool:
        pruner = request.pruner or stored.former_default_pruner or settings.search.pruner
        return stored.search in (settings.search, replace(settings.search, pruner=pruner))

    return {
        name: stored
        for name, stored in list_settings(storage).items()
        if re.fullmatch(name_pattern, name)
        and (
            has_same_search(stored) or name == unsalted_name or is_earlier_recipe(stored, settings)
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


def check_can_resume(
    study: optuna.Study,
    stored: StudySettings | None,
    settings: StudySettings,
    directions: list[str],
    space: Space,
) -> None:
    """Raise InputError if the stored scoring settings, directions or choices differ."""
    if stored and (_has_other_data(stored, settings) or is_earlier_recipe(stored, settings)):
        explanation = explain_recipe_change(study.study_name)
        if _has_other_data(stored, settings):
            explanation = explain_data_change(study.study_name, stored, settings)
        raise InputError(
            f"{explanation} Give another --study-name{offer_warm_start(study.study_name)}"
        )
    differences = list(_list_differences(study, stored, settings, directions))
    if differences := differences or list(_list_incompatible_parameters(study, space)):
        raise InputError(
            f"Cannot resume study {study.study_name!r}: {'; '.join(differences)}. Use its "
            "settings, another --storage or, with `study`, another --study-name"
            f"{offer_warm_start(study.study_name)}"
        )


def offer_warm_start(study_name: str) -> str:
    """The end of a sentence that proposes a new study."""
    return f", which can learn from this one with {join_command(['--warm-start', study_name])}."


def is_same_run_on_other_data(stored: StudySettings, settings: StudySettings) -> bool:
    if not _has_other_data(stored, settings):
        return False
    keys = settings.scoring.keys() - DATA_SETTINGS
    has_same_scoring = all(stored.scoring.get(key) == settings.scoring[key] for key in keys)
    return has_same_scoring and _has_same_source(stored, settings)


def is_earlier_recipe(stored: StudySettings, settings: StudySettings) -> bool:
    """Whether an earlier release made the study from the same data, with other defaults."""
    old, new = stored.scoring, settings.scoring
    is_same_run = all(
        old.get(key) == new.get(key) for key in ("objective", "protocol", "split_seed")
    )
    is_same_source = _has_same_source(stored, settings)
    return is_same_run and is_same_source and old.get("recipe") != new.get("recipe")


def explain_recipe_change(name: str) -> str:
    return (
        f"Cannot resume study {name!r}: this release trains by another recipe, so their scores do "
        "not compare. It still reports and predicts."
    )


def explain_data_change(name: str, stored: StudySettings, settings: StudySettings) -> str:
    old_data, new_data = stored.data, settings.data
    assert old_data and new_data
    cause = "the data or its options have changed."
    if stored.has_former_reader:
        cause = "the data has changed, or this release reads it differently (see the changelog)."
    changes = [
        f"The {key} were {getattr(old_data, key)}, and are {getattr(new_data, key)}."
        for key in ("classes", "rows")
        if getattr(old_data, key) != getattr(new_data, key)
    ]
    changes += [note for note in new_data.notes if note not in old_data.notes]
    sentences = [f"Cannot resume study {name!r}:", cause, *changes]
    return " ".join([*sentences, "It still reports and predicts."])


def _has_same_source(stored: StudySettings, settings: StudySettings) -> bool:
    return bool(stored.data and settings.data and stored.data.source == settings.data.source)


def _has_other_data(stored: StudySettings, settings: StudySettings) -> bool:
    both_have_data = bool(stored.data and settings.data)
    return both_have_data and stored.fingerprint != settings.fingerprint


def _list_differences(
    study: optuna.Study,
    stored: StudySettings | None,
    settings: StudySettings,
    directions: list[str],
) -> Iterator[str]:
    if not stored and settings.data and study.get_trials(deepcopy=False):
        yield "it was not made by this command"
    if stored and stored.search.counts_steps != settings.search.counts_steps:
        yield f"it began {'with' if stored.search.counts_steps else 'without'} --trainings"
    stored_scoring, scoring = (stored or settings).scoring, settings.scoring
    for key in stored_scoring | scoring:
        if stored_scoring.get(key) != scoring.get(key):
            yield _format_difference(key, scoring.get(key), stored_scoring.get(key))
    stored_directions = [direction.name.lower() for direction in study.directions]
    if directions and directions != stored_directions:
        yield _format_difference("direction", ",".join(directions), ",".join(stored_directions))


def _format_difference(key: str, value: object, stored_value: object) -> str:
    return f"{key} is {value}, but the stored value is {stored_value}"


def _list_incompatible_parameters(study: optuna.Study, space: Space) -> Iterator[str]:
    trials = study.get_trials(deepcopy=False) if space else []
    stored_space = {name: d for trial in trials for name, d in trial.distributions.items()}
    for name in stored_space.keys() & space.keys():
        try:
            check_distribution_compatibility(stored_space[name], space[name])
        except ValueError:
            yield f"it has other choices or another scale for {name}"
