"""Finding a saved model, in a study or as a file, and exporting it."""

import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import optuna

from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.files import write_atomic
from evohpo.cli.common.options import ExportOptions, ModelOptions
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.output_guard import check_output_path
from evohpo.cli.studies.records import read_result, require_settings
from evohpo.cli.studies.results import SPLITS_FILE, find_damaged_files
from evohpo.objectives.errors import InputError
from evohpo.objectives.families import FAMILIES, ModelFamily, get_family
from evohpo.objectives.objective import SavedModel

SIGNATURE_LENGTH = 64


@dataclass(frozen=True)
class ModelFile:
    path: Path
    family: ModelFamily
    # None for a file that came without its study.
    study_name: str | None = None
    # From the study: the key of the hashes in splits.csv, and the objective's own record.
    hash_key: str | None = None
    private_record: dict[str, Any] | None = None

    def open(self) -> SavedModel:
        model: SavedModel = resolve_name(self.family.model_class)(self.path)
        return model

    @classmethod
    def from_study(cls, study: optuna.Study, database: Database) -> "ModelFile":
        if not (stored_result := read_result(study)):
            raise InputError(
                f"The study {study.study_name!r} has no model. Only built-in objectives save one."
            )
        path = database.output_directory / stored_result.model
        needed = {path, path.with_name(SPLITS_FILE)}
        if damaged := [file for file in find_damaged_files(study, database) if file in needed]:
            raise InputError(
                f"{damaged[0]} is missing or corrupt. Run the study's command again to restore it."
            )
        family = get_family(require_settings(study).objective)
        return cls(
            path, family, study.study_name, stored_result.hash_key, stored_result.private_record
        )

    @classmethod
    def from_path(cls, path: Path) -> "ModelFile":
        if not path.is_file():
            raise InputError(f"There is no file at {path}.")
        with path.open("rb") as file:
            header = file.read(SIGNATURE_LENGTH)
        for family in FAMILIES:
            if re.match(family.model_signature, header):
                return cls(path, family)
        names = " or ".join(f"model{family.model_suffix}" for family in FAMILIES)
        raise InputError(f"{path} is not a {names} that evohpo saved.")


def find_model(options: ModelOptions, output: Path | None, inputs: list[Path]) -> ModelFile:
    """Also refuse an `output` that would replace the model, one of `inputs`, or a study's file."""
    database = Database(options.storage)
    if options.model and options.study_name:
        raise InputError("Give only one of --model and --study-name.")
    if options.model and not (database.file and database.file.exists()):
        if output:
            check_output_path(
                output, database, optuna.storages.InMemoryStorage(), [options.model, *inputs]
            )
        return ModelFile.from_path(options.model)
    with database.open_for_reading() as storage:
        if output:
            check_output_path(output, database, storage, [*filter(None, [options.model]), *inputs])
        if options.model:
            return ModelFile.from_path(options.model)
        return ModelFile.from_study(database.load_study(storage, options.study_name), database)


@convert_storage_errors()
def export_model(options: ExportOptions) -> Path:
    model, suffix = find_model(options, options.output, []), options.output.suffix.lower()
    if suffix not in (".onnx", model.family.model_suffix):
        allowed = f".onnx or {model.family.model_suffix}"
        raise InputError(f"--output is {options.output}, but must end in {allowed}.")
    export = model.open().export_onnx if suffix == ".onnx" else model.open().export_native
    write_atomic(options.output, export())
    return options.output
