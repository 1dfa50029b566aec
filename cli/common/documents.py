"""Reading and writing JSON, TOML and YAML files, by their suffix."""

import json
import re
from pathlib import Path
from typing import Any

from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import check_nesting, read_settings_text, read_toml

SUFFIXES = (".json", ".toml", ".yaml", ".yml")
# TOML has no list at its top, so a list stands under this key.
LIST_KEY = "trials"
# YAML 1.1, which PyYAML follows, would read 1e-5 as text.
YAML_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")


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


def format_json(document: Any, indent: int | None = None) -> str:
    """JSON has no infinity, so such a value becomes null."""
    return json.dumps(
        json.loads(json.dumps(document), parse_constant=lambda _: None), indent=indent
    )


def format_document(path: Path, document: Any) -> str:
    """TOML has no null, so a key with that value is left out."""
    suffix = check_suffix(path)
    if suffix == ".json":
        return format_json(document, indent=2) + "\n"
    document = json.loads(json.dumps(document))
    if suffix == ".toml":
        import tomli_w

        table = {LIST_KEY: document} if isinstance(document, list) else document
        try:
            return tomli_w.dumps(_drop_nulls(table))
        except TypeError:
            raise InputError("TOML cannot hold None. Write a .json or .yaml file.") from None
    import yaml

    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _drop_nulls(value: Any) -> Any:
    """A parameter's None is a value, and stays."""
    if isinstance(value, list):
        return list(map(_drop_nulls, value))
    if isinstance(value, dict):
        return {
            k: v if k == "params" else _drop_nulls(v) for k, v in value.items() if v is not None
        }
    return value
