"""KEY=VALUE options, whose values are typed as Python literals."""

import ast
import json
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import MAX_DEPTH

LITERAL_WORDS = {"none": None, "null": None, "true": True, "false": False}


def split_key_value(flag: str, text: str) -> tuple[str, str]:
    key, separator, value = text.partition("=")
    if not separator or not key.strip():
        raise InputError(f"{flag} takes KEY=VALUE, not {text!r}.")
    return key.strip(), value


def read_key_values(flag: str, texts: list[str] | None) -> dict[str, str]:
    """Return each key's text."""
    values = {}
    for text in texts or []:
        key, value = split_key_value(flag, text)
        if (key := key.replace("-", "_")) in values:
            raise InputError(f"{flag} gives {key} twice.")
        values[key] = value
    return dict(sorted(values.items()))


def parse_value(text: str) -> Any:
    """Parse non-literal text as a string. So is 2024_01, which Python reads as 202401."""
    if text.lower() in LITERAL_WORDS:
        return LITERAL_WORDS[text.lower()]
    if max(accumulate((c in "[{(") - (c in "]})") for c in text), default=0) > MAX_DEPTH:
        raise InputError(f"An option's value is nested over the limit of {MAX_DEPTH} levels.")
    with suppress(ValueError):
        return json.loads(text)
    with suppress(SyntaxError, ValueError, TypeError):
        if text.startswith(tuple("'\"[({")) or (text[:1] in "+-.0123456789" and _is_number(text)):
            return ast.literal_eval(text)
    return text


def format_value(key: str, value: Any) -> str:
    """The inverse of `parse_value`, for a Python caller's dictionary."""
    value = str(value) if isinstance(value, Path) else getattr(value, "tolist", lambda: value)()
    for text in (str(value), repr(value), json.dumps(value, default=repr)):
        parsed = parse_value(text)
        if type(parsed) is type(value) and parsed == value:
            return text
    raise InputError(f"The option {key} must be a number, a string, or a container of those.")


def _is_number(text: str) -> bool:
    return "_" not in text and "," not in text
