"""Passing --objective-option to a user's function as keyword arguments."""

import inspect
import os
from functools import partial
from pathlib import Path
from typing import Any

from evohpo.cli.common.key_values import parse_value
from evohpo.cli.common.redaction import find_secrets, mask_arguments
from evohpo.cli.problems.command.named_files import OUTPUT_MARKER
from evohpo.cli.problems.protocol import ObjectiveFunction, Problem
from evohpo.objectives.errors import InputError

# A parameter with one of these annotations gets the text, even if it reads as a number.
TEXT_TYPES: dict[Any, Any] = {str: str, "str": str, Path: Path, "Path": Path, "pathlib.Path": Path}


def get_option_settings(texts: dict[str, str]) -> dict[str, Any]:
    """Their part of a study's identity. A study without any has no such key."""
    return {"objective_options": mask_options(texts)} if texts else {}


def mask_options(texts: dict[str, str]) -> dict[str, str]:
    return {
        key: mask_arguments([f"{key}={text}"])[0].partition("=")[2] for key, text in texts.items()
    }


def record_option_inputs(problem: Problem, texts: dict[str, str]) -> None:
    problem.secrets = find_secrets([f"{key}={text}" for key, text in texts.items()])
    values = [parse_value(text) for key, text in texts.items() if not OUTPUT_MARKER.fullmatch(key)]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    files = filter(os.path.isfile, (name for name in names if isinstance(name, str)))
    problem.named_inputs = [Path(name).resolve() for name in files]


def bind_objective_options(function: ObjectiveFunction, texts: dict[str, str]) -> ObjectiveFunction:
    try:
        signature = inspect.signature(function, follow_wrapped=bool(texts))
    except ValueError:
        return partial(function, **{key: parse_value(text) for key, text in texts.items()})
    keywords = {key: _convert(signature.parameters.get(key), text) for key, text in texts.items()}
    try:
        signature.bind(None, **keywords)
    except TypeError as error:
        raise InputError(
            f"Cannot call the objective with a trial and its --objective-option: {error}. It "
            f"takes ({', '.join(signature.parameters)})."
        ) from None
    return partial(function, **keywords)


def _convert(parameter: inspect.Parameter | None, text: str) -> Any:
    value = parse_value(text)
    text_type = parameter and next(
        (t for a, t in TEXT_TYPES.items() if a == parameter.annotation), None
    )
    return text_type(value if isinstance(value, str) else text) if text_type else value
