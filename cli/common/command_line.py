"""The command that has the same effect as a set of options."""

from dataclasses import fields
from pathlib import Path

from evohpo.cli.common.option_fields import get_flag, get_spec
from evohpo.cli.common.options import RunOptions, StudyOptions
from evohpo.cli.common.process_tree import join_command
from evohpo.cli.common.redaction import mask_arguments


def format_study_command(options: RunOptions, sampler: str, seed: int, storage: str) -> str:
    """`storage` is the URL without its password. A Python object appears as its type's name."""
    values = vars(options) | {"sampler": sampler, "seed": seed, "storage": storage}
    arguments = []
    for option in fields(StudyOptions):
        value, flag = values.get(option.name), get_flag(option)
        if get_spec(option).is_positional or value is None or value is option.default:
            continue
        if isinstance(value, bool):
            arguments.append(flag if value else f"--no-{flag[2:]}")
        elif not isinstance(value, str | int) or value != option.default:
            items = value if isinstance(value, list) else [value]
            arguments += [text for item in items for text in (flag, _format_value(item))]
    objective = list(map(_format_value, options.objective))
    is_command = bool(options.metric or options.metric_pattern)
    words = [*arguments, "--", *objective] if is_command else [*objective, *arguments]
    return join_command(["evohpo", "study", *mask_arguments(words)])


def _format_value(value: object) -> str:
    is_text = isinstance(value, str | int | float | Path)
    return str(value) if is_text else f"<{getattr(value, '__name__', type(value).__name__)}>"
