"""A command's whole search space, read from a TOML or YAML file."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import optuna

from evohpo.cli.problems.command.sweep_file import is_sweep, translate_parameters
from evohpo.objectives.base import Space
from evohpo.objectives.errors import InputError
from evohpo.objectives.spaces import (
    flatten_names,
    locate_errors,
    parse_distribution,
    read_space_document,
    suggest_value,
)
from evosampler.analysis import contains

# A table with one of these keys is a parameter. Any other table is a prefix of dotted names.
PARAMETER_KEYS = {"low", "high", "choices", "when"}


@dataclass(frozen=True)
class ConditionalSpace:
    # Each parameter follows those on which it depends.
    distributions: Space
    # For a conditional parameter, the values that each of its parents must have.
    conditions: dict[str, dict[str, list[Any]]]

    def suggest_params(self, trial: optuna.Trial) -> dict[str, Any]:
        """Return the active parameters, except those that are omitted."""
        params: dict[str, Any] = {}
        for name, distribution in self.distributions.items():
            requirements = self.conditions.get(name, {}).items()
            if all(
                parent in params and params[parent] in values for parent, values in requirements
            ):
                params[name] = suggest_value(trial, name, distribution)
        return {name: value for name, value in params.items() if value is not None}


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
        with locate_errors(path, name):
            if name in distributions:
                raise ValueError("it is defined twice.")
            if isinstance(entry, dict) and "when" in entry:
                conditions[name] = _read_condition(entry.pop("when"))
            distributions[name] = parse_distribution(entry)
    if not distributions:
        raise InputError(f"{path} defines no parameter.")
    _check_conditions(path, distributions, conditions)
    order = _sort_parameters(path, distributions, conditions)
    return ConditionalSpace({name: distributions[name] for name in order}, conditions)


def _read_condition(table: Any) -> dict[str, list[Any]]:
    if not isinstance(table, dict):
        raise ValueError('when must be a table, such as { optimizer = "sgd" }.')
    items = flatten_names(table, set())
    return {parent: value if isinstance(value, list) else [value] for parent, value in items}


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
