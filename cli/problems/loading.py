"""Choosing the kind of problem that the options name."""

from dataclasses import fields, replace
from functools import partial
from typing import Any, TypeVar

from evohpo.cli.common import registry
from evohpo.cli.common.documents import read_document
from evohpo.cli.common.key_values import read_key_values
from evohpo.cli.common.options import CommandOptions, RunOptions
from evohpo.cli.problems.built_in import BuiltInProblem, refuse_options
from evohpo.cli.problems.command.sweep_file import is_sweep
from evohpo.cli.problems.file_function import FileFunctionProblem
from evohpo.cli.problems.protocol import ProblemSource
from evohpo.objectives.errors import InputError

COMMAND_OPTION_NAMES = [option.name for option in fields(CommandOptions)]

Options = TypeVar("Options", bound=RunOptions)


def apply_sweep_metric(options: Options) -> Options:
    """A Weights & Biases sweep names its metric and its goal, which the options may override."""
    if not options.space or options.space.suffix.lower() not in (".yaml", ".yml"):
        return options
    document = read_document(options.space)
    metric = document.get("metric") if is_sweep(document) else None
    if not isinstance(metric, dict) or "name" not in metric or options.metric_pattern:
        return options
    if options.metric not in (None, [metric["name"]]):
        return options
    direction = options.direction or [metric.get("goal", "minimize")]
    return replace(options, metric=[metric["name"]], direction=direction)


def build_problem_source(options: RunOptions) -> ProblemSource:
    if not options.objective:
        raise InputError("Give an objective, or a command after --.")
    objective: Any = options.objective[0]
    is_alone = len(options.objective) == 1
    if is_alone and isinstance(objective, str) and objective in registry.OBJECTIVES:
        return _build_built_in_source(objective, options)
    has_metric = options.metric or options.metric_pattern
    if is_alone and (callable(objective) or _is_function_name(objective) or not has_metric):
        return _build_function_source(objective, options)
    if not has_metric:
        raise InputError(
            f"Unexpected argument {options.objective[1]!r}. To tune a command, give --space and "
            "--metric, and then -- before the command."
        )
    from evohpo.cli.problems.command.problem import CommandProblem

    _refuse_given(options, [*options.objective_arguments, "objective_option"], "a command")
    return ProblemSource(
        partial(CommandProblem, options),
        {},
        None,
        needs_clean_exit=False,
        grace_seconds=options.grace_seconds,
    )


def _build_built_in_source(name: str, options: RunOptions) -> ProblemSource:
    _refuse_given(options, [*COMMAND_OPTION_NAMES, "objective_option"], name)
    return ProblemSource(
        load=partial(BuiltInProblem, name, options.objective_arguments, options.space),
        environment=registry.build_objective_environment(),
        preload_module=registry.TRAINING_MODULES[name],
        needs_clean_exit=False,
        has_fixed_gpu=(options.device or "").startswith("cuda:"),
    )


def _build_function_source(objective: Any, options: RunOptions) -> ProblemSource:
    if not callable(objective) and not _is_function_name(objective):
        raise InputError(
            f"Unknown objective {objective!r}. Give {', '.join(registry.OBJECTIVES)} or "
            "FILE.py:FUNCTION, MODULE:FUNCTION, or a command with --metric."
        )
    refused_names = [*options.objective_arguments, "space", *COMMAND_OPTION_NAMES]
    refused_names.remove("metric")  # It names the function's values.
    _refuse_given(options, refused_names, "your own objective")
    keywords = read_key_values("--objective-option", options.objective_option)
    if callable(objective):
        from evohpo.cli.problems.pickled_function import pickle_function  # Only Python needs it.

        return ProblemSource(
            partial(pickle_function(objective).load_problem, keywords), {}, None, True
        )
    location, _, function_name = objective.rpartition(":")
    return ProblemSource(
        partial(FileFunctionProblem, location, function_name, keywords), {}, None, True
    )


def _is_function_name(objective: object) -> bool:
    location, _, function_name = str(objective).rpartition(":")
    is_module = all(map(str.isidentifier, location.split(".")))
    return (location.endswith(".py") or is_module) and " " not in function_name


def _refuse_given(options: RunOptions, names: list[str], objective_name: str) -> None:
    refuse_options([name for name in names if getattr(options, name) is not None], objective_name)
