"""A command's placeholders, and filling them in with a trial's values."""

import json
import math
import re
from collections.abc import Collection, Container, Iterator, Mapping
from decimal import Decimal
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from evohpo.objectives.errors import InputError

# `${name}` belongs to a shell or to OmegaConf, and any other single brace is literal.
TOKEN = re.compile(
    r"\$\{(?!\{)[^{}]*\}|\{\{|\}\}|\{(?P<name>[^\W\d][\w./@-]*)(?::(?P<mode>[\w.]+))?\}"
)
PROVIDED_PATHS = ("config_path", "trial_directory", "checkpoint_directory")
FLAG_MODE = "flag"
FLAG = re.compile(r"--?[^\W\d][\w.-]*")
ASSIGNMENT = re.compile(r"[^-=][^=]*=")


class Placeholder(NamedTuple):
    name: str
    mode: str | None


Template = list[str | Placeholder]
# This whole argument expands to every parameter, as --name=value.
ALL_PARAMETERS: Template = [Placeholder("args", None)]


def parse_template(text: str) -> Template:
    """`}}` is one brace only where it closes a `{{`, so that nested JSON needs no escaping."""
    parts: Template = [""]
    position = open_count = 0
    for token in TOKEN.finditer(text):
        literal = token[0]
        if literal == "{{":
            literal, open_count = "{", open_count + 1
        elif literal == "}}" and open_count:
            literal, open_count = "}", open_count - 1
        parts[-1] = f"{parts[-1]}{text[position : token.start()]}{'' if token['name'] else literal}"
        if token["name"]:
            parts += [Placeholder(token["name"], token["mode"]), ""]
        position = token.end()
    parts[-1] = f"{parts[-1]}{text[position:]}"
    return [part for part in parts if part]


def list_placeholders(*templates: Template) -> Iterator[Placeholder]:
    return (part for template in templates for part in template if isinstance(part, Placeholder))


def format_value(value: Any) -> str:
    """Booleans keep Python's spelling, since Fire would read `false` as a non-empty string."""
    return format_json(value) if isinstance(value, float | list) else str(value)


def format_json(value: Any) -> str:
    """Floats have no exponent: YAML reads 1e-05 as text, and argparse -3e-05 as a flag."""
    if isinstance(value, list):
        return f"[{','.join(map(format_json, value))}]"
    if isinstance(value, float) and math.isfinite(value):
        digits = format(Decimal(repr(value)), "f")
        return digits if "." in digits else f"{digits}.0"
    return json.dumps(value, ensure_ascii=False)


def fill_arguments(templates: list[Template], values: Mapping[str, Any]) -> list[str]:
    """An argument with a parameter that `values` lacks is omitted, with its flag."""
    return [
        argument
        for index, template in enumerate(templates)
        if _is_active(template, values) and not _has_only_inactive_values(templates[index:], values)
        for argument in _fill_argument(template, values)
    ]


def expand_all_parameters(templates: list[Template], names: Collection[str]) -> list[Template]:
    expansion: list[Template] = [[f"--{name}=", Placeholder(name, None)] for name in names]
    is_reserved = "args" not in names
    return [
        t
        for template in templates
        for t in (expansion if template == ALL_PARAMETERS and is_reserved else [template])
    ]


def fill_text(template: Template, values: Mapping[str, Any]) -> str:
    return "".join(_fill_part(part, values) for part in template)


def check_conditional_arguments(
    templates: list[Template], conditional_names: Container[str]
) -> None:
    """A conditional value after a plain word may be positional, or belong to that word as a key."""
    for previous, template in pairwise(templates):
        names = [p.name for p in list_placeholders(template) if p.name in conditional_names]
        is_bare = not _is_option(template) and not ASSIGNMENT.match(_get_prefix(template))
        if names and is_bare and not _is_option(previous) and not any(list_placeholders(previous)):
            raise InputError(
                f"It is unclear what to leave out when {{{names[0]}}} is inactive. Put it after a "
                f"flag, as KEY={{{names[0]}}}, or in a --config-template."
            )


def _is_active(template: Template, values: Mapping[str, Any]) -> bool:
    return all(placeholder.name in values for placeholder in list_placeholders(template))


def _has_only_inactive_values(templates: list[Template], values: Mapping[str, Any]) -> bool:
    """Whether `templates` starts with a flag whose values are all inactive."""
    flag, *following = templates
    if len(flag) != 1 or not FLAG.fullmatch(_get_prefix(flag)):
        return False
    # In `--set a={a} b=1` or `--sizes {a} {b}`, the flag stays for as long as one value does.
    kinds = [bool(ASSIGNMENT.match(_get_prefix(template))) for template in following]
    run_length = len(list(takewhile(lambda kind: kind == kinds[0], kinds)))
    own_values = list(takewhile(_may_be_value, following[:run_length]))
    return bool(own_values) and not any(_is_active(value, values) for value in own_values)


def _may_be_value(template: Template) -> bool:
    is_filled = any(p.name not in PROVIDED_PATHS for p in list_placeholders(template))
    return not _is_option(template) and (is_filled or bool(ASSIGNMENT.match(_get_prefix(template))))


def _is_option(template: Template) -> bool:
    is_flag = any(placeholder.mode == FLAG_MODE for placeholder in list_placeholders(template))
    return is_flag or bool(FLAG.match(_get_prefix(template)))


def _get_prefix(template: Template) -> str:
    return template[0] if template and isinstance(template[0], str) else ""


def _fill_argument(template: Template, values: Mapping[str, Any]) -> list[str]:
    if len(template) == 1 and isinstance(placeholder := template[0], Placeholder):
        value = values[placeholder.name]
        if placeholder.mode == FLAG_MODE and not value:
            return []
        if isinstance(value, list):
            return list(map(format_value, value))
    return [fill_text(template, values)]


def _fill_part(part: str | Placeholder, values: Mapping[str, Any]) -> str:
    if isinstance(part, str):
        return part
    if part.mode == FLAG_MODE:
        return f"--{part.name}" if values[part.name] else ""
    return format_value(values[part.name])
