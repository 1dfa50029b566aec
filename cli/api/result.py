"""A stored study's result, with its model and its report."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import optuna

from evohpo.cli.api.models import ModelFile
from evohpo.cli.api.predict import predict_with_model
from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.files import slugify
from evohpo.cli.common.options import ReportOptions, StoredStudyOptions
from evohpo.cli.reporting.scores import format_main_scores, format_verdict
from evohpo.cli.reporting.summary import format_headline
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.output_guard import check_output_path
from evohpo.cli.studies.selection import RecommendedTrial
from evohpo.cli.studies.storage import Storage
from evohpo.cli.studies.summary import StudySummary, build_summary
from evohpo.objectives.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class StudyResult:
    """The result of `run_study` and `load_result`.

    Attributes:
        study: The Optuna study.
        findings: What `summary` is made from.
        database: Where the study and its model are stored.
    """

    study: optuna.Study
    findings: StudySummary
    database: Database

    @classmethod
    def from_study(cls, study: optuna.Study, database: Database) -> "StudyResult":
        return cls(study, build_summary(study, database), database)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The object that `evohpo study --json` prints."""
        return self.findings.to_json()

    @property
    def params(self) -> dict[str, Any]:
        """The recommended trial's parameters. With several objectives, the front's first."""
        return dict(self._get_recommended().params)

    @property
    def value(self) -> Any:
        """The recommended trial's expected value, or its list of values."""
        return self._get_recommended().estimated_value

    @property
    def test_metrics(self) -> dict[str, Any] | None:
        """The saved model's metrics on the test split. None for your own objective."""
        return self.findings.model.result.test if self.findings.model else None

    @property
    def model_path(self) -> Path | None:
        model = self.findings.model
        return self.database.output_directory / model.result.model if model else None

    @convert_storage_errors()
    def predict(
        self,
        data: Any,
        *,
        target: str | None = None,
        group: str | None = None,
        device: str = "auto",
        subgroup: str | Sequence[str] = (),
    ) -> "pd.DataFrame":
        """Return the `predicted` class or number, and any probabilities, for each sample.

        `data` is a DataFrame, whose index the result keeps, or a path. The result's
        `attrs["metrics"]` are those of the labelled samples that the model did not train on, and
        `attrs["messages"]` say what was left out. `attrs["subgroups"]` has the scores for each
        value of the `subgroup` columns.
        """
        model = ModelFile.from_study(self.study, self.database)
        columns = [subgroup] if isinstance(subgroup, str) else subgroup
        prediction = predict_with_model(model, data, target, group, device, columns)
        return prediction.to_frame(None if isinstance(data, str | Path) else data.index)

    @convert_storage_errors()
    def write_report(self, path: str | Path | None = None, *, include_images: bool = False) -> Path:
        """Write the HTML report, by default to the study's name with .html.

        With `include_images`, an image study's report embeds test images, which show patients.
        """
        from evohpo.cli.reporting.study_report import write_study_report  # Jinja is a slow import.

        path = Path(path or f"{slugify(self.study.study_name)}.html")
        with self.database.open_for_reading() as storage:
            check_output_path(path, self.database, storage)
        image_directory = self.database.output_directory if include_images else None
        write_study_report(self.study, self.findings, image_directory, path)
        return path

    def __repr__(self) -> str:
        lines = format_headline(self.findings)
        if model := self.findings.model:
            lines += [format_main_scores(model.task, model.result.test), *format_verdict(model)]
        return "\n".join(lines)

    def _get_recommended(self) -> RecommendedTrial:
        if not self.findings.recommended:
            raise InputError(f"The study {self.study.study_name!r} has no best trial.")
        return self.findings.recommended


@convert_storage_errors()
def load_result(options: StoredStudyOptions) -> StudyResult:
    database = Database(options.storage)
    with database.open_for_reading() as storage:
        return _read_result(database, storage, options.study_name)


@convert_storage_errors()
def write_report(options: ReportOptions) -> Path:
    database = Database(options.storage)
    with database.open_for_reading() as storage:
        result = _read_result(database, storage, options.study_name)
        return result.write_report(options.output, include_images=options.include_images)


def _read_result(database: Database, storage: Storage, study_name: str | None) -> StudyResult:
    study = database.load_study(storage, study_name)
    cache_trials(study)
    return StudyResult.from_study(study, database)
