"""Refusing an output path that would replace a file that a study depends on."""

import mimetypes
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import optuna

from evohpo.cli.studies.database import RESULTS_DIRECTORY, Database
from evohpo.cli.studies.optuna_private.journal_storage import JOURNAL_HEADER
from evohpo.cli.studies.records import (
    StudySettings,
    list_settings,
)
from evohpo.objectives.errors import InputError

DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal", ".lock", ".commands.lock")
SQLITE_HEADER = b"SQLite format 3\0"
# How our own pages and predictions start. In a data directory, these alone can be replaced.
OUTPUT_HEADERS = (b"<!doctype html>", b"sample,label,predicted,")
IMAGE_TYPES = ("image/", "application/dicom")


def check_output_path(
    output: Path,
    database: Database,
    storage: optuna.storages.BaseStorage,
    inputs: Iterable[Path] = (),
) -> None:
    """Raise InputError unless `output` can be written without losing `inputs` or a study's file."""
    if output.is_dir() or not output.parent.is_dir():
        reason = "it is a directory" if output.is_dir() else "its directory does not exist"
        raise InputError(f"Cannot write {output}: {reason}.")
    resolved = output.resolve()
    if database.file:
        base = database.file.resolve()
        if resolved in (Path(f"{base}{suffix}") for suffix in DATABASE_SUFFIXES):
            raise _build_error(output, "the database")
    if not output.is_file():
        return
    # Closing any other descriptor of the open database would release SQLite's locks on it.
    if database.file and database.file.exists() and output.samefile(database.file):
        raise _build_error(output, "the database")
    with output.open("rb") as file:
        header = file.read(100)
    if header.startswith((SQLITE_HEADER, JOURNAL_HEADER)):
        raise _build_error(output, "a database")
    is_earlier_output = header.startswith(OUTPUT_HEADERS)
    results = _walk_files(database.output_directory)
    in_results = RESULTS_DIRECTORY in resolved.parts and resolved.parent.name.startswith("trial-")
    if in_results or any(map(output.samefile, results)):
        raise _build_error(output, "a study's stored result")
    paths = set(inputs)
    for settings in list_settings(storage).values():
        paths.update(_list_inputs(settings, database))
    for path in paths:
        if path.is_file() and output.samefile(path):
            raise _build_error(output, f"the input {path}")
        if not is_earlier_output and any(map(output.samefile, _list_dataset_files(path, output))):
            raise _build_error(output, f"a file of the data {path}")


def _build_error(output: Path, description: str) -> InputError:
    return InputError(f"--output {output} would overwrite {description}. Give another path.")


def _list_inputs(settings: StudySettings, database: Database) -> Iterator[Path]:
    """The paths as they were when the study ran, and as they would be after a move."""
    yield from map(Path, settings.input_paths)
    objective_file = settings.objective.rpartition(":")[0]
    data_source = settings.data.source if settings.data else None
    for name in filter(None, [objective_file, data_source]):
        yield Path(name)
        yield database.directory / name


def _list_dataset_files(path: Path, output: Path) -> Iterator[Path]:
    """A directory's files, or the images that a labels table may list."""
    if path.is_dir():
        return _walk_files(path)
    is_image = (mimetypes.guess_type(output.resolve())[0] or "").startswith(IMAGE_TYPES)
    return _walk_files(path.parent) if is_image and path.is_file() else iter([])


def _walk_files(directory: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(directory, followlinks=True):
        yield from filter(Path.is_file, (Path(parent, name) for name in names))
