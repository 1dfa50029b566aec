"""The objectives, samplers and pruners that are known by name."""

import os
import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from evohpo.objectives.errors import InputError

OBJECTIVES = {
    "heart": "evohpo.objectives.heart:HeartObjective",
    "table": "evohpo.objectives.heart.objective:TableObjective",
    "xray": "evohpo.objectives.xray:XrayObjective",
}
# Each reads an objective's data without its framework.
INSPECTORS = {
    "heart": f"{OBJECTIVES['heart']}.inspect",
    "table": f"{OBJECTIVES['table']}.inspect",
    "xray": "evohpo.objectives.evaluation.image_splits:inspect_images",
}
# Each objective's slow framework import, which a worker can start before it has the data.
TRAINING_MODULES = {
    "heart": "evohpo.objectives.tabular.training",
    "table": "evohpo.objectives.tabular.training",
    "xray": "evohpo.objectives.xray.training",
}
# For a process that runs a built-in objective. A user's objective keeps its own backend.
OBJECTIVE_ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",
    # Arrow's allocator and glibc's arenas would reserve 1.5 GB of a limited address space.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "2",
}
# Likewise, unless the user has set them.
DEFAULT_ENVIRONMENT = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    # oneDNN is slower on small networks, and its notice ignores the log level.
    "TF_ENABLE_ONEDNN_OPTS": "0",
    # Threads that spin for long are many times slower beside any other busy process.
    "GOMP_SPINCOUNT": "1000",
}
EVOLUTIONARY_SAMPLERS = {
    "evo": "evosampler:EvoSampler",
    "es-11": "evosampler:OnePlusOneSampler",
    "es-nm": "evosampler:NPlusMSampler",
    "ga": "evosampler:GASampler",
    "ga-levelwise": "evosampler:LevelwiseGASampler",
}
SAMPLERS = EVOLUTIONARY_SAMPLERS | {
    "tpe": "optuna.samplers:TPESampler",
    "gp": "optuna.samplers:GPSampler",
    "cmaes": "optuna.samplers:CmaEsSampler",
    "random": "optuna.samplers:RandomSampler",
}
SAMPLER_PACKAGES = {"gp": "torch", "cmaes": "cmaes"}
PRUNERS = {
    "evo": "evosampler:EvoPruner",
    "median": "optuna.pruners:MedianPruner",
    "hyperband": "evohpo.cli.studies.pruners:HyperbandPruner",
    "halving": "evohpo.cli.studies.pruners:HalvingPruner",
    "none": "optuna.pruners:NopPruner",
}


def build_objective_environment() -> dict[str, str]:
    defaults = {
        name: value for name, value in DEFAULT_ENVIRONMENT.items() if name not in os.environ
    }
    return defaults | OBJECTIVE_ENVIRONMENT


def check_name(kind: str, name: object, valid_names: Collection[str]) -> None:
    if name not in list(valid_names):
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(valid_names)}.")


def load_objective_class(name: str) -> Any:
    check_name("objective", name, OBJECTIVES)
    return resolve_name(OBJECTIVES[name])


def load_sampler_class(name: str) -> Any:
    if ":" in name:
        return _import_sampler_class(name)
    check_name("sampler", name, SAMPLERS)
    if (package := SAMPLER_PACKAGES.get(name)) and not find_spec(package):
        raise InputError(
            f"Optuna's {name} sampler needs {package}. Install with: pip install {package}"
        )
    return resolve_name(SAMPLERS[name])


def _import_sampler_class(name: str) -> Any:
    """MODULE:CLASS, from the working directory or among the installed packages."""
    from optuna.samplers import BaseSampler

    sys.path.append(directory := str(Path.cwd()))
    try:
        sampler_class = resolve_name(name)
    except Exception as error:
        raise InputError(
            f"Cannot import the sampler {name}: {type(error).__name__}: {error}"
        ) from None
    finally:
        sys.path.remove(directory)
    if not isinstance(sampler_class, type) or not issubclass(sampler_class, BaseSampler):
        raise InputError(f"{name} is not a subclass of optuna.samplers.BaseSampler.")
    return sampler_class


def load_pruner_class(name: str) -> Any:
    check_name("pruner", name, PRUNERS)
    return resolve_name(PRUNERS[name])
