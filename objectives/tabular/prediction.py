"""Applying a saved model to a table, and exporting it."""

import io
import json
import shutil
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar
from zipfile import ZipFile

import numpy as np
import pandas as pd

from evohpo.objectives.base import Samples
from evohpo.objectives.errors import convert_model_errors, require_extra
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.task import Predicted, Task
from evohpo.objectives.objective import PredictionResult, SavedModel
from evohpo.objectives.readers.partitions import read_subgroups
from evohpo.objectives.readers.patients import (
    find_named_patient_column,
    strip_id_suffix,
)
from evohpo.objectives.readers.schema import ARCHIVE_ENTRY, Schema
from evohpo.objectives.readers.sheets import Sheet, TableSource
from evohpo.objectives.readers.table_dataset import (
    Conventions,
    build_samples,
    list_cells,
    select_id_columns,
)
from evohpo.objectives.readers.text import normalize_values

MAX_BATCH_SIZE, MAX_BATCH_VALUES = 1536, 2**21


class TabularModel(SavedModel):
    """A Keras archive, with the table's schema as one more entry."""

    conventions: ClassVar = Conventions()

    def predict(
        self,
        data: TableSource,
        target: str | None = None,
        group: str | None = None,
        device: str = "auto",
        private_record: dict[str, Any] | None = None,
        subgroup: Sequence[str] = (),
    ) -> PredictionResult:
        schema, sheet = Schema.load(self.path), self.conventions.read_sheet(data)
        sheet.missing_values = schema.missing_values
        features, notes = schema.read_features(sheet)
        target_column = sheet.resolve_column(target, "«target»") if target else schema.target.column
        labels = pd.Series(np.nan, sheet.lines)
        if target_column in sheet:
            encoding = self.conventions.complete_target(sheet, schema.target)
            labels = encoding.encode_labels(sheet, target_column)
            if new_count := (sheet.get_column(target_column).notna() & labels.isna()).sum():
                notes.append(f"{new_count} rows of classes that the model lacks are not scored.")
        label_array, is_labelled = schema.target.convert_labels(labels), labels.notna().to_numpy()
        if time_column := schema.target.time_column:
            times = schema.target.read_times(sheet) if time_column in sheet else labels * np.nan
            if untimed_count := (labels.notna() & times.isna()).sum():
                notes.append(f"{untimed_count} rows without a {time_column} are not scored.")
            label_array = np.column_stack([times, label_array])
            is_labelled = is_labelled & times.notna().to_numpy()
        samples = _read_samples(
            schema, sheet, features, label_array, is_labelled, target_column, group
        )
        samples = replace(samples, subgroups=read_subgroups(sheet, subgroup))
        task = create_task(schema.target.task, schema.target.classes, schema.target.times)
        outputs = load_predictor(self.path, task, device)(features.to_numpy("float32"))
        return PredictionResult(
            task,
            samples,
            Predicted(outputs, schema.threshold),
            schema.target.class_labels if schema.format > 1 else schema.target.classes,
            notes,
            schema.format,
            schema.sample_keys,
        )

    def export_native(self) -> bytes:
        Schema.load(self.path)
        output = io.BytesIO()
        with (
            convert_model_errors(self.path),
            ZipFile(self.path) as source,
            ZipFile(output, "w") as copy,
        ):
            for entry in source.infolist():
                contents = source.read(entry)
                if entry.filename == ARCHIVE_ENTRY:
                    record = json.loads(contents)
                    record.pop("sample_keys", None)
                    contents = json.dumps(record).encode()
                copy.writestr(entry, contents)
        return output.getvalue()

    def export_onnx(self) -> bytes:
        require_extra("heart", "tensorflow", "keras")
        require_extra("onnx", "onnx", "tf2onnx")
        import onnx

        schema, network = Schema.load(self.path), _load_network(self.path)
        network(np.zeros((1, len(schema.inputs)), "float32"))  # Keras exports only a called model.
        with TemporaryDirectory() as directory, redirect_stdout(io.StringIO()):
            network.export(Path(directory, "model.onnx").as_posix(), format="onnx", verbose=False)
            exported = onnx.load(Path(directory, "model.onnx"))
        onnx.helper.set_model_props(exported, {"evohpo": json.dumps(schema.to_json())})
        return bytes(exported.SerializeToString())


def _read_samples(
    schema: Schema,
    sheet: Sheet,
    features: pd.DataFrame,
    labels: Any,
    is_labelled: Any,
    target_column: str,
    group: str | None,
) -> Samples:
    if not group and schema.patient_column in sheet:
        group = schema.patient_column
    patients = pd.Series(np.nan, sheet.lines, dtype="str")
    if patient_column := find_named_patient_column(sheet, group, schema.columns):
        patients = normalize_values(sheet.get_column(patient_column))
        if schema.is_patient_stem:
            patients = strip_id_suffix(patients)
    samples = build_samples(schema, features, labels, is_labelled, patients)
    if schema.patient_column and not patient_column and not group:
        samples = replace(samples, absent_patient_column=schema.patient_column)
    if schema.format == 1:
        return samples
    # A cell that lists labels would not compare with the predicted class.
    has_texts = target_column in sheet and not schema.target.label_separator
    return replace(
        samples,
        id_columns=list_cells(select_id_columns(sheet, schema, patient_column)),
        label_texts=sheet.get_raw_column(target_column) if has_texts else None,
    )


def load_predictor(model_path: Path, task: Task, device: str) -> Callable[[Any], Any]:
    require_extra("heart", "tensorflow", "keras")
    from keras.ops import convert_to_numpy

    from evohpo.objectives.tabular.devices import use_device, use_full_precision

    with use_device(device):
        network = _load_network(model_path)

    def predict_rows(rows: Any) -> Any:
        """Batches are padded to one size, so that a row's rounding is independent of other rows."""
        batch_size = min(MAX_BATCH_SIZE, MAX_BATCH_VALUES // rows.shape[1])
        padded = np.pad(rows, [(0, -len(rows) % batch_size), (0, 0)])
        with use_device(device), use_full_precision():
            batches = np.split(padded, len(padded) // batch_size)
            outputs = np.concatenate([convert_to_numpy(network(batch)) for batch in batches])
        return task.expand_outputs(outputs[: len(rows)])

    return predict_rows


def _load_network(path: Path) -> Any:
    import keras

    with TemporaryDirectory() as directory, convert_model_errors(path):
        # Keras detects the format by the suffix, and the file may have been renamed.
        copy = path if path.suffix == ".keras" else shutil.copy(path, Path(directory, "m.keras"))
        return keras.models.load_model(copy)
