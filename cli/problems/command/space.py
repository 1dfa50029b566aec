"""A command's whole search space, read from a TOML or YAML file."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evohpo.cli.common.documents import read_document
from evohpo.cli.problems.command.sweep_file import is_sweep, translate_parameters
from evohpo.objectives.base import Space, suggest_value
from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import read_toml
from evohpo.objectives.space_file import check_range_keys
from evosampler._optuna.private import contains

# A table with one of these keys is a parameter. Any other table is a prefix of dotted names.
PARAMETER_KEYS = {"low", "high", "choices", "when"}
# The choice that leaves the argument out. It is stored as None.
OMIT_CHOICE = {"omit": True}


@dataclass(frozen=True)
class ConditionalSpace:
    # Each parameter follows those on which it depends.
    distributions: Space
    # For a conditional parameter, the values that each of its parents must have.
    conditions: dict[str, dict[str, list[Any]]]

    def suggest_params(self, trial: optuna.Trial) -> dict[str, Any]:
        """Return the active parameters, less those that are left out."""
        params: dict[str, Any] = {}
        for name, distribution in self.distributions.items():
            requirements = self.conditions.get(name, {}).items()
            if all(
                parent in params and params[parent] in values for parent, values in requirements
            ):
                with warnings.catch_warnings(action="ignore"):  # Optuna warns of list choices.
                    params[name] = suggest_value(trial, name, distribution)
        return {name: value for name, value in params.items() if value is not None}


def read_space_document(path: Path) -> dict[str, Any]:
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    document = read_document(path) if is_yaml else read_toml(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a table of parameters.")
    return document


def read_space(path: Path) -> ConditionalSpace:
    distributions: Space = {}
    conditions = {}
    document = read_space_document(path)
    entries = (
        translate_parameters(path, document)
        if is_sweep(document)
        else flatten_names(document, PARAMETER_KEYS)
    )
    for name, entry in entries:
        try:
            if name in distributions:
                raise ValueError("it is defined twice.")
            if isinstance(entry, dict) and "when" in entry:
                conditions[name] = _read_condition(entry.pop("when"))
            with warnings.catch_warnings(action="ignore"):
                distributions[name] = _build_distribution(entry)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}, {name}: {error}") from None
    if not distributions:
        raise InputError(f"{path} defines no parameter.")
    _check_conditions(path, distributions, conditions)
    order = _sort_parameters(path, distributions, conditions)
    return ConditionalSpace({name: distributions[name] for name in order}, conditions)


def flatten_names(
    table: dict[str, Any], leaf_keys: set[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """TOML reads `model.lr` as nested tables."""
    for key, entry in table.items():
        if isinstance(entry, dict) and entry and not entry.keys() & leaf_keys:
            yield from flatten_names(entry, leaf_keys, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


def _read_condition(table: Any) -> dict[str, list[Any]]:
    if not isinstance(table, dict):
        raise ValueError('when must be a table, such as { optimizer = "sgd" }.')
    items = flatten_names(table, set())
    return {parent: value if isinstance(value, list) else [value] for parent, value in items}


def _build_distribution(entry: Any) -> BaseDistribution:
    if isinstance(entry, dict) and list(entry) == ["choices"]:
        entry = entry["choices"]
    if isinstance(entry, dict):
        return _build_range(entry)
    choices = [
        None if c == OMIT_CHOICE else c for c in (entry if isinstance(entry, list) else [entry])
    ]
    for index, choice in enumerate(choices):
        _check_choice(choice)
        if choice in choices[:index]:
            raise ValueError(f"the choice {choice!r} equals an earlier one.")
    return CategoricalDistribution(choices)


def _check_choice(choice: Any) -> None:
    if isinstance(choice, list):
        for item in choice:
            _check_choice(item)
    elif not isinstance(choice, str | int | float | None):
        raise ValueError(f"the choice {choice} must be a number, a string, a boolean or a list.")


def _build_range(entry: dict[str, Any]) -> BaseDistribution:
    check_range_keys(entry)
    if not {"low", "high"} <= entry.keys():
        raise ValueError("give low and high, or choices.")
    numbers = {key: value for key, value in entry.items() if key != "log"}
    for key, value in numbers.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"{key} is {value!r}, but must be a finite number, without quotes.")
    is_integer = all(isinstance(value, int) for value in numbers.values())
    if is_integer and numbers in ({"low": 0, "high": 1}, {"low": -1, "high": 1}):
        low = entry["low"]
        raise ValueError(
            f"is it a fraction, or an integer? Write low = {low}.0, high = 1.0 for a fraction, or "
            f"the choices {list(range(low, 2))}, or add step = 1."
        )
    return IntDistribution(**entry) if is_integer else FloatDistribution(**entry)


def _check_conditions(path: Path, space: Space, conditions: dict[str, Any]) -> None:
    for name, condition in conditions.items():
        for parent, values in condition.items():
            if parent not in space:
                raise InputError(f"{path}, {name}: when names {parent!r}, which is no parameter.")
            if not values or not all(contains(space[parent], value) for value in values):
                raise InputError(f"{path}, {name}: {parent} cannot take each of {values}.")


def _sort_parameters(path: Path, space: Space, conditions: dict[str, Any]) -> list[str]:
    graph = {name: list(conditions.get(name, ())) for name in space}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        raise InputError(f"{path}: when forms a cycle: {' -> '.join(error.args[1])}.") from None
