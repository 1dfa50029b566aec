"""Declaring an option once, as a dataclass field, for both the commands and the API."""

import ast
import math
import re
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import MISSING, Field, dataclass, field, fields
from datetime import timedelta
from numbers import Integral, Real
from pathlib import Path
from types import UnionType
from typing import Any, Self, get_args, get_origin

from evohpo.cli.common.key_values import format_value
from evohpo.cli.common.registry import check_name
from evohpo.objectives.errors import InputError

UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
# See `evohpo.objectives.errors.format_argument`.
ARGUMENT = re.compile(
    r"""«([a-z][a-z_0-9]+)(?:=(?:('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|([A-Z]+)))?»"""
)
DURATION_PART = r"(\d+(?:\.\d+)?)([smhd])"


class RangeError(InputError):
    """A number is outside its option's limits."""

    def __init__(self, message: str, flag: str = "") -> None:
        super().__init__(message)
        self.flag = flag


@dataclass(frozen=True)
class OptionSpec:
    help: str | None = None
    metavar: str | None = None
    # By default the field's name, with hyphens.
    flag: str | None = None
    minimum: float | None = None
    maximum: float | None = None
    is_positional: bool = False
    # Whether it is seconds, which can also be written as 90m or 1h30m.
    is_duration: bool = False
    # Whether it is KEY=VALUE, and a dictionary's values keep their types.
    has_typed_values: bool = False
    # Whether it is an argument, under the field's name, of a built-in objective's constructor.
    is_objective_argument: bool = False


def declare_option(help: str | None = None, default: Any = None, **settings: Any) -> Any:
    return field(default=default, metadata={"spec": OptionSpec(help, **settings)})


def declare_required_option(help: str | None = None, **settings: Any) -> Any:
    return declare_option(help, MISSING, **settings)


def get_spec(option: Field[Any]) -> OptionSpec:
    spec: OptionSpec = option.metadata["spec"]
    return spec


def get_flag(option: Field[Any]) -> str:
    return get_spec(option).flag or f"--{option.name.replace('_', '-')}"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Validates its fields, and converts a Python caller's values to the command line's types."""

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        for name in keywords:
            check_name("option", name, [option.name for option in fields(cls)])
        return cls(**keywords)

    def __post_init__(self) -> None:
        for option in fields(self):
            if (value := getattr(self, option.name)) is not None:
                object.__setattr__(self, option.name, _convert_value(option, value))


def _convert_value(option: Field[Any], value: Any) -> Any:
    is_optional = get_origin(option.type) is UnionType
    value_type = get_args(option.type)[0] if is_optional else option.type
    if get_origin(value_type) is list:
        return _convert_list(get_spec(option), value)
    if get_spec(option).is_duration and isinstance(value, str | timedelta):
        value = _parse_duration(option, value)
    if value_type in (int, float):
        _check_number(option, value, Integral if value_type is int else Real)
        return value_type(value)
    if value_type is Path:
        return Path(value)
    return str(value) if value_type is str and isinstance(value, Path | Real) else value


def _convert_list(spec: OptionSpec, value: Any) -> list[Any]:
    if isinstance(value, Mapping) and "=" in (spec.metavar or ""):
        items = value.items()
        return [f"{k}={format_value(k, v) if spec.has_typed_values else v}" for k, v in items]
    items_or_item = value if isinstance(value, Iterable) and not _is_one_item(value) else [value]
    return [str(item) if isinstance(item, Path | Real) else item for item in items_or_item]


def _is_one_item(value: Any) -> bool:
    return isinstance(value, str | Mapping) or callable(value)


def _parse_duration(option: Field[Any], duration: str | timedelta) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    with suppress(ValueError):
        return float(duration)
    if not re.fullmatch(f"({DURATION_PART})+", duration):
        raise RangeError(f"{get_flag(option)} is {duration!r}. Give seconds, or 90m, 8h or 2d.")
    parts = re.findall(DURATION_PART, duration)
    return sum(float(number) * UNIT_SECONDS[unit] for number, unit in parts)


def _check_number(option: Field[Any], value: Any, number_type: type) -> None:
    spec = get_spec(option)
    is_number: bool = isinstance(value, number_type)
    if spec.minimum is None or spec.maximum is None:
        if not is_number or not math.isfinite(value):
            raise RangeError(
                f"{option.name} is {value!r}, but must be a finite number.", get_flag(option)
            )
    elif not is_number or not spec.minimum <= value <= spec.maximum:
        kind = "an integer" if number_type is Integral else "a number"
        raise RangeError(
            f"{option.name} is {value!r}, but must be {kind} from {spec.minimum:,} to "
            f"{spec.maximum:,}.",
            get_flag(option),
        )


def translate_arguments(text: str) -> str:
    """Replace each argument that an objective's message names by the command's flag."""

    def format_flag(match: re.Match[str]) -> str:
        flag, literal, placeholder = f"--{match[1].replace('_', '-')}", match[2], match[3]
        value = shlex.quote(ast.literal_eval(literal)) if literal else placeholder
        return f"{flag} {value}" if value else flag

    return ARGUMENT.sub(format_flag, text)
