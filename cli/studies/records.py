"""The two versioned records that a study stores as user attributes: its settings and its result.

Each is migrated once, on reading, so that no other module knows an earlier format.
"""

import re
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal, TypeVar

import optuna
from optuna.storages import BaseStorage

from evohpo.cli.common.redaction import mask_arguments
from evohpo.cli.problems.protocol import StoredIdentity
from evohpo.objectives.base import DataSummary, Scores, name_task
from evohpo.objectives.errors import check_format

FORMAT = 3
SETTINGS_KEY, RESULT_KEY = "evohpo", "evohpo_result"
Json = dict[str, Any]
Record = TypeVar("Record", "SearchRecord", "StudySettings", "StoredResult", DataSummary)


@dataclass(frozen=True)
class SearchRecord:
    sampler: str
    sampler_settings: Json
    seed: int
    pruner: str
    warm_start: list[Any] = field(default_factory=list)
    pruner_settings: Json = field(default_factory=dict)
    # Each parameter's distribution, as text.
    space: dict[str, str] = field(default_factory=dict)
    # Whether a trial's cost is its steps, as under --trainings.
    counts_steps: bool = False

    def to_json(self) -> Json:
        """A study's default name hashes this, so a new field is left out while it is empty."""
        required = ("sampler", "sampler_settings", "seed", "pruner")
        return {key: value for key, value in vars(self).items() if value or key in required}


@dataclass(frozen=True, kw_only=True)
class StudySettings:
    id: str
    # Everything but the code that changes what a score means.
    scoring: Json
    search: SearchRecord
    fingerprint: str
    data: DataSummary | None
    versions: dict[str, str]
    command: str | None = None
    # Each parameter's distribution, as Optuna's JSON.
    space: dict[str, str] = field(default_factory=dict)
    input_paths: list[str] = field(default_factory=list)
    # By name, each input's hash. None where the release recorded none.
    inputs: dict[str, str] | None = None
    outputs: list[str] = field(default_factory=list)
    # Trial numbers.
    run_starts: list[int] = field(default_factory=list)
    failures_counted_from: int = 0
    space_start: int = 0
    stop_reason: str | None = None
    ineffective_parameters: list[str] = field(default_factory=list)
    # While the study waits to be told which number is the score: whether it has any score yet.
    question: Literal["before scores", "after scores"] | None = None
    question_directions: list[str] = field(default_factory=list)
    # The hashes by which a repeat of a finished run is recognised.
    finished_run: dict[str, str] | None = None
    # How the release that last ran the study differed from this one.
    fingerprint_version: int = FORMAT
    former_default_pruner: str | None = None
    former_default_reduction: str | None = None
    has_former_reader: bool = False

    @property
    def objective(self) -> str:
        return str(self.scoring["objective"])

    @property
    def follows_paper(self) -> bool:
        return self.scoring.get("protocol") == "paper"

    @property
    def identity(self) -> StoredIdentity:
        return StoredIdentity(
            self.id,
            self.scoring,
            self.fingerprint,
            self.input_paths,
            self.fingerprint_version,
            self.former_default_reduction,
        )

    def to_json(self) -> Json:
        data = self.data.to_json() if self.data else None
        return vars(self) | {"search": self.search.to_json(), "data": data, "format": FORMAT}


@dataclass(frozen=True, kw_only=True)
class StoredResult:
    trial: int
    # Relative to the results directory.
    model: str
    device: str
    # How often the test split has been scored.
    looks: int
    test: Scores
    baseline: Scores
    other_baselines: dict[str, Scores]
    difference: Scores
    details: Json = field(default_factory=dict)
    plots: Json = field(default_factory=dict)
    # By column and by level.
    subgroups: dict[str, dict[str, Scores]] = field(default_factory=dict)
    # By file name. Without them, a file is checked by its structure.
    checksums: dict[str, str] = field(default_factory=dict)
    final_settings: Json = field(default_factory=dict)
    class_labels: list[str] = field(default_factory=list)
    split_sizes: dict[str, int] = field(default_factory=dict)
    private_record: Json | None = None
    hash_key: str | None = None
    # The rule by which the release chose `trial`.
    selection: Literal["best score", "model", "confirmed model"] = "confirmed model"


