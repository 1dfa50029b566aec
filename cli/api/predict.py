"""Applying a study's saved model to new data."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evohpo.cli.api.models import ModelFile, find_model
from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.files import write_atomic
from evohpo.cli.common.options import PredictOptions
from evohpo.cli.studies.results import SPLITS_FILE, apply_hash_key, format_predictions
from evohpo.objectives.base import Scores
from evohpo.objectives.objective import PredictionResult

if TYPE_CHECKING:
    import pandas as pd

LAST_UNKEYED_FORMAT = 2


@dataclass(frozen=True)
class StudyPrediction:
    study_name: str | None
    result: PredictionResult
    # Of the labelled samples that the model did not train on, if there are any.
    metrics: Scores | None
    messages: list[str]

    def to_csv(self) -> str:
        return format_predictions(self.result, np.arange(len(self.result.samples.names)))

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        import pandas as pd

        columns = self.result.build_columns(np.arange(len(self.result.samples.names)))
        names, _ = columns.pop("sample"), columns.pop("label")
        frame = pd.DataFrame(columns, index=names if index is None else index)
        frame.attrs = {"metrics": self.metrics, "messages": self.messages}
        return frame


@convert_storage_errors()
def predict(options: PredictOptions) -> StudyPrediction:
    data = Path(options.data)
    model = find_model(options, options.output, [data])
    prediction = predict_with_model(model, data, options.target, options.group, options.device)
    if options.output:
        write_atomic(options.output, prediction.to_csv())
    return prediction


def predict_with_model(
    model: ModelFile, data: Any, target: str | None, group: str | None, device: str
) -> StudyPrediction:
    result = model.open().predict(data, target, group, device, model.private_record)
    metrics, messages = _score_unseen_samples(result, model)
    return StudyPrediction(model.study_name, result, metrics, result.notes + messages)


def _read_members(result: PredictionResult, model: ModelFile) -> "tuple[pd.DataFrame, list[str]]":
    """The study's samples. A model of format 2 has their hashes, but nothing of their patients."""
    import pandas as pd

    rows = [(key, split, key, "") for split, keys in result.sample_keys.items() for key in keys]
    members = pd.DataFrame(rows, columns=["key", "split", "group", "patient"], dtype=str)
    splits_path = model.path.with_name(SPLITS_FILE)
    if splits_path.is_file() and (model.hash_key or result.model_format <= LAST_UNKEYED_FORMAT):
        stored = pd.read_csv(splits_path, dtype=str, na_filter=False)
        if "key" in stored and (model.study_name or set(stored["key"]) >= set(members["key"])):
            return stored.assign(patient=stored.get("patient", "")), []  # Format 1 stored none.
    if not rows:
        return members, [
            "A model file holds nothing of its samples, so predict cannot check for overlap with "
            "them, and the scores count any that it trained on. With --study-name it can."
        ]
    if any(result.samples.patient_keys):
        return members, [
            f"Without {SPLITS_FILE} beside the model, the scores take these patients to be new."
        ]
    return members, []


def _score_unseen_samples(
    result: PredictionResult, model: ModelFile
) -> tuple[Scores | None, list[str]]:
    # This needs an extra, which the objective has already required.
    from evohpo.objectives.evaluation.overlap import lacks_patient_ids, select_unseen_samples

    if not result.samples.is_labelled.any():
        return None, []
    members, messages = _read_members(result, model)
    samples = apply_hash_key(result.samples, model.hash_key) if model.hash_key else result.samples
    indices, groups = select_unseen_samples(members, samples)
    reason = "the study trained on them or on their patient."
    if lacks_patient_ids(members, samples):
        reason = (
            f"without the column {samples.absent_patient_column!r}, they may be of patients that "
            "the study trained on. Give --group COLUMN, or --group none if they are new patients."
        )
    elif any(samples.patient_keys):
        reason += " If equal ids are different people, give --group none."
    unscored_count = samples.is_labelled.sum() - len(indices)
    messages += [f"{unscored_count} samples are not scored: {reason}"] if unscored_count else []
    if not len(indices):
        return None, messages
    predicted = result.predicted._replace(outputs=result.predicted.outputs[indices])
    return result.task.compute_metrics(samples.labels[indices], predicted, groups), messages
