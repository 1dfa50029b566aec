"""The grammar of a space file, for a command's whole space and for changes to a built-in one."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evohpo.objectives.base import Space
from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import SUFFIXES, read_document, read_toml

RANGE_KEYS = ("low", "high", "log", "step")
# The choice that omits the parameter. It is stored as None.
OMIT_CHOICE = {"omit": True}
# A list is stored as JSON without loss, yet Optuna warns of one whenever it builds a distribution.
LIST_CHOICE_WARNING = "Choices for a categorical .* of type list"
# Upper limits, by parameter name prefix.
UPPER_LIMITS = {
    "units": 10_000,
    "width": 10_000,
    "channels": 2_048,
    "kernel": 31,
    "batch_size": 1_000_000,
    "dropout": 1,
    "learning_rate": 1_000,
    "l2": 1_000,
    "bin_weight": 1_000,
    "weight_decay": 1_000,
}


def ignore_list_choice_warning() -> None:
    warnings.filterwarnings("ignore", LIST_CHOICE_WARNING)


def read_space_document(path: Path) -> dict[str, Any]:
    is_toml = path.suffix.lower() not in set(SUFFIXES) - {".toml"}
    document = read_toml(path) if is_toml else read_document(path)
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold a table of parameters.")
    return document


@contextmanager
def locate_errors(path: Path, name: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}, {name}: {error}") from None


def flatten_names(
    table: dict[str, Any], leaf_keys: set[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """TOML reads `model.lr` as nested tables."""
    for key, entry in table.items():
        if isinstance(entry, dict) and entry and not entry.keys() & leaf_keys:
            yield from flatten_names(entry, leaf_keys, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", entry


def parse_distribution(entry: Any) -> BaseDistribution:
    """A table is a range, a list gives the choices, and any other value is fixed."""
    if isinstance(entry := _unwrap_choices(entry), dict):
        return _parse_range(entry)
    listed = entry if isinstance(entry, list) else [entry]
    choices = [None if choice == OMIT_CHOICE else choice for choice in listed]
    for index, choice in enumerate(choices):
        _check_choice(choice)
        if choice in choices[:index]:
            raise ValueError(f"the choice {choice!r} equals an earlier one.")
    with warnings.catch_warnings():
        ignore_list_choice_warning()
        return CategoricalDistribution(choices)


def _unwrap_choices(entry: Any) -> Any:
    return entry["choices"] if isinstance(entry, dict) and list(entry) == ["choices"] else entry


def _check_choice(choice: Any) -> None:
    if isinstance(choice, list):
        for item in choice:
            _check_choice(item)
    elif not isinstance(choice, str | int | float | None):
        raise ValueError(f"the choice {choice} must be a number, a string, a boolean or a list.")


def _parse_range(entry: dict[str, Any]) -> BaseDistribution:
    if unknown_keys := entry.keys() - RANGE_KEYS:
        raise ValueError(f"{min(unknown_keys)!r} is not one of the keys {', '.join(RANGE_KEYS)}.")
    if not isinstance(entry.get("log", False), bool):
        raise ValueError(f"log is {entry['log']!r}, but must be true or false, without quotes.")
    if not {"low", "high"} <= entry.keys():
        raise ValueError("give low and high, or choices.")
    numbers = {key: value for key, value in entry.items() if key != "log"}
    for key, value in numbers.items():
        if type(value) not in (int, float) or not math.isfinite(value):
            raise ValueError(f"{key} is {value!r}, but must be a finite number, without quotes.")
    if numbers.get("step") == 0:
        raise ValueError("step must be above 0.")
    if entry.get("log") and entry["low"] == 0:
        raise ValueError("low is 0 on a log scale. Give a low above 0, or add log = false.")
    is_integer = all(isinstance(value, int) for value in numbers.values())
    if is_integer and numbers in ({"low": 0, "high": 1}, {"low": -1, "high": 1}):
        low = entry["low"]
        raise ValueError(
            f"is it a fraction, or an integer? Write low = {low}.0, high = 1.0 for a fraction, or "
            f"the choices {list(range(low, 2))}, or add step = 1."
        )
    return IntDistribution(**entry) if is_integer else FloatDistribution(**entry)


def read_space_changes(path: Path, space: Space) -> Space:
    """Return the distributions of `space` that the file changes."""
    changes = {}
    for name, entry in read_space_document(path).items():
        if name not in space:
            raise InputError(f"{path}: no parameter {name!r}. Choose from: {', '.join(space)}.")
        with locate_errors(path, name):
            changes[name] = parse_distribution(_complete_entry(name, space[name], entry))
    return changes


def _complete_entry(name: str, original: Any, entry: Any) -> Any:
    """Check the entry against what the objective allows, and fill in the original's range."""
    entry = _unwrap_choices(entry)
    if isinstance(original, CategoricalDistribution):
        if any(c not in original.choices for c in (entry if isinstance(entry, list) else [entry])):
            raise ValueError(f"choose from {', '.join(map(str, original.choices))}.")
        return entry
    if isinstance(entry, list):
        return [_validate_number(name, original, "a choice", value) for value in entry]
    if not isinstance(entry, dict):
        value = _validate_number(name, original, "the value", entry)
        entry = {"low": value, "high": value, "log": original.log and value > 0}
    # Optuna allows no step on a log scale.
    inherited = {"low": original.low, "high": original.high}
    inherited |= {} if "step" in entry else {"log": original.log}
    inherited |= {} if entry.get("log") or not original.step else {"step": original.step}
    number_keys = entry.keys() & {"low", "high", "step"}
    numbers = {
        k: type(original.low)(_validate_number(name, original, k, entry[k])) for k in number_keys
    }
    return inherited | entry | numbers


def _validate_number(name: str, original: BaseDistribution, key: str, value: Any) -> Any:
    limits = (limit for prefix, limit in UPPER_LIMITS.items() if name.startswith(prefix))
    limit = next(limits, math.inf)
    if isinstance(original, IntDistribution):
        if type(value) is not int or not 1 <= value <= limit:
            raise ValueError(f"{key} is {value!r}, but must be an integer from 1 to {limit:,}.")
    elif type(value) not in (int, float) or not 0 <= value < limit:
        raise ValueError(f"{key} is {value!r}, but must be a number from 0 to under {limit:,}.")
    return value


def suggest_value(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return trial.suggest_int(
            name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
        )
    if isinstance(distribution, FloatDistribution):
        return trial.suggest_float(
            name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
        )
    assert isinstance(distribution, CategoricalDistribution)
    return trial.suggest_categorical(name, distribution.choices)
