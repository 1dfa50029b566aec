"""The options of each command. The fields' names are the API's keywords."""

import re
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any

from evohpo.cli.common import registry
from evohpo.cli.common.option_fields import (
    Options,
    declare_option,
    declare_required_option,
    get_spec,
)
from evohpo.cli.common.registry import MAX_TRIALS
from evohpo.objectives.errors import InputError

DEFAULT_STORAGE = "sqlite:///evohpo.db"
MAX_SEED, MAX_SECONDS = 2**30, 365 * 24 * 3600
DEFAULT_GRACE_SECONDS = 30
MAX_LOCAL_WORKERS, MAX_CLUSTER_WORKERS = 256, 10_000

declare_objective_option = partial(declare_option, is_objective_argument=True)


def declare_key_value_option(help: str) -> Any:
    return declare_option(f"{help} Repeatable.", metavar="KEY=VALUE", has_typed_values=True)


@dataclass(frozen=True, kw_only=True)
class StorageOptions(Options):
    storage: str = declare_option(
        "A database, or a journal file.", DEFAULT_STORAGE, metavar="URL|FILE"
    )


@dataclass(frozen=True, kw_only=True)
class StoredStudyOptions(StorageOptions):
    study_name: str | None = declare_option("The study in the database.", metavar="NAME")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options):
    target: str | None = declare_objective_option("The column to predict.", metavar="COLUMN")
    group: str | None = declare_objective_option("The column of patients.", metavar="COLUMN|none")
    subgroup: list[str] | None = declare_objective_option(
        "Tables: also score each of its values. Repeatable.", metavar="COLUMN"
    )


@dataclass(frozen=True, kw_only=True)
class DataOptions(ColumnOptions):
    # From Python, a table can also be a DataFrame.
    data: str | None = declare_objective_option("Your own table or images.", metavar="PATH")
    positive: str | None = declare_objective_option("The class that is the event.", metavar="VALUE")
    drop: list[str] | None = declare_objective_option(
        "Tables: leave out. Repeatable.", metavar="COLUMN"
    )
    keep: list[str] | None = declare_objective_option(
        "Tables: use as a feature. Repeatable.", metavar="COLUMN"
    )
    categorical: list[str] | None = declare_objective_option(
        "Tables: its numbers name categories. Repeatable.", metavar="COLUMN"
    )
    missing_value: list[str] | None = declare_objective_option(
        "Tables: a value that means unknown. Repeatable.", metavar="COLUMN=VALUE|none"
    )
    task: str | None = declare_objective_option(
        "Tables: the kind of target.", metavar="binary|multiclass|regression"
    )
    time: str | None = declare_objective_option(
        "Tables: the follow-up time, at which --target is the status.", metavar="COLUMN"
    )
    horizon: float | None = declare_objective_option(
        "Tables: predict the risk by this time. Default: the median follow-up.", metavar="TIME"
    )
    outer_folds: int | None = declare_objective_option(
        "Tables: nested validation, or 0 for one test split. Default: 5 if events are few.",
        metavar="K",
        minimum=0,
        maximum=100,
    )
    holdout_by: str | None = declare_objective_option(
        "Tables: leave out each site in turn.", metavar="COLUMN"
    )
    test_after: str | None = declare_objective_option(
        "Tables: test on the rows from this date or number on.", metavar="COLUMN=VALUE"
    )
    decision_threshold: str | None = declare_objective_option(
        "A probability, or as in sensitivity=0.9. Default: balanced.", metavar="RULE"
    )
    group_pattern: str | None = declare_objective_option(
        "Images: the patient in a file name.", metavar="REGEX"
    )

    @property
    def objective_arguments(self) -> dict[str, Any]:
        names = [option.name for option in fields(self) if get_spec(option).is_objective_argument]
        return {name: value for name in names if (value := getattr(self, name)) is not None}


