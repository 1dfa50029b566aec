"""Writing files: atomically, and as JSON, TOML, YAML, or CSV that is safe in a spreadsheet."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import (
    LIST_KEY,
    check_suffix,
)

PARTIAL_PREFIX = ".partial-"
NUMBER = re.compile(r"-\d+(\.\d+)?([eE][-+]?\d+)?")


def slugify(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)[:60]


def write_atomic(path: Path, text: str | bytes) -> None:
    """Write through links, and keep the file's mode and owner."""
    contents = text if isinstance(text, bytes) else text.encode(errors="backslashreplace")
    try:
        if _can_replace(path):
            _replace_file(path.resolve(), contents)
        else:
            path.write_bytes(contents)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def _can_replace(path: Path) -> bool:
    """False where a rename would detach a device or a hard link, or bypass a permission."""
    if path.absolute().parts[1:2] in (("dev",), ("proc",)):
        return False
    if not path.exists():
        return True
    is_writable = all(os.access(item, os.W_OK) for item in (path, path.resolve().parent))
    return is_writable and path.is_file() and path.stat().st_nlink == 1


def _replace_file(path: Path, contents: bytes) -> None:
    with TemporaryDirectory(dir=path.parent, prefix=PARTIAL_PREFIX) as directory:
        partial_file = Path(directory, path.name)
        partial_file.write_bytes(contents)
        if path.exists():
            shutil.copymode(path, partial_file)
            # Only root can change a file's owner, and Windows has no owner ids.
            with suppress(OSError, AttributeError):
                os.chown(partial_file, path.stat().st_uid, path.stat().st_gid)
        partial_file.replace(path)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(escape_formula, row) for row in [header, *rows]
    )
    return text.getvalue()


def escape_formula(cell: object) -> object:
    is_formula = (
        isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) and not NUMBER.fullmatch(cell)
    )
    return f"'{cell}" if is_formula else cell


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
    """A parameter's None is a valid value and is preserved."""
    if isinstance(value, list):
        return list(map(_drop_nulls, value))
    if isinstance(value, dict):
        return {
            k: v if k == "params" else _drop_nulls(v) for k, v in value.items() if v is not None
        }
    return value


def hash_json(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
