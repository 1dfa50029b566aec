"""The files, other than code, on which a study's scores depend."""

import hashlib
import json
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from evohpo.cli.common.files import hash_file
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.records import StudySettings
from evohpo.objectives.errors import InputError

# Beyond this many bytes in an input, its files count by their sizes and modification times.
MAX_HASHED_BYTES = 2**28
MAX_FILE_COUNT = 1_000_000
MAX_CHECK_FRACTION = 0.05
MAX_LISTED_NAMES = 8


class StudyInputs:
    def __init__(self, problem: Problem, depends_on: list[Path], database: Database) -> None:
        if absent := [path for path in depends_on if not path.exists()]:
            raise InputError(f"--depends-on: there is no file or directory at {absent[0]}.")
        self._database = database
        self._required = {_get_name(path) for path in depends_on}
        paths = [*problem.named_inputs, *depends_on]
        self._paths = {
            _get_name(p): p.resolve() for p in paths if not self._is_own_file(p.resolve())
        }
        self._code_names = [_get_name(p) for p in problem.input_paths if p.suffix == ".py"]
        self._stamps = {name: self._read_stamps(path) for name, path in self._paths.items()}
        self._digests = {name: self._compute_digest(name) for name in self._paths}
        self._digests |= problem.input_digests
        self._outputs: set[str] = set()
        self._next_check_time = 0.0

    def find_changes(self, stored: StudySettings) -> list[str]:
        """The inputs that differ from those in a study's `stored` settings."""
        recorded = stored.inputs or {}
        return [
            name for name, digest in self._digests.items() if recorded.get(name, digest) != digest
        ]

    def adopt_study(self, stored: StudySettings, has_new_code: bool) -> None:
        """A named file that was absent when the study began is one that its trials write."""
        outputs = set(stored.outputs)
        if stored.inputs is not None and not has_new_code:
            outputs |= self._paths.keys() - stored.inputs.keys()
        self._outputs |= outputs - self._required

    def build_record(self) -> dict[str, Any]:
        inputs = {name: d for name, d in self._digests.items() if name not in self._outputs}
        return {"inputs": inputs, "outputs": sorted(self._outputs)}

    def describe_check(self, stored: StudySettings) -> str | None:
        """What a resume has found unchanged."""
        recorded = self.build_record()["inputs"]
        checked = [
            *dict.fromkeys(self._code_names),
            *(n for n in recorded if n in (stored.inputs or {})),
        ]
        sentences = [f"Unchanged since the study began: {_list_names(checked)}."] if checked else []
        if unchecked := [name for name in recorded if name not in checked]:
            sentences.append(
                f"Not recorded before, and checked from now on: {_list_names(unchecked)}."
            )
        return " ".join(sentences) or None

    def find_outputs(self) -> list[str]:
        """After a run's first trial, take what has changed for that trial's output."""
        names = [name for name in self._list_modified() if name not in self._required]
        outputs = [name for name in names if self._paths[name].suffix not in (".sh", ".bash")]
        self._outputs.update(outputs)
        return outputs

    def check_unchanged(self) -> None:
        if (start := time.monotonic()) < self._next_check_time:
            return
        for name in self._list_modified():
            if self._compute_digest(name) != self._digests[name]:
                raise InputError(
                    f"{name} was edited while the study ran. Undo the edit to resume, or give "
                    "--allow-code-change."
                )
            self._stamps[name] = self._read_stamps(self._paths[name])
        self._next_check_time = start + (time.monotonic() - start) / MAX_CHECK_FRACTION

    def _list_modified(self) -> list[str]:
        inputs = self._paths.keys() - self._outputs
        return sorted(n for n in inputs if self._read_stamps(self._paths[n]) != self._stamps[n])

    def _is_own_file(self, path: Path) -> bool:
        file = self._database.file
        return file is not None and str(path).startswith(str(file.resolve()))

    def _list_files(self, path: Path) -> Iterator[Path]:
        if not path.is_dir():
            yield path
        skipped = ("__pycache__", self._database.output_directory.name)
        for parent, directories, names in os.walk(path):
            directories[:] = sorted(d for d in directories if d not in skipped and d[0] != ".")
            files = (Path(parent, name) for name in sorted(names) if name[0] != ".")
            yield from (file for file in files if not self._is_own_file(file))

    def _read_stamps(self, path: Path) -> dict[Path, tuple[int, int]]:
        stamps = {}
        for file in self._list_files(path):
            with suppress(OSError):
                status = file.stat()
                stamps[file] = status.st_size, status.st_mtime_ns
            if len(stamps) > MAX_FILE_COUNT:
                raise InputError(f"{path} is over the limit of {MAX_FILE_COUNT:,} files.")
        return stamps

    def _compute_digest(self, name: str) -> str:
        root = self._paths[name]
        stamps = self._read_stamps(root)
        is_small = sum(size for size, _ in stamps.values()) <= MAX_HASHED_BYTES
        entries = [
            [
                file.relative_to(root).as_posix(),
                hash_file(file) if is_small and file.is_file() else stamp,
            ]
            for file, stamp in stamps.items()
        ]
        return hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:16]


def _get_name(path: Path) -> str:
    """Relative to the working directory where it lies in that, so that a project can move."""
    path, directory = path.resolve(), Path.cwd()
    return (path.relative_to(directory) if path.is_relative_to(directory) else path).as_posix()


def _list_names(names: Collection[str]) -> str:
    other_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(list(names)[:MAX_LISTED_NAMES]) + f" and {other_count} more" * (
        other_count > 0
    )
