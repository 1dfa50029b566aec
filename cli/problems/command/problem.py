"""A command as a problem: its validation and its identity."""

import hashlib
import json
import math
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial

from evohpo.cli.common import registry
from evohpo.cli.common.process_tree import adopt_orphans
from evohpo.cli.common.redaction import find_secrets, mask_arguments
from evohpo.cli.problems.code_fingerprint import SourceFiles, compute_code_fingerprint
from evohpo.cli.problems.command.arguments import (
    FLAG_MODE,
    Placeholder,
    check_conditional_arguments,
    expand_all_parameters,
    list_placeholders,
    parse_template,
)
from evohpo.cli.problems.command.config_template import ConfigTemplate
from evohpo.cli.problems.command.early_stopping import SourceHints
from evohpo.cli.problems.command.evaluation import (
    CHECKPOINT_NAME,
    CONFIG_NAME,
    LOG_FILE,
    PROVIDED_NAMES,
    SCORE_LINE_KEY,
    Command,
    Constraint,
)
from evohpo.cli.problems.command.metrics import Metric
from evohpo.cli.problems.command.named_files import NamedFiles, find_local_module
from evohpo.cli.problems.command.scoring import REDUCTIONS, AmbiguousScoreError
from evohpo.cli.problems.command.space import read_space
from evohpo.cli.problems.command.trial_output import MetricSettings, TrialOutput
from evohpo.cli.problems.protocol import ObjectiveFunction, Problem, StoredIdentity
from evohpo.objectives.errors import InputError

CONSTRAINT = re.compile(r"\s*(.+?)\s*([<>])=\s*(\S+)\s*")
CONFIG_SUFFIXES, MAX_CONFIG_BYTES = (".json", ".toml", ".yaml", ".yml"), 2**20
MAX_COMPARED_LOGS = 20


@dataclass(frozen=True, kw_only=True)
class CommandSettings:
    arguments: list[str]
    space_file: Path
    config_template: Path | None
    directions: list[str]
    metric_names: list[str]
    metric_patterns: list[str]
    metric_reduction: str | None
    metric_file: str | None
    constraints: list[str]
    grace_seconds: float
    is_parallel: bool
    removes_checkpoints: bool


class CommandProblem(Problem):
    def __init__(self, settings: CommandSettings) -> None:
        super().__init__()
        self._arguments = arguments = _split_arguments(settings.arguments)
        config = ConfigTemplate(settings.config_template) if settings.config_template else None
        space, texts = read_space(settings.space_file), [config.text] if config else []
        choices = [c for d in space.distributions.values() for c in getattr(d, "choices", ())]
        files = NamedFiles.find(arguments, [*texts, *(c for c in choices if isinstance(c, str))])
        self._sources = SourceFiles(files.scripts)
        self.secrets = find_secrets([*arguments, *texts])
        templates = expand_all_parameters(list(map(parse_template, arguments)), space.distributions)
        constraints = list(map(_parse_constraint, settings.constraints))
        self._command = command = Command(
            templates=templates,
            config=config,
            space=space,
            settings=MetricSettings(
                objectives=_compile_metrics(settings),
                constraints=[Metric.from_name(constraint.name) for constraint in constraints],
                reduction=settings.metric_reduction or "auto",
                hints=SourceHints.from_texts([*arguments, *texts, *self._read_texts(files)]),
            ),
            metric_file=parse_template(settings.metric_file) if settings.metric_file else None,
            constraints=constraints,
            grace_seconds=settings.grace_seconds,
            uses_checkpoints=any(
                placeholder.name == CHECKPOINT_NAME
                for placeholder in list_placeholders(*templates, *(config.lines if config else []))
            ),
            secrets=self.secrets,
        )
        _check_placeholders(command)
        omissible = [n for n, d in space.distributions.items() if None in getattr(d, "choices", ())]
        check_conditional_arguments(templates, [*space.conditions, *omissible])
        _check_metrics(command, settings)
        self._settings = settings
        self._output_directory = Path()
        self._direct_scripts = _find_direct_scripts(arguments)
        self.name = (self._direct_scripts or [Path(arguments[0])])[0].stem
        self.space = space.distributions
        self.metric_names = [metric.name for metric in command.settings.objectives]
        self.fingerprint = self._hash_record(
            mask_arguments(arguments), mask_arguments(texts), self._sources.digests
        )
        self.named_inputs = [path for path in files.others if path != settings.space_file.resolve()]
        self.input_paths = [*self._sources.paths, settings.space_file.resolve(), *files.others]
        self.input_paths += [config.path] if config else []

    def get_scoring_settings(self, database_directory: Path) -> dict[str, Any]:
        settings = self._settings
        optional = {"metric_file": settings.metric_file, "constraints": settings.constraints}
        return {
            "objective": f"command {self.name}",
            "metric": self.metric_names,
            "metric_pattern": settings.metric_patterns or None,
            "metric_reduction": self._command.settings.reduction,
            **{key: value for key, value in optional.items() if value},
        }

    def is_same_objective(self, stored: StoredIdentity, database_directory: Path) -> bool:
        """An earlier release's default reduction may not reproduce the current scores."""
        scoring = self.get_scoring_settings(database_directory)
        former = None if self._settings.metric_reduction else stored.former_default_reduction
        if former and stored.scoring == scoring | {"metric_reduction": former}:
            logs = database_directory.glob(f"*/*-{stored.study_id}/trial-*/{LOG_FILE}")
            return all(map(self._is_scored_by_last_line, sorted(logs)[:MAX_COMPARED_LOGS]))
        return stored.scoring == scoring

    @property
    def code_fingerprint(self) -> str:
        return self.fingerprint

    def has_same_code(self, stored: StoredIdentity) -> bool:
        if stored.fingerprint_version > 2:
            return super().has_same_code(stored)
        digests = [
            compute_code_fingerprint(p, is_version2=True).digest
            for p in dict.fromkeys(self._direct_scripts)
        ]
        texts = [self._command.config.text] if self._command.config else []
        return bool(stored.fingerprint == self._hash_record(self._arguments, texts, digests))

    def can_rescore(self, trial: FrozenTrial, is_last: bool) -> bool:
        """A metric file that all trials share holds only the last one's values."""
        template = self._command.metric_file
        has_own_output = not template or any(list_placeholders(template))
        return Path(trial.user_attrs.get("log", "")).is_file() and (has_own_output or is_last)

    def describe_first_score(self, trial: FrozenTrial, is_pruning: bool) -> Iterator[str]:
        if source := trial.user_attrs.get(SCORE_LINE_KEY):
            name = self._command.settings.objectives[0].name
            yield f"Trial {trial.number} has {name} {trial.values[0]:.6g}, {source}"
        if is_pruning and len(trial.values) == 1 and len(trial.intermediate_values) < 2:
            yield (
                "The metric came only once, so there are no steps to prune on. Print it after each "
                "epoch, or give --metric-file. Lightning's progress bar prints only once when it "
                "is piped: give --metric-file with the metrics.csv of its CSVLogger."
            )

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

    def _read_texts(self, files: NamedFiles) -> Iterator[str]:
        configs = [
            p
            for path in files.others
            for p in [path, *path.rglob("*")]
            if p.suffix in CONFIG_SUFFIXES
        ]
        for path in [*self._sources.paths, *files.shell_scripts, *configs]:
            if path.is_file() and path.stat().st_size < MAX_CONFIG_BYTES:
                yield path.read_text(errors="replace")

    def _hash_record(self, arguments: list[str], texts: list[str], digests: list[str]) -> str:
        record = [arguments, next(iter(texts), None), self._command.space.conditions, digests]
        return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:16]

    def _is_scored_by_last_line(self, log_path: Path) -> bool:
        directions = self._settings.directions or ["minimize"] * len(
            self._command.settings.objectives
        )
        output = TrialOutput(self._command.settings, None, None)
        output.read_log(log_path)
        output.finish()
        try:
            scores = output.compute_scores([1 if d == "minimize" else -1 for d in directions])
        except AmbiguousScoreError:
            return False
        return not any(score and score.explanation for score in scores)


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


