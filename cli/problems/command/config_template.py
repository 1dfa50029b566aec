"""Filling in a script's config file, with values that its format reads back unchanged."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evohpo.cli.problems.command.arguments import (
    Placeholder,
    Template,
    format_json,
    format_value,
    list_placeholders,
    parse_template,
)
from evohpo.objectives.errors import InputError

YAML_SUFFIXES = (".yaml", ".yml")
TYPED_SUFFIXES = (".json", ".toml", *YAML_SUFFIXES)
# The text that precedes and follows a whole YAML scalar.
SCALAR_START, SCALAR_END = re.compile(r"(:\s|-\s|[\[,])\s*$"), re.compile(r"\s*($|[,\]}])|\s+#")


class ConfigTemplate:
    def __init__(self, path: Path) -> None:
        try:
            self.text = path.read_text(encoding="utf-8-sig")
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot read {path}: {error}") from None
        self.path = path.resolve()
        self._suffix = path.suffix.lower()
        self.lines = _split_lines(parse_template(self.text))

    def fill(self, values: Mapping[str, Any]) -> str:
        return "\n".join(self._fill_line(line, values) for line in self.lines)

    def _fill_line(self, line: Template, values: Mapping[str, Any]) -> str:
        """A line with only inactive parameters is emptied, except in JSON, which gets null."""
        names = {placeholder.name for placeholder in list_placeholders(line)}
        if names and names.isdisjoint(values) and self._suffix != ".json":
            return ""
        texts = [part if isinstance(part, str) else "x" for part in line]
        return "".join(
            self._format_value(values.get(part.name), "".join(texts[:i]), "".join(texts[i + 1 :]))
            if isinstance(part, Placeholder)
            else part
            for i, part in enumerate(line)
        )

    def _format_value(self, value: Any, before: str, after: str) -> str:
        if self._suffix not in TYPED_SUFFIXES:
            return format_value(value)
        if not isinstance(value, str):
            return format_json(value)
        if len(re.findall(r'(?<!\\)"', before)) % 2:
            return format_json(value)[1:-1]
        is_yaml = self._suffix in YAML_SUFFIXES
        if re.sub(r'"[^"]*"', "", before).count("'") % 2:
            return value.replace("'", "''") if is_yaml else value
        is_whole = SCALAR_START.search(before) and SCALAR_END.match(after)
        return format_json(value) if is_whole or not is_yaml else value


def _split_lines(template: Template) -> list[Template]:
    lines: list[Template] = [[]]
    for part in template:
        if isinstance(part, Placeholder):
            lines[-1].append(part)
            continue
        first, *others = part.split("\n")
        lines[-1].append(first)
        lines += [[text] for text in others]
    return lines