@dataclass(frozen=True, kw_only=True)
class InspectOptions(DataOptions):
    objective: str = declare_required_option(metavar="table|xray|heart", is_positional=True)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options):
    protocol: str | None = declare_objective_option(metavar="default|paper")
    space: Path | None = declare_option(
        "A command's space, or changes to a built-in one.", metavar="FILE"
    )
    split_seed: int | None = declare_objective_option("Default: 0.", minimum=0, maximum=MAX_SEED)
    epochs: int | None = declare_objective_option(
        "The most for one network.", minimum=1, maximum=1_000_000
    )
    image_size: int | None = declare_objective_option(
        "Images: the side.", metavar="PX", minimum=16, maximum=1024
    )
    device: str | None = declare_objective_option(metavar="auto|cpu|cuda")
    augment: bool | None = declare_objective_option("Images: random geometry and contrast.")
    backbone: str | None = declare_objective_option(
        "Images: fine-tune this.", metavar="resnet18|FILE"
    )
    vgg16: str | None = declare_objective_option("Images: add this baseline.", metavar="hub|FILE")


@dataclass(frozen=True, kw_only=True)
class BudgetOptions(Options):
    n_trials: int | None = declare_option(
        "A study's total. Default: up to 100, or no limit with --trainings or --timeout.",
        flag="--trials",
        minimum=1,
        maximum=MAX_TRIALS,
    )
    trainings: float | None = declare_option(
        "A study's budget, in the steps of this many full trainings.",
        metavar="N",
        minimum=1,
        maximum=MAX_TRIALS,
    )
    timeout: float | None = declare_option(
        "Start no trial after this time, such as 600, 90m or 8h.",
        metavar="TIME",
        is_duration=True,
        minimum=0,
        maximum=MAX_SECONDS,
    )
    trial_timeout: float | None = declare_option(
        "End a trial after this time.",
        metavar="TIME",
        is_duration=True,
        minimum=0.001,
        maximum=MAX_SECONDS,
    )
    n_workers: int | None = declare_option(
        "Trials to run at once. Default: 1.",
        flag="--workers",
        minimum=1,
        maximum=MAX_CLUSTER_WORKERS,
    )
    gpus_per_trial: int | None = declare_option(
        "GPUs for each worker. Default: 1.", minimum=1, maximum=64
    )
    scheduler: str | None = declare_option("Run on this Dask cluster.", metavar="ADDRESS")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scheduler and (self.n_workers or 1) > MAX_LOCAL_WORKERS:
            raise InputError(
                f"--workers is {self.n_workers}, but one machine's limit is {MAX_LOCAL_WORKERS}."
            )


@dataclass(frozen=True, kw_only=True)
class CommandOptions(Options):
    metric: list[str] | None = declare_option(
        "The score's name: in a command's output, or of a function's value. Repeatable.",
        metavar="NAME",
    )
    metric_pattern: list[str] | None = declare_option(
        "Commands: its one group is the metric.", metavar="REGEX"
    )
    metric_reduction: str | None = declare_option(
        "Commands: the value that counts.", metavar="auto|last|best|mean"
    )
    metric_file: str | None = declare_option(
        "Commands: read JSON, CSV or TensorBoard files, not the output.", metavar="PATH"
    )
    constraint: list[str] | None = declare_option(
        "Commands: a limit on another metric. Repeatable.", metavar="'NAME<=VALUE'"
    )
    grace_period: float | None = declare_option(
        f"Commands: from SIGTERM to SIGKILL. Default: {DEFAULT_GRACE_SECONDS}s.",
        metavar="TIME",
        is_duration=True,
        minimum=0,
        maximum=MAX_SECONDS,
    )
    keep_checkpoints: int | None = declare_option(
        "Commands: remove all but the best K's {checkpoint_directory}.",
        metavar="K",
        minimum=0,
        maximum=MAX_TRIALS,
    )
    config_template: Path | None = declare_option(
        "Commands: filled in as {config_path}.", metavar="FILE"
    )

    @property
    def metric_names(self) -> list[str]:
        names = _split_commas(self.metric or [])
        if not all(names) or len(set(names)) < len(names):
            raise InputError(f"--metric needs distinct names, not {names}.")
        return names

    @property
    def grace_seconds(self) -> float:
        return DEFAULT_GRACE_SECONDS if self.grace_period is None else self.grace_period