def _compile_metrics(settings: CommandSettings) -> list[Metric]:
    names, patterns = settings.metric_names, settings.metric_patterns
    if not patterns:
        return list(map(Metric.from_name, names))
    if settings.metric_file:
        raise InputError("--metric-file takes --metric NAME, and no --metric-pattern.")
    if len(patterns) != (len(names) or 1):
        raise InputError("Give one --metric NAME for each --metric-pattern.")
    return list(map(Metric.from_pattern, names or ["value"], patterns))


def _parse_constraint(text: str) -> Constraint:
    with suppress(ValueError):
        if (match := CONSTRAINT.fullmatch(text)) and math.isfinite(limit := float(match[3])):
            return Constraint(match[1], 1 if match[2] == "<" else -1, limit)
    raise InputError(
        f"--constraint takes 'NAME<=NUMBER' or 'NAME>=NUMBER', in quotes, not {text!r}."
    )


def _check_metrics(command: Command, settings: CommandSettings) -> None:
    reduction, names = command.settings.reduction, [m.name for m in command.settings.objectives]
    registry.check_name("--metric-reduction", reduction, REDUCTIONS)
    if settings.directions and len(settings.directions) != len(names):
        raise InputError(f"Give one --direction for each metric: {', '.join(names)}.")
    if reduction == "best" and len(names) > 1:
        raise InputError(
            "--metric-reduction best takes one metric: the best values of several come from "
            "different steps, and no one model has them all."
        )
    if (
        command.metric_file
        and settings.is_parallel
        and not any(list_placeholders(command.metric_file))
    ):
        raise InputError(
            "Parallel trials would mix their values in one --metric-file. Have the script write "
            "it under {trial_directory}."
        )
    if settings.removes_checkpoints and not command.uses_checkpoints:
        raise InputError(f"--keep-checkpoints needs {{{CHECKPOINT_NAME}}} in the command.")


def _check_placeholders(command: Command) -> None:
    space, config = command.space.distributions, command.config
    provided = [*PROVIDED_NAMES, *([CONFIG_NAME] if config else [])]
    if reserved := space.keys() & provided:
        raise InputError(f"{min(reserved)} is provided by evohpo, and cannot be a parameter.")
    in_arguments = list(list_placeholders(*command.templates))
    in_config = list(list_placeholders(*config.lines)) if config else []
    for placeholder in [*in_arguments, *in_config, *list_placeholders(command.metric_file or [])]:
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


def _find_direct_scripts(arguments: list[str]) -> list[Path]:
    """The Python files that are whole arguments, by path or after -m."""
    paths: list[Path] = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        name = argument.rpartition("=")[2]
        if previous in ("-m", "--module"):
            paths += filter(None, [find_local_module(argument)])
        # Unlike `Path.is_file`, this accepts an argument that is too long for a file name.
        elif name.endswith(".py") and os.path.isfile(name):  # noqa: PTH113
            paths.append(Path(name).resolve())
    return paths
