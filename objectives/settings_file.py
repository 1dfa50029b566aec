"""Reading a JSON, TOML or YAML settings file within stated limits."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from evohpo.objectives.errors import InputError

MAX_SETTINGS_BYTES, MAX_DEPTH, MAX_VALUE_COUNT = 5_000_000, 50, 1_000_000
SUFFIXES = (".json", ".toml", ".yaml", ".yml")
# TOML has no list at its top, so a list is stored under this key.
LIST_KEY = "trials"
# YAML 1.1, which PyYAML follows, would read 1e-5 as text.
YAML_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")


@contextmanager
def read_settings_text(path: Path, parser_error: type[Exception] = ValueError) -> Iterator[str]:
    """Yield the file's text, and report any failure to parse it in one line."""
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_SETTINGS_BYTES // 10**6} MB.")
        yield path.read_text(encoding="utf-8-sig")
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{path} is nested over the limit of {MAX_DEPTH} levels.") from None
    except (OSError, ValueError, parser_error) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None


def _list_children(value: Any) -> list[Any]:
    return (
        list(value.values())
        if isinstance(value, dict)
        else value
        if isinstance(value, list)
        else []
    )


def check_nesting(
    source: object, root: Any, list_children: Callable[[Any], list[Any]] = _list_children
) -> None:
    level, count = [root], 0
    for _ in range(MAX_DEPTH):
        children: list[Any] = []
        for item in level:
            children += list_children(item)
            if count + len(children) > MAX_VALUE_COUNT:
                raise InputError(
                    f"{source} expands to over the limit of {MAX_VALUE_COUNT:,} values."
                )
        if not (level := children):
            return
        count += len(level)
    raise InputError(f"{source} is nested over the limit of {MAX_DEPTH} levels.")


def read_toml(path: Path) -> dict[str, Any]:
    with read_settings_text(path) as text:
        # The parser's time grows with the square of a dotted key's length.
        if re.search(rf"(?m)^[ \t\[]*(?:[\w-]++[ \t]*\.[ \t]*){{{MAX_DEPTH}}}", text):
            raise RecursionError
        document = tomllib.loads(text)
    check_nesting(path, document)
    return document


def check_suffix(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"{path} must end in one of: {', '.join(SUFFIXES)}.")
    return suffix


def read_document(path: Path) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_document(self, node: Any) -> Any:
            """An alias is one node many times over, which a merge or a dump would expand."""
            check_nesting(path, node, _list_child_nodes)
            return super().construct_document(node)

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", YAML_EXPONENT, None)
    if (suffix := check_suffix(path)) == ".toml":
        document = read_toml(path)
        return document[LIST_KEY] if list(document) == [LIST_KEY] else document
    with read_settings_text(path, yaml.YAMLError) as text:
        document = json.loads(text) if suffix == ".json" else yaml.load(text, Loader)
    check_nesting(path, document)
    return document


def _list_child_nodes(node: Any) -> list[Any]:
    children = node if isinstance(node, tuple) else node.value
    return [] if isinstance(children, str) else list(children)
