"""Turning the options of a run into what each lower layer needs."""

from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from evohpo.cli.common.events import Callback
from evohpo.cli.common.files import hash_json
from evohpo.cli.common.key_values import read_key_values
from evohpo.cli.common.option_fields import get_flag, get_spec
from evohpo.cli.common.options import CommandOptions, RunOptions, StudyOptions
from evohpo.cli.common.process_tree import join_command
from evohpo.cli.common.redaction import mask_arguments
from evohpo.cli.execution.runner import Runner, Workers
from evohpo.cli.execution.stopping import Budget
from evohpo.cli.problems.built_in import BuiltInProblem, refuse_options
from evohpo.cli.problems.command.sweep_file import is_sweep
from evohpo.cli.problems.file_function import FileFunctionProblem
from evohpo.cli.problems.protocol import ProblemSource
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.search import SamplerVariant, StudyRequest
from evohpo.objectives.errors import InputError
from evohpo.objectives.families import get_family, list_objective_names
from evohpo.objectives.settings_file import read_document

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


def open_runner(options: RunOptions, emit: Callback) -> Runner:
    budget = Budget(
        trial_limit=options.n_trials,
        trainings=options.trainings,
        timeout=options.timeout,
        trial_timeout=options.trial_timeout,
        max_stagnation_trials=options.max_stagnation_trials,
        stop_value=options.stop_value,
    )
    workers = Workers(options.n_workers, options.gpus_per_trial, options.scheduler)
    database, depends_on = Database(options.storage), list(map(Path, options.depends_on or []))
    return Runner(_build_problem_source(options), database, workers, budget, depends_on, emit)


def build_request(
    options: RunOptions, variant: SamplerVariant, seed: int, study_name: str | None = None
) -> StudyRequest:
    return StudyRequest(
        name=study_name,
        command=_format_study_command(options, variant.name, seed, str(Database(options.storage))),
        directions=options.directions,
        metric_names=options.metric_names,
        sampler=variant,
        seed=seed,
        pruner=options.pruner,
        pruner_options=options.pruner_option or [],
        warm_start=options.warm_start or [],
        baseline=options.baseline,
        enqueue=options.enqueue,
        allows_code_change=options.allow_code_change,
        reevaluation_count=options.reevaluations or 0,
        kept_checkpoint_count=options.keep_checkpoints,
        has_stop_value=options.stop_value is not None,
    )


def hash_inputs(options: StudyOptions) -> str | None:
    """Hash the options and their files' status. None unless those are all that a run reads."""
    objective = next(iter(options.objective), None)
    is_built_in = isinstance(objective, str) and objective in list_objective_names()
    has_other_inputs = options.warm_start or options.depends_on
    if not is_built_in or has_other_inputs or not isinstance(options.data, str | None):
        return None
    try:
        if (paths := get_family(str(objective)).list_inputs(options.objective_arguments)) is None:
            return None
        statuses = {
            path: path.stat()
            for path in filter(None, [*paths, options.space, options.enqueue, options.baseline])
        }
    except (OSError, ValueError):
        return None
    stamps = [(p, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in statuses.items()]
    return hash_json(version("evohpo"), vars(options), stamps)


def _build_problem_source(options: RunOptions) -> ProblemSource:
    if not options.objective:
        raise InputError("Give an objective, or a command after --.")
    objective: Any = options.objective[0]
    is_alone = len(options.objective) == 1
    if is_alone and isinstance(objective, str) and objective in list_objective_names():
        return _build_built_in_source(objective, options)
    has_metric = options.metric or options.metric_pattern
    if is_alone and (callable(objective) or _is_function_name(objective) or not has_metric):
        return _build_function_source(objective, options)
    if not has_metric:
        raise InputError(
            f"Unexpected argument {options.objective[1]!r}. To tune a command, give --space and "
            "--metric, and then -- before the command."
        )
    from evohpo.cli.problems.command.problem import CommandProblem, CommandSettings

    _refuse_given(options, [*options.objective_arguments, "objective_option"], "a command")
    if not options.space:
        raise InputError("A command needs --space FILE.toml, with its parameters' ranges.")
    settings = CommandSettings(
        arguments=options.objective,
        space_file=options.space,
        config_template=options.config_template,
        directions=options.directions,
        metric_names=options.metric_names,
        metric_patterns=options.metric_pattern or [],
        metric_reduction=options.metric_reduction,
        metric_file=options.metric_file,
        constraints=options.constraint or [],
        grace_seconds=options.grace_seconds,
        is_parallel=(options.n_workers or 1) > 1 or bool(options.scheduler),
        removes_checkpoints=options.keep_checkpoints is not None,
    )
    return ProblemSource(
        partial(CommandProblem, settings),
        {},
        None,
        needs_clean_exit=False,
        grace_seconds=options.grace_seconds,
    )


def _build_built_in_source(name: str, options: RunOptions) -> ProblemSource:
    _refuse_given(options, [*COMMAND_OPTION_NAMES, "objective_option"], name)
    family = get_family(name)
    defaults = family.study_defaults if isinstance(options, StudyOptions) else {}
    arguments = {**defaults, **options.objective_arguments}
    return ProblemSource(
        load=partial(BuiltInProblem, family, name, arguments, options.space),
        environment=family.build_environment(),
        preload_module=family.training_module,
        needs_clean_exit=False,
        has_fixed_gpu=(options.device or "").startswith("cuda:"),
    )


def _build_function_source(objective: Any, options: RunOptions) -> ProblemSource:
    if not callable(objective) and not _is_function_name(objective):
        raise InputError(
            f"Unknown objective {objective!r}. Give {', '.join(list_objective_names())} or "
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


def _format_study_command(options: RunOptions, sampler: str, seed: int, storage: str) -> str:
    """`storage` is the URL without its password. A Python object appears as its type's name."""
    values = vars(options) | {"sampler": sampler, "seed": seed, "storage": storage}
    arguments = []
    for option in fields(StudyOptions):
        value, flag = values.get(option.name), get_flag(option)
        if get_spec(option).is_positional or value is None or value is option.default:
            continue
        if isinstance(value, bool):
            arguments.append(flag if value else f"--no-{flag[2:]}")
        elif not isinstance(value, str | int) or value != option.default:
            items = value if isinstance(value, list) else [value]
            arguments += [text for item in items for text in (flag, _format_value(item))]
    objective = list(map(_format_value, options.objective))
    is_command = bool(options.space and (options.metric or options.metric_pattern))
    words = [*arguments, "--", *objective] if is_command else [*objective, *arguments]
    return join_command(["evohpo", "study", *mask_arguments(words)])


def _format_value(value: object) -> str:
    is_text = isinstance(value, str | int | float | Path)
    return str(value) if is_text else f"<{getattr(value, '__name__', type(value).__name__)}>"
