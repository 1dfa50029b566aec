"""A command as a problem: its validation and its identity."""

import hashlib
import json
import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution

from evohpo.cli.common import registry
from evohpo.cli.common.options import RunOptions
from evohpo.cli.common.process_tree import adopt_orphans
from evohpo.cli.problems.code_fingerprint import SourceFiles
from evohpo.cli.problems.command.arguments import FLAG_MODE, check_conditional_arguments
from evohpo.cli.problems.command.config_template import ConfigTemplate
from evohpo.cli.problems.command.evaluation import CONFIG_NAME, PROVIDED_NAMES, Command
from evohpo.cli.problems.command.metrics import compile_metric_name, compile_metric_pattern
from evohpo.cli.problems.command.placeholders import Placeholder, list_placeholders, parse_template
from evohpo.cli.problems.command.space import read_space
from evohpo.cli.problems.modules import find_module_file
from evohpo.cli.problems.protocol import ObjectiveFunction, Problem
from evohpo.objectives.errors import InputError


class CommandProblem(Problem):
    def __init__(self, options: RunOptions) -> None:
        super().__init__()
        if not options.space:
            raise InputError("A command needs --space FILE.toml, with its parameters' ranges.")
        arguments = _split_arguments(options.objective)
        config = ConfigTemplate(options.config_template) if options.config_template else None
        self._command = command = Command(
            templates=list(map(parse_template, arguments)),
            config=config,
            space=read_space(options.space),
            patterns=_compile_patterns(options),
            reduction=options.metric_reduction or "last",
        )
        _check_placeholders(command)
        check_conditional_arguments(command.templates, command.space.conditions)
        _check_metrics(command, options.directions)
        script_paths = _find_scripts(arguments)
        self._sources = SourceFiles(script_paths)
        self._metric_patterns = options.metric_pattern
        self._output_directory = Path()
        self.name = (script_paths or [Path(arguments[0])])[0].stem
        self.space = command.space.distributions
        self.metric_names = list(command.patterns)
        record = [
            arguments,
            config and config.text,
            command.space.conditions,
            self._sources.digests,
        ]
        text = json.dumps(record, sort_keys=True)
        self.fingerprint = hashlib.sha256(text.encode()).hexdigest()[:16]
        self.input_paths = [*self._sources.paths, options.space.resolve()]
        self.input_paths += [config.path] if config else []
        self.input_paths += _list_named_files(arguments)

    def get_scoring_settings(self, database_directory: Path) -> dict[str, Any]:
        return {
            "objective": f"command {self.name}",
            "metric": self.metric_names,
            "metric_pattern": self._metric_patterns,
            "metric_reduction": self._command.reduction,
        }

    @property
    def code_fingerprint(self) -> str:
        return self.fingerprint

    def check_unchanged(self) -> None:
        self._sources.check_unchanged()

    def set_output_directory(self, directory: Path) -> None:
        self._output_directory = directory

    def prepare_worker(self) -> tuple[ObjectiveFunction, str]:
        program = self._command.templates[0]
        is_literal = not any(list_placeholders(program))
        if is_literal and not shutil.which(name := "".join(map(str, program))):
            raise InputError(f"Cannot run {name!r}: there is no such executable.")
        adopt_orphans()
        return self._evaluate, ""

    def _evaluate(self, trial: optuna.Trial) -> list[float]:
        return self._command.evaluate(trial, self._output_directory / f"trial-{trial.number}")


def _split_arguments(arguments: list[str]) -> list[str]:
    """A whole command can also be one string, which is split before any value is filled in."""
    if len(arguments) > 1 or shutil.which(arguments[0]):
        return arguments
    try:
        # On Windows, a backslash is part of a path.
        return (
            shlex.split(
                arguments[0].replace("\\", "\\\\") if sys.platform == "win32" else arguments[0]
            )
            or arguments
        )
    except ValueError as error:
        raise InputError(f"Cannot split the command {arguments[0]!r}: {error}.") from None


def _compile_patterns(options: RunOptions) -> dict[str, Any]:
    names, patterns = options.metric_names, options.metric_pattern or []
    if not all(names) or len(set(names)) < len(names):
        raise InputError(f"--metric needs distinct names, not {names}.")
    if not patterns:
        return {name: compile_metric_name(name) for name in names}
    if len(patterns) != (len(names) or 1):
        raise InputError("Give one --metric NAME for each --metric-pattern.")
    return dict(zip(names or ["value"], map(compile_metric_pattern, patterns), strict=True))


def _check_metrics(command: Command, directions: list[str]) -> None:
    registry.check_name("--metric-reduction", command.reduction, ["last", "best"])
    if directions and len(directions) != len(command.patterns):
        raise InputError(f"Give one --direction for each metric: {', '.join(command.patterns)}.")
    if command.reduction == "best" and len(command.patterns) > 1:
        raise InputError(
            "--metric-reduction best takes one metric: the best values of several come from "
            "different steps, and no one model has them all."
        )


def _check_placeholders(command: Command) -> None:
    space, config = command.space.distributions, command.config
    provided = [*PROVIDED_NAMES, *([CONFIG_NAME] if config else [])]
    if reserved := space.keys() & provided:
        raise InputError(f"{min(reserved)} is provided by evohpo, and cannot be a parameter.")
    in_arguments = list(list_placeholders(*command.templates))
    in_config = list(list_placeholders(*config.lines)) if config else []
    for placeholder in in_arguments + in_config:
        if placeholder.name not in [*space, *provided]:
            raise InputError(
                f"Unknown placeholder {{{placeholder.name}}}. Choose from: "
                f"{', '.join([*space, *provided])}. Write {{{{ for a literal brace."
            )
        _check_mode(placeholder, space.get(placeholder.name), placeholder in in_config)
    used_names = {placeholder.name for placeholder in in_arguments + in_config}
    if unused := [
        name for name in [*space, *provided[len(PROVIDED_NAMES) :]] if name not in used_names
    ]:
        raise InputError(f"The command never uses {{{unused[0]}}}. Add it as an argument.")


def _check_mode(placeholder: Placeholder, distribution: Any, is_in_config: bool) -> None:
    is_boolean = isinstance(distribution, CategoricalDistribution) and all(
        isinstance(choice, bool) for choice in distribution.choices
    )
    if placeholder.mode and (placeholder.mode != FLAG_MODE or not is_boolean or is_in_config):
        raise InputError(
            f"Cannot fill {{{placeholder.name}:{placeholder.mode}}}. The only suffix is :flag, for "
            "an argument whose choices are true and false."
        )


def _find_scripts(arguments: list[str]) -> list[Path]:
    """The Python files that the command names, by path or after -m."""
    paths = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous in ("-m", "--module"):
            module_path = find_module_file(f"{argument}.__main__") or find_module_file(argument)
            paths += [module_path] if module_path and module_path.is_relative_to(Path.cwd()) else []
        else:
            paths += [path for path in _list_named_files([argument]) if path.suffix == ".py"]
    return paths


def _list_named_files(arguments: list[str]) -> list[Path]:
    # Unlike `Path.is_file`, this accepts an argument that is too long for a file name.
    names = (argument.rpartition("=")[2] for argument in arguments)
    return [Path(name).resolve() for name in names if os.path.isfile(name)]  # noqa: PTH113
