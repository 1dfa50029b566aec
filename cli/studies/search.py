"""A study's sampler and pruner, from their names and options."""

import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import optuna

from evohpo.cli.common import registry
from evohpo.cli.common.key_values import parse_value, read_key_values, split_key_value
from evohpo.cli.problems.protocol import Problem
from evohpo.objectives.errors import InputError
from evosampler.analysis import SourceList

# These have options of their own, and a function cannot be written as text.
HIDDEN_SAMPLER_ARGUMENTS = ("seed", "constraints_func", "warm_start")
SEED_STRIDE = 1_000_003
NUMERIC_ANNOTATION = re.compile(r"(int|float|bool)( \| None)?")
VARIANT_SEPARATOR = re.compile(r":(?=[\w-]+=)")


class SamplerVariant(NamedTuple):
    name: str
    settings: dict[str, Any]

    def supports(self, capability: str) -> bool:
        """A sampler declares "warm_start" and "cost_budget" as its class's attributes."""
        return getattr(registry.load_sampler_class(self.name), f"supports_{capability}", False)


@dataclass(frozen=True, kw_only=True)
class StudyRequest:
    """One study, as the user has asked for it."""

    name: str | None
    command: str
    directions: list[str]
    metric_names: list[str]
    sampler: SamplerVariant
    seed: int
    # None is the problem's default.
    pruner: str | None
    pruner_options: list[str]
    warm_start: list[Any]
    baseline: Path | None
    enqueue: Path | None
    allows_code_change: bool
    reevaluation_count: int
    kept_checkpoint_count: int | None
    has_stop_value: bool


@dataclass(frozen=True)
class SearchSettings:
    sampler: str
    # The problem's own settings for the sampler, with the user's on top.
    sampler_settings: dict[str, Any]
    seed: int
    pruner: str
    pruner_settings: dict[str, Any]
    uses_paper_rules: bool
    # None of these is part of a study's identity.
    warm_start: SourceList | None = None
    cost_budget: float | None = None
    # Whether a trial's cost is the steps that it has run.
    counts_steps: bool = False

    @classmethod
    def for_problem(cls, problem: Problem, request: StudyRequest) -> "SearchSettings":
        (sampler, overrides), pruner = request.sampler, request.pruner or problem.default_pruner
        return cls(
            sampler=sampler,
            sampler_settings=problem.sampler_settings.get(sampler, {}) | overrides,
            seed=request.seed,
            pruner=pruner,
            pruner_settings=_parse_pruner_options(request.pruner_options, pruner),
            uses_paper_rules=problem.uses_paper_rules,
        )

    @cached_property
    def is_stateless(self) -> bool:
        """Whether the sampler depends only on its seed, the stored trials and the trial number."""
        return getattr(registry.load_sampler_class(self.sampler), "is_stateless", False)

    @property
    def supports_cost_budget(self) -> bool:
        return SamplerVariant(self.sampler, {}).supports("cost_budget")

    def build_sampler(self, first_trial_number: int = 0) -> optuna.samplers.BaseSampler:
        sampler_class = registry.load_sampler_class(self.sampler)
        arguments = {"seed": self.seed, **self.sampler_settings}
        optional = {"warm_start": self.warm_start, "cost_budget": self.cost_budget}
        arguments = {key: value for key, value in optional.items() if value} | arguments
        if not self.is_stateless:
            # Optuna's samplers would replay one sequence in every worker and after every resume.
            arguments["seed"] = (self.seed + SEED_STRIDE * first_trial_number) % 2**32
        parameters = inspect.signature(sampler_class).parameters
        if "seed" not in parameters and not any(
            p.kind is p.VAR_KEYWORD for p in parameters.values()
        ):
            del arguments["seed"]
        if self.uses_paper_rules and "paper_rules" in parameters:
            arguments.setdefault("paper_rules", True)
        try:
            sampler: optuna.samplers.BaseSampler = sampler_class(**arguments)
        except (TypeError, ValueError) as error:
            raise InputError(f"--sampler-option for {self.sampler}: {error}") from None
        return sampler

    def build_pruner(self) -> optuna.pruners.BasePruner:
        pruner_class = registry.load_pruner_class(self.pruner)
        try:
            pruner: optuna.pruners.BasePruner = pruner_class(**self.pruner_settings)
        except (TypeError, ValueError) as error:
            raise InputError(f"--pruner-option for {self.pruner}: {error}") from None
        return pruner


def parse_sampler_variants(labels: list[str], option_texts: list[str]) -> dict[str, SamplerVariant]:
    """Each label, such as ga:population_size=20:sigma=0.1, gives a sampler and its settings."""
    parts = {label: VARIANT_SEPARATOR.split(label) for label in labels}
    shared = _parse_sampler_options(
        option_texts, list(dict.fromkeys(name for name, *_ in parts.values()))
    )
    return {
        label: SamplerVariant(name, shared[name] | _parse_sampler_options(own_texts, [name])[name])
        for label, (name, *own_texts) in parts.items()
    }


def _parse_sampler_options(texts: list[str], samplers: list[str]) -> dict[str, dict[str, Any]]:
    """KEY=VALUE goes to each sampler that has the argument, and SAMPLER:KEY=VALUE to one."""
    arguments = {sampler: _list_arguments(sampler) for sampler in samplers}
    options: dict[str, dict[str, Any]] = {sampler: {} for sampler in samplers}
    for text in texts:
        qualified_key, value = split_key_value("--sampler-option", text)
        named_sampler, _, key = qualified_key.rpartition(":")
        key = key.strip().replace("-", "_")
        if named_sampler:
            registry.check_name("sampler", named_sampler, samplers)
        recipients = [named_sampler] if named_sampler else samplers
        valid_keys = dict.fromkeys(name for s in recipients for name in arguments[s])
        registry.check_name("sampler option", key, valid_keys)
        for sampler in recipients:
            if key in arguments[sampler]:
                options[sampler][key] = _parse_argument(arguments[sampler][key], value)
    return options


def _list_arguments(sampler: str) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(registry.load_sampler_class(sampler)).parameters
    return {name: p for name, p in parameters.items() if name not in HIDDEN_SAMPLER_ARGUMENTS}


def _parse_argument(parameter: inspect.Parameter, text: str) -> Any:
    """Text for a numeric argument would otherwise fail only once a trial uses it."""
    is_numeric = isinstance(parameter.default, int | float) or NUMERIC_ANNOTATION.fullmatch(
        inspect.formatannotation(parameter.annotation).strip("'")
    )
    if isinstance(value := parse_value(text), str) and is_numeric:
        raise InputError(
            f"--sampler-option {parameter.name}: {text!r} is not a number, true, false or none."
        )
    return value


def _parse_pruner_options(texts: list[str] | None, pruner: str) -> dict[str, Any]:
    settings = read_key_values("--pruner-option", texts)
    valid_keys = inspect.signature(registry.load_pruner_class(pruner)).parameters
    for key in settings:
        if not valid_keys:
            raise InputError(f"The pruner {pruner} takes no --pruner-option. Give --pruner.")
        registry.check_name("pruner option", key, valid_keys)
    return {key: parse_value(text) for key, text in settings.items()}