# A dataclass lists the fields of its last base first, and so does --help.
@dataclass(frozen=True, kw_only=True)
class RunOptions(TrainingOptions, DataOptions, CommandOptions, StorageOptions, BudgetOptions):
    """The options of both `study` and `compare`."""

    # From Python, the objective can also be a function.
    objective: list[str] = declare_required_option(
        metavar="heart|table|xray|FILE.py:FUNCTION|MODULE:FUNCTION|-- COMMAND", is_positional=True
    )
    objective_option: list[str] | None = declare_key_value_option(
        "A keyword argument of your function."
    )
    direction: list[str] | None = declare_option(
        "One for each of your objective's values.", metavar="minimize|maximize"
    )
    seed: int = declare_option("Seeds the sampler.", 0, minimum=0, maximum=MAX_SEED)
    pruner: str | None = declare_option(", ".join(registry.PRUNERS))
    pruner_option: list[str] | None = declare_key_value_option("A pruner setting.")
    sampler_option: list[str] | None = declare_key_value_option("A sampler setting.")
    baseline: Path | None = declare_option(
        "Your current parameters, which the search is to beat.", metavar="FILE"
    )
    enqueue: Path | None = declare_option("Parameters to try first.", metavar="FILE")
    warm_start: list[str] | None = declare_option(
        "An old study, or parameters, to guide evo. Repeatable.", metavar="STUDY|FILE"
    )
    reevaluations: int | None = declare_option(
        "Finally run the 3 best trials this many more times.", minimum=0, maximum=1000
    )
    max_stagnation_trials: int | None = declare_option(
        "Stop after this many trials without a new best.", minimum=1, maximum=MAX_TRIALS
    )
    stop_value: float | None = declare_option("Stop once a trial is this good.")
    depends_on: list[str] | None = declare_option(
        "A file or directory whose change starts a new study. Repeatable.", metavar="PATH"
    )
    allow_code_change: bool = declare_option(
        "Resume although your objective's code or inputs have changed.", False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        registry.check_name("pruner", self.pruner or "none", registry.PRUNERS)
        for direction in self.directions:
            registry.check_name("direction", direction, ["minimize", "maximize"])

    @property
    def directions(self) -> list[str]:
        return _split_commas(self.direction or [])


@dataclass(frozen=True, kw_only=True)
class StudyOptions(RunOptions, StoredStudyOptions):
    sampler: str = declare_option(", ".join(registry.SAMPLERS), "evo")


@dataclass(frozen=True, kw_only=True)
class CompareOptions(RunOptions):
    samplers: list[str] | None = declare_option(
        "NAME[:KEY=VALUE] or MODULE:CLASS, with commas between. Default: evo,es-11,es-nm,ga,tpe."
    )
    n_seeds: int = declare_option(
        "Studies for each sampler.", 5, flag="--seeds", minimum=1, maximum=1000
    )
    output: Path | None = declare_option(
        "An .html, .csv, .json, .svg, .png or .pdf file.", Path("comparison.html")
    )

    @property
    def sampler_names(self) -> list[str]:
        return list(dict.fromkeys(_split_commas(self.samplers or ["evo,es-11,es-nm,ga,tpe"])))


@dataclass(frozen=True, kw_only=True)
class ReportOptions(StoredStudyOptions):
    output: Path | None = declare_option("Default: the study's name, with .html.")
    include_images: bool = declare_option("Embed test images, which show patients.", False)


@dataclass(frozen=True, kw_only=True)
class RecommendOptions(StoredStudyOptions):
    top_k: int | None = declare_option("List this many trials.", minimum=1, maximum=MAX_TRIALS)
    output: Path | None = declare_option("A .json, .toml or .yaml file.", metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class ModelOptions(StoredStudyOptions):
    model: Path | None = declare_option("A saved model, in place of a study.", metavar="FILE")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ModelOptions):
    output: Path = declare_option(
        "An .onnx file, or a .keras or .safetensors one.", Path("model.onnx")
    )


@dataclass(frozen=True, kw_only=True)
class PredictOptions(ColumnOptions, ModelOptions):
    device: str = declare_option(default="auto", metavar="auto|cpu|cuda")
    data: str = declare_required_option(
        "A table, an image, or a directory of images.", metavar="PATH"
    )
    output: Path | None = declare_option(
        "A CSV file of the predictions, or an .html page of their scores and plots."
    )


@dataclass(frozen=True, kw_only=True)
class DashboardOptions(StorageOptions):
    port: int = declare_option(default=8080, minimum=1, maximum=65535)


def _split_commas(texts: list[str]) -> list[str]:
    """A comma inside brackets belongs to a value."""
    return [part.strip() for text in texts for part in re.split(r",(?![^\[]*\])", text)]
