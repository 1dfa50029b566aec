"""Applying a saved model to a table, and exporting it."""

import io
import json
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np
import pandas as pd

from evohpo.objectives.base import Integers, PredictionResult, Probabilities, Samples
from evohpo.objectives.errors import convert_model_errors, require_extra
from evohpo.objectives.readers.groups import assign_groups
from evohpo.objectives.readers.patients import (
    find_named_patient_column,
    hash_patient_ids,
    strip_id_suffix,
)
from evohpo.objectives.readers.schema import ARCHIVE_ENTRY, Schema
from evohpo.objectives.readers.sheets import TableSource
from evohpo.objectives.readers.table_dataset import Conventions, hash_rows, select_id_columns
from evohpo.objectives.readers.text import normalize_values

PREDICTION_BATCH_SIZE = 1536


def predict(
    model: Path,
    data: TableSource,
    target: str | None,
    group: str | None,
    device: str,
    conventions: Conventions,
) -> PredictionResult:
    schema, sheet = Schema.load(model), conventions.read_sheet(data)
    sheet.missing_values = schema.missing_values
    features, notes = schema.read_features(sheet)
    classes = schema.target.classes
    target_column = sheet.resolve_column(target, "--target") if target else schema.target.column
    labels = pd.Series(np.nan, sheet.lines)
    if target_column in sheet:
        labels = conventions.complete_target(sheet, schema.target).encode_labels(
            sheet, target_column
        )
        if new_count := (sheet.get_column(target_column).notna() & labels.isna()).sum():
            notes.append(f"{new_count} rows of classes that the model lacks are not scored.")
    label_array = labels.fillna(-1).to_numpy(np.intp) if classes else labels.to_numpy(float)
    if not group and schema.patient_column in sheet:
        group = schema.patient_column
    patients = pd.Series(np.nan, sheet.lines, dtype="str")
    if patient_column := find_named_patient_column(sheet, group, schema.columns):
        patients = normalize_values(sheet.get_column(patient_column))
        if schema.is_patient_stem:
            patients = strip_id_suffix(patients)
    samples = build_samples(schema, features, label_array, assign_groups(patients), patients)
    if schema.patient_column and not patient_column and not group:
        samples = replace(samples, absent_patient_column=schema.patient_column)
    if schema.format > 1:
        id_columns = list_cells(select_id_columns(sheet, schema, patient_column))
        # A cell that lists labels would not compare with the predicted class.
        has_texts = target_column in sheet and not schema.target.label_separator
        label_texts = sheet.get_raw_column(target_column) if has_texts else None
        samples = replace(samples, id_columns=id_columns, label_texts=label_texts)
    outputs = load_predictor(model, len(classes), device)(features.to_numpy("float32"))
    class_labels = schema.target.class_labels if schema.format > 1 else classes
    return PredictionResult(
        samples,
        classes,
        outputs,
        notes,
        schema.threshold,
        class_labels,
        schema.format,
        schema.sample_keys,
    )


def list_cells(columns: dict[str, Any]) -> dict[str, list[str]]:
    return {name: [cell.strip() for cell in cells.to_pylist()] for name, cells in columns.items()}


def build_samples(
    schema: Schema, features: pd.DataFrame, labels: Any, groups: Integers, patients: pd.Series
) -> Samples:
    has_chance_duplicates = schema.has_chance_duplicates
    if has_chance_duplicates and schema.format == 1:
        # The keys that format 1 stored for such a table include the line number.
        features = pd.concat([features, features.index.to_series()], axis=1)
        has_chance_duplicates = False
    return Samples(
        names=[f"line {line}" for line in features.index],
        keys=[f"{row_hash:016x}" for row_hash in hash_rows(features, labels).tolist()],
        labels=labels,
        groups=groups,
        patient_keys=hash_patient_ids(patients),
        has_chance_duplicates=has_chance_duplicates,
    )


def load_predictor(
    model_path: Path, class_count: int, device: str
) -> Callable[[Any], Probabilities]:
    require_extra("heart", "tensorflow", "keras")
    from evohpo.objectives.evaluation.metrics import expand_binary_probabilities
    from evohpo.objectives.tabular.devices import use_device

    with use_device(device):
        network = _load_network(model_path)

    def predict_rows(rows: Any) -> Probabilities:
        """Batches are padded to one size, so that a row's rounding is independent of other rows."""
        padded = np.pad(rows, [(0, -len(rows) % PREDICTION_BATCH_SIZE), (0, 0)])
        with use_device(device):
            batches = np.split(padded, len(padded) // PREDICTION_BATCH_SIZE)
            outputs = np.concatenate([network(batch) for batch in batches])[: len(rows)]
        return expand_binary_probabilities(outputs) if class_count == 2 else outputs.astype(float)

    return predict_rows


def _load_network(path: Path) -> Any:
    import keras

    with TemporaryDirectory() as directory, convert_model_errors(path):
        # Keras goes by the suffix, and a colleague may have renamed the file.
        copy = path if path.suffix == ".keras" else shutil.copy(path, Path(directory, "m.keras"))
        return keras.models.load_model(copy)


def export_native(model: Path) -> bytes:
    Schema.load(model)
    output = io.BytesIO()
    with convert_model_errors(model), ZipFile(model) as source, ZipFile(output, "w") as copy:
        for entry in source.infolist():
            contents = source.read(entry)
            if entry.filename == ARCHIVE_ENTRY:
                record = json.loads(contents)
                record.pop("sample_keys", None)
                contents = json.dumps(record).encode()
            copy.writestr(entry, contents)
    return output.getvalue()


def export_onnx(model: Path) -> bytes:
    require_extra("heart", "tensorflow", "keras")
    require_extra("onnx", "onnx", "tf2onnx")
    import onnx

    schema, network = Schema.load(model), _load_network(model)
    network(np.zeros((1, len(schema.inputs)), "float32"))  # Keras exports only a called model.
    with TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
        network.export(Path(directory, "model.onnx").as_posix(), format="onnx", verbose=False)
        exported = onnx.load(Path(directory, "model.onnx"))
    onnx.helper.set_model_props(exported, {"evohpo": json.dumps(schema.to_json())})
    return bytes(exported.SerializeToString())
