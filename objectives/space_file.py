"""Changing an objective's search space from a TOML file."""

import math
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evohpo.objectives.base import Space
from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import read_toml

RANGE_KEYS = ("low", "high", "log", "step")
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


def check_range_keys(entry: dict[str, Any]) -> None:
    if unknown_keys := entry.keys() - RANGE_KEYS:
        raise ValueError(f"{min(unknown_keys)!r} is not one of the keys {', '.join(RANGE_KEYS)}.")
    if not isinstance(entry.get("log", False), bool):
        raise ValueError(f"log is {entry['log']!r}, but must be true or false, without quotes.")


def read_space_changes(path: Path, space: Space) -> Space:
    """A value fixes a parameter, a list gives its choices, and a table changes its range."""
    changes = {}
    for name, entry in read_toml(path).items():
        if name not in space:
            raise InputError(f"{path}: no parameter {name!r}. Choose from: {', '.join(space)}.")
        try:
            changes[name] = _build_distribution(name, space[name], entry)
        except (TypeError, ValueError) as error:
            raise InputError(f"{path}, {name}: {error}") from None
    return changes


def _build_distribution(name: str, original: BaseDistribution, entry: Any) -> BaseDistribution:
    if isinstance(entry, dict) and list(entry) == ["choices"]:
        entry = entry["choices"]
    if isinstance(original, CategoricalDistribution):
        choices = entry if isinstance(entry, list) else [entry]
        if any(choice not in original.choices for choice in choices):
            raise ValueError(f"choose from {', '.join(map(str, original.choices))}.")
        return CategoricalDistribution(choices)
    assert isinstance(original, IntDistribution | FloatDistribution)
    if isinstance(entry, list):
        return CategoricalDistribution(
            [_validate_number(name, original, "a choice", v) for v in entry]
        )
    if not isinstance(entry, dict):
        value = _validate_number(name, original, "the value", entry)
        entry = {"low": value, "high": value, "log": original.log and value > 0}
    return _build_range_distribution(name, original, entry)


def _build_range_distribution(
    name: str, original: IntDistribution | FloatDistribution, entry: dict[str, Any]
) -> BaseDistribution:
    arguments = {key: getattr(original, key) for key in RANGE_KEYS}
    check_range_keys(entry)
    for key in entry.keys() - {"log"}:
        _validate_number(name, original, key, entry[key])
    if entry.get("step") == 0:
        raise ValueError("step must be above 0.")
    # Optuna allows no step on a log scale.
    if "step" in entry:
        arguments["log"] = False
    if entry.get("log"):
        del arguments["step"]
    arguments |= entry
    if arguments["log"] and arguments["low"] == 0:
        raise ValueError("low is 0 on a log scale. Give a low above 0, or add log = false.")
    return type(original)(**arguments)


def _validate_number(name: str, original: BaseDistribution, key: str, value: Any) -> Any:
    limits = (limit for prefix, limit in UPPER_LIMITS.items() if name.startswith(prefix))
    limit = next(limits, math.inf)
    if isinstance(original, IntDistribution):
        if type(value) is not int or not 1 <= value <= limit:
            raise ValueError(f"{key} is {value!r}, but must be an integer from 1 to {limit:,}.")
    elif type(value) not in (int, float) or not 0 <= value < limit:
        raise ValueError(f"{key} is {value!r}, but must be a number from 0 to under {limit:,}.")
    return value
