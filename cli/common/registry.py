"""The samplers and pruners that are known by name, and a study's largest size."""

import sys
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from evohpo.objectives.errors import InputError

MAX_TRIALS = 1_000_000
SAMPLERS = {
    "evo": "evosampler:EvoSampler",
    "es-11": "evosampler:OnePlusOneSampler",
    "es-nm": "evosampler:NPlusMSampler",
    "ga": "evosampler:GASampler",
    "ga-levelwise": "evosampler:LevelwiseGASampler",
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


def check_name(kind: str, name: object, valid_names: Collection[str]) -> None:
    if name not in list(valid_names):
        raise InputError(f"Unknown {kind} {name!r}. Choose from: {', '.join(valid_names)}.")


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