def read_settings(study: optuna.Study) -> StudySettings | None:
    """None for a study that another program made."""
    return parse_settings(study.study_name, study.user_attrs.get(SETTINGS_KEY))


def require_settings(study: optuna.Study) -> StudySettings:
    settings = read_settings(study)
    assert settings
    return settings


def list_settings(storage: BaseStorage) -> dict[str, StudySettings]:
    """Of each study that this release can read, oldest first."""
    records = {s.study_name: s.user_attrs.get(SETTINGS_KEY) for s in storage.get_all_studies()}
    readable = {name: r for name, r in records.items() if r and r["format"] <= FORMAT}
    return {name: s for name, record in readable.items() if (s := parse_settings(name, record))}


def parse_settings(study_name: str, record: Json | None) -> StudySettings | None:
    if not record:
        return None
    check_format(record["format"], FORMAT, f"the study {study_name!r}")
    record = _migrate_settings(record)
    search, data = _build_record(SearchRecord, record["search"]), record["data"]
    parts = {"search": search, "data": data and _build_record(DataSummary, data)}
    return _build_record(StudySettings, record | parts)


def read_result(study: optuna.Study) -> StoredResult | None:
    if not (record := study.user_attrs.get(RESULT_KEY)):
        return None
    check_format(record["format"], FORMAT, f"the study {study.study_name!r}")
    return _build_record(StoredResult, _migrate_result(record))


def write_settings(study: optuna.Study, settings: StudySettings) -> None:
    study.set_user_attr(SETTINGS_KEY, settings.to_json())


def update_settings(study: optuna.Study, **changes: Any) -> None:
    write_settings(study, replace(require_settings(study), **changes))


def write_result(study: optuna.Study, result: StoredResult) -> None:
    study.set_user_attr(RESULT_KEY, asdict(result) | {"format": FORMAT})


def _build_record(record_class: type[Record], values: Json) -> Record:
    names = {entry.name for entry in fields(record_class)}
    return record_class(**{key: value for key, value in values.items() if key in names})


def _migrate_settings(record: Json) -> Json:
    if (version := record["format"]) == FORMAT:
        return record
    record = record | {
        "fingerprint_version": version,
        "former_default_pruner": "median" if version == 1 else None,
        "former_default_reduction": "last",
        "has_former_reader": True,
    }
    if "command" in record:  # It was stored with its secrets.
        record["command"] = mask_arguments([record["command"]])[0]
    if version == 1 and (data := record["data"]):
        # Only a note said whether the splits kept patients together.
        match = re.search(r"Split by .* \((\d+) patients\)", "\n".join(data["notes"]))
        group_count = int(match[1]) if match else data["rows"]
        record["data"] = data | {
            "task": name_task(len(data["classes"])),
            "group_count": group_count,
        }
    return record


def _migrate_result(record: Json) -> Json:
    if (version := record["format"]) == FORMAT:
        return record
    difference = record["difference"]
    loss_key = "log_loss" if "log_loss" in difference else "squared_error"
    record = record | {
        "test": record["test"] | {"method": "holdout"},
        "difference": difference | {"metric": loss_key},
        "plots": {key: record[key] for key in ("roc", "scatter") if key in record},
        "selection": "best score" if version == 1 else "model",
    }
    if version == 1:
        record["final_settings"] = {"vgg16": True} if "VGG16" in record["other_baselines"] else {}
        for key in ("test", "baseline"):
            threshold = 0.5 if len(record[key]["confusion"]) == 2 else None
            record[key] = {"decision_threshold": threshold} | record[key]
    return record
