"""Applying a saved model to new images."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evohpo.objectives.base import Samples, name_task
from evohpo.objectives.errors import InputError, require_extra
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.objective import PredictionResult, SavedModel
from evohpo.objectives.readers.groups import assign_groups
from evohpo.objectives.readers.image_dataset import hash_images
from evohpo.objectives.readers.image_patients import PatientRule, assign_patients
from evohpo.objectives.readers.image_sources import PNEUMONIA_CLASSES, list_dataset, validate_path
from evohpo.objectives.readers.images import list_images_to_predict
from evohpo.objectives.readers.patients import hash_patient_ids
from evohpo.objectives.readers.pixels import decode_images
from evohpo.objectives.xray import training
from evohpo.objectives.xray.devices import select_device
from evohpo.objectives.xray.saved_model import (
    INPUT_DESCRIPTION,
    ModelContents,
    read_model,
    serialize_model,
)


class ImageModel(SavedModel):
    """A safetensors file, whose metadata describes its networks."""

    def predict(
        self,
        data: Any,
        target: str | None = None,
        group: str | None = None,
        device: str = "auto",
        private_record: dict[str, Any] | None = None,
        subgroup: Sequence[str] = (),
    ) -> PredictionResult:
        if subgroup:
            raise InputError("«subgroup» needs a table's model.")
        data = Path(validate_path(data))
        saved_model = ModelContents.load(self.path)
        network = saved_model.network.to(select_device(device))
        patient_rule = saved_model.patient_rule
        if group:
            patient_rule = PatientRule()
        elif private_record:
            patient_rule = PatientRule.from_json(private_record["patient_rule"])
        is_archive = data.suffix.lower() == ".npz"
        if is_archive or not data.exists():
            listing = list_dataset(data, target, group)
        else:
            listing = list_images_to_predict(
                data, saved_model.classes, target, group, patient_rule.column
            )
        records = listing.records
        labels = np.array(
            [_get_class_index(r.label, saved_model.classes, is_archive) for r in records]
        )
        unknown_labels = sorted(
            {records[index].label for index in np.flatnonzero(labels < 0)} - {""}
        )
        notes = (
            listing.notes
            + listing.questions
            + [
                f"The model has no class {name!r}, so those images are not scored."
                for name in unknown_labels
            ]
        )
        pixels = decode_images(
            [record.image for record in records], saved_model.image_size, saved_model.format
        )
        patients = patient_rule.extract_patients(listing, saved_model.classes)
        has_rule = private_record or saved_model.sample_keys or patient_rule.pattern
        if not has_rule and saved_model.format > 1 and (labels >= 0).all():
            # The scores' intervals count patients, so find them as a study would.
            patients = assign_patients(listing, pixels, group, None, [])[0]
        samples = Samples(
            names=[record.name for record in records],
            keys=hash_images(pixels, labels),
            labels=labels,
            is_labelled=labels >= 0,
            groups=assign_groups(patients),
            patient_keys=hash_patient_ids(patients),
            id_columns={column: [r.patient or "" for r in records]}
            if (column := listing.patient_column) and saved_model.format > 1
            else {},
        )
        probabilities = training.predict_probabilities(network, torch.from_numpy(pixels))
        classes = saved_model.classes
        return PredictionResult(
            create_task(name_task(len(classes)), classes),
            samples,
            Predicted(probabilities, saved_model.threshold),
            classes,
            notes,
            saved_model.format,
            saved_model.sample_keys,
        )

    def export_native(self) -> bytes:
        weights, metadata = read_model(self.path)
        metadata.pop("sample_keys", None)
        if "patient_rule" in metadata:
            metadata["patient_rule"] = PatientRule.from_json(
                metadata["patient_rule"]
            ).to_public_json()
        return serialize_model(weights, metadata)

    def export_onnx(self) -> bytes:
        require_extra("onnx", "onnx", "onnxscript")
        saved_model = ModelContents.load(self.path)
        network = torch.nn.Sequential(saved_model.network, torch.nn.Softmax(dim=1)).eval()
        example = torch.rand(2, 1, saved_model.image_size, saved_model.image_size)
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (example,),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        assert program
        metadata = {
            "input": INPUT_DESCRIPTION,
            "classes": saved_model.classes,
            "decision_threshold": saved_model.threshold,
        }
        program.model.metadata_props["evohpo"] = json.dumps(metadata)
        return bytes(program.model_proto.SerializeToString())


def _get_class_index(label: str, classes: list[str], is_archive: bool) -> int:
    if is_archive and classes == list(PNEUMONIA_CLASSES.values()):
        label = PNEUMONIA_CLASSES.get(label, label)  # The default data's archive has 0 and 1.
    if label in classes:
        return classes.index(label)
    matches = (index for index, name in enumerate(classes) if name.casefold() == label.casefold())
    return next(matches, -1)
