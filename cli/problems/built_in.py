"""A built-in objective as a problem."""

import inspect
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from evohpo.cli.common.option_fields import translate_arguments
from evohpo.cli.problems.protocol import ObjectiveFunction, Problem
from evohpo.objectives.base import DataSummary
from evohpo.objectives.errors import InputError
from evohpo.objectives.families import ModelFamily
from evohpo.objectives.objective import Objective
from evohpo.objectives.spaces import read_space_changes


class BuiltInProblem(Problem):
    def __init__(
        self, family: ModelFamily, name: str, arguments: dict[str, Any], space_file: Path | None
    ) -> None:
        super().__init__()
        objective: Objective = call_with_options(
            resolve_name(family.objectives[name]), arguments, name
        )
        if space_file:
            objective.space.update(read_space_changes(space_file, objective.allowed_space))
        self._objective = self.model_trainer = objective
        self.name = name
        self.data = translate_notes(objective.dataset.summary)
        self.fingerprint = self.data.fingerprint
        paths = [Path(p) for p in (arguments.get("data"), space_file) if isinstance(p, str | Path)]
        self.input_paths = [path.resolve() for path in paths if path.exists()]
        self.default_trials = objective.default_trials
        self.default_pruner = objective.default_pruner
        self.directions = [objective.direction]
        self.metric_names = [objective.metric]
        self.packages = objective.packages
        self.uses_paper_rules = objective.paper
        self.space = objective.space
        self.sampler_settings = objective.sampler_settings

    def get_scoring_settings(self, database_directory: Path) -> dict[str, Any]:
        settings = self._objective.settings
        return {"objective": self.name, **settings, "data_fingerprint": self.fingerprint}

    def prepare_worker(self) -> tuple[ObjectiveFunction, str]:
        self._objective.configure_process()
        return self._objective, self._objective.device

    def describe(self) -> list[str]:
        data = self._objective.dataset.summary
        settings = ", ".join(
            f"{name} {value}"
            for name, value in self._objective.settings.items()
            if name != "recipe"
        )
        return [*describe_reading(data), f"Settings: {settings}"]


def translate_notes(data: DataSummary) -> DataSummary:
    return replace(data, notes=list(map(translate_arguments, data.notes)))


def describe_reading(data: DataSummary) -> list[str]:
    return [f"Data: {data.source}, {data.rows} samples", *(f"  {note}" for note in data.notes)]


def call_with_options(function: Any, arguments: dict[str, Any], objective_name: str) -> Any:
    parameters = inspect.signature(function).parameters
    refuse_options([name for name in arguments if name not in parameters], objective_name)
    return function(**arguments)


def refuse_options(names: list[str], objective_name: str) -> None:
    if names:
        raise InputError(f"--{names[0].replace('_', '-')} does not apply to {objective_name}.")
