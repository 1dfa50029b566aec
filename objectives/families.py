"""The registry of model families. It imports none of them, nor any other slow module."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evohpo.objectives.errors import InputError

Arguments = Mapping[str, Any]
# Arrow's allocator and glibc's arenas would reserve 1.5 GB of a limited address space.
READER_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "2"}


def list_data_file(arguments: Arguments) -> list[Path] | None:
    return [Path(arguments["data"])] if "data" in arguments else []


@dataclass(frozen=True, kw_only=True)
class ModelFamily:
    """The command line's metadata for a model family. Classes are given as MODULE:NAME."""

    # By the name that `evohpo study` takes, a subclass of Objective.
    objectives: Mapping[str, str]
    # Likewise, a function that returns the DataSummary, and imports no framework.
    inspectors: Mapping[str, str] = field(default_factory=dict)
    # The extra that the inspectors need, and its modules.
    reader_extra: tuple[str, ...] = ("tables",)
    # A subclass of SavedModel, its file's suffix, and a pattern of that file's first bytes.
    model_class: str
    model_suffix: str
    model_signature: bytes
    # What one sample is, as in "given an image".
    input_noun: str
    # The slow import that a worker can start before it has the data.
    training_module: str | None = None
    # Every file that an objective with these arguments reads, or None if that is unknown.
    list_inputs: Callable[[Arguments], list[Path] | None] = list_data_file
    # Arguments that `study` gives unless the user does, and that `compare` does not.
    study_defaults: Arguments = field(default_factory=dict)
    # For a process that trains or predicts. The user's own values override only the defaults.
    environment: Mapping[str, str] = field(default_factory=dict)
    default_environment: Mapping[str, str] = field(default_factory=dict)

    def build_environment(self) -> dict[str, str]:
        defaults = {n: v for n, v in self.default_environment.items() if n not in os.environ}
        return {**defaults, **READER_ENVIRONMENT, **self.environment}


def _list_image_inputs(arguments: Arguments) -> list[Path] | None:
    names = [arguments.get(name) for name in ("data", "backbone", "vgg16")]
    paths = [Path(name) for name in names if name and name not in ("phantom", "resnet18", "hub")]
    if "data" not in arguments:
        return paths
    # A labels table's images are not listed here, nor those in a linked directory.
    entries = sorted(Path(arguments["data"]).rglob("*"))
    has_links = any(entry.is_symlink() and entry.is_dir() for entry in entries)
    return None if has_links or Path(arguments["data"]).is_file() else paths + entries


TABLES = ModelFamily(
    objectives={
        "heart": "evohpo.objectives.heart:HeartObjective",
        "table": "evohpo.objectives.heart.objective:TableObjective",
    },
    inspectors={
        "heart": "evohpo.objectives.heart:HeartObjective.inspect",
        "table": "evohpo.objectives.heart.objective:TableObjective.inspect",
    },
    model_class="evohpo.objectives.heart.objective:TableModel",
    model_suffix=".keras",
    model_signature=rb"PK\x03\x04",
    input_noun="a table",
    training_module="evohpo.objectives.tabular.training",
    study_defaults={"outer_folds": "auto"},
    environment={"KERAS_BACKEND": "tensorflow"},
    # oneDNN is slower on small networks, and its notice ignores the log level.
    default_environment={
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "GOMP_SPINCOUNT": "1000",
    },
)
IMAGES = ModelFamily(
    objectives={"xray": "evohpo.objectives.xray:XrayObjective"},
    inspectors={"xray": "evohpo.objectives.evaluation.image_splits:inspect_images"},
    reader_extra=("xray", "pandas", "sklearn", "pydicom", "pooch"),
    model_class="evohpo.objectives.xray.prediction:ImageModel",
    model_suffix=".safetensors",
    model_signature=rb"(?s).{8}\{",
    input_noun="an image",
    training_module="evohpo.objectives.xray.training",
    list_inputs=_list_image_inputs,
    default_environment={
        # oneDNN would otherwise cache every trial's shapes, at about 5 MB a trial.
        "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64",
        "LRU_CACHE_CAPACITY": "64",
        # Threads that spin for long are many times slower under CPU contention.
        "GOMP_SPINCOUNT": "1000",
    },
)
FAMILIES = [TABLES, IMAGES]


def list_objective_names() -> list[str]:
    return [name for family in FAMILIES for name in family.objectives]


def get_family(objective: str) -> ModelFamily:
    for family in FAMILIES:
        if objective in family.objectives:
            return family
    names = ", ".join(list_objective_names())
    raise InputError(f"Unknown objective {objective!r}. Choose from: {names}.")


def configure_environment(objective: str) -> None:
    """Set the environment variables under which the command's workers train `objective`.

    Call it before the framework is imported, which reads them once.
    """
    os.environ.update(get_family(objective).build_environment())
