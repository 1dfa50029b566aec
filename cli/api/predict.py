"""Applying a study's saved model to new data."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evohpo.cli.api.models import ModelFile, find_model
from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.files import write_atomic
from evohpo.cli.common.options import PredictOptions
from evohpo.cli.studies.results import SPLITS_FILE, apply_hash_key, format_predictions
from evohpo.objectives.base import Scores
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.assessment import score_subgroups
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
    subgroups: dict[str, dict[str, Scores]] = field(default_factory=dict)
    plots: dict[str, Any] = field(default_factory=dict)

    def to_csv(self) -> str:
        return format_predictions(self.result, np.arange(len(self.result.samples.names)))

    def to_frame(self, index: Any = None) -> "pd.DataFrame":
        import pandas as pd

        columns = self.result.build_columns(np.arange(len(self.result.samples.names)))
        names = columns.pop("sample")
        frame = pd.DataFrame(columns, index=names if index is None else index)
        frame = frame.drop(columns=list(self.result.task.label_columns))
        frame.attrs = {
            "metrics": self.metrics,
            "messages": self.messages,
            "subgroups": self.subgroups,
        }
        return frame


@convert_storage_errors()
def predict(options: PredictOptions) -> StudyPrediction:
    data = Path(options.data)
    model = find_model(options, options.output, [data])
    prediction = predict_with_model(
        model, data, options.target, options.group, options.device, options.subgroup or []
    )
    if options.output and options.output.suffix.lower() == ".html":
        _write_validation_page(prediction, options.output)
    elif options.output:
        write_atomic(options.output, prediction.to_csv())
    return prediction


def _write_validation_page(prediction: StudyPrediction, path: Path) -> None:
    from evohpo.cli.reporting.validation_page import write_validation_page  # Jinja is slow.

    if not prediction.metrics:
        raise InputError(
            " ".join(
                [f"{path} would show scores, but no sample can be scored.", *prediction.messages]
            )
        )
    scores = prediction.metrics, prediction.subgroups, prediction.plots
    write_validation_page(path, prediction.result.task, *scores, prediction.messages)


def predict_with_model(
    model: ModelFile,
    data: Any,
    target: str | None,
    group: str | None,
    device: str,
    subgroup: Sequence[str],
) -> StudyPrediction:
    result = model.open().predict(data, target, group, device, model.private_record, subgroup)
    task, samples = result.task, result.samples
    indices, groups, messages = _select_scored_samples(result, model)
    prediction = StudyPrediction(model.study_name, result, None, result.notes + messages)
    if not len(indices):
        return prediction
    labels, predicted = samples.labels[indices], result.predicted.select_rows(indices)
    return replace(
        prediction,
        metrics=task.compute_metrics(labels, predicted, groups),
        subgroups=score_subgroups(task, samples, indices, predicted, groups),
        plots=task.build_plots(labels, {"model": predicted.outputs}),
    )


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


def _select_scored_samples(
    result: PredictionResult, model: ModelFile
) -> tuple[Any, Any, list[str]]:
    """Return the indices of the labelled samples that are new, their groups, and messages."""
    # This needs an extra, which the objective has already required.
    from evohpo.objectives.evaluation.overlap import lacks_patient_ids, select_unseen_samples

    if not result.samples.is_labelled.any():
        return [], [], []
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
    return indices, groups, messages
