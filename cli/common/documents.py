"""Reading and writing JSON, TOML and YAML files, by their suffix."""

import json
import re
import tomllib
from pathlib import Path
from typing import Any

from evohpo.objectives.errors import InputError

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
        pass

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", YAML_EXPONENT, None)
    suffix = check_suffix(path)
    try:
        text = path.read_text(encoding="utf-8-sig")
        if suffix == ".toml":
            document = tomllib.loads(text)
            return document[LIST_KEY] if list(document) == [LIST_KEY] else document
        return json.loads(text) if suffix == ".json" else yaml.load(text, Loader)
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from None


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
