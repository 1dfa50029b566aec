"""A study's sampler and pruner, from their names and options."""

import inspect
import re
from dataclasses import dataclass
from typing import Any

import optuna

from evohpo.cli.common import registry
from evohpo.cli.common.key_values import parse_value, read_key_values, split_key_value
from evohpo.cli.common.options import RunOptions
from evohpo.cli.problems.protocol import Problem
from evohpo.objectives.errors import InputError
from evosampler._optuna.warm_start import SourceList

# These have options of their own, and a function cannot be written as text.
HIDDEN_SAMPLER_ARGUMENTS = ("seed", "constraints_func", "warm_start")
SEED_STRIDE = 1_000_003
VARIANT_SEPARATOR = re.compile(r":(?=[\w-]+=)")


@dataclass(frozen=True)
class SearchSettings:
    sampler: str
    # The problem's own settings for the sampler, with the user's on top.
    sampler_settings: dict[str, Any]
    seed: int
    pruner: str
    pruner_settings: dict[str, Any]
    uses_paper_rules: bool
    # Neither is part of a study's identity.
    warm_start: SourceList | None = None
    cost_budget: float | None = None

    @classmethod
    def for_problem(
        cls,
        problem: Problem,
        sampler: str,
        overrides: dict[str, Any],
        seed: int,
        options: RunOptions,
    ) -> "SearchSettings":
        pruner = options.pruner or problem.default_pruner
        return cls(
            sampler=sampler,
            sampler_settings=problem.sampler_settings.get(sampler, {}) | overrides,
            seed=seed,
            pruner=pruner,
            pruner_settings=_parse_pruner_options(options.pruner_option, pruner),
            uses_paper_rules=problem.uses_paper_rules,
        )

    @property
    def is_evolutionary(self) -> bool:
        return self.sampler in registry.EVOLUTIONARY_SAMPLERS

    def build_sampler(self, first_trial_number: int = 0) -> optuna.samplers.BaseSampler:
        sampler_class = registry.load_sampler_class(self.sampler)
        arguments = {"seed": self.seed, **self.sampler_settings}
        if self.sampler == "evo":
            arguments = {"warm_start": self.warm_start, "cost_budget": self.cost_budget} | arguments
        if not self.is_evolutionary:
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


def parse_sampler_variants(
    labels: list[str], option_texts: list[str]
) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each label, such as ga:population_size=20:sigma=0.1, gives a sampler and its settings."""
    parts = {label: VARIANT_SEPARATOR.split(label) for label in labels}
    shared = _parse_sampler_options(
        option_texts, list(dict.fromkeys(name for name, *_ in parts.values()))
    )
    return {
        label: (name, shared[name] | _parse_sampler_options(own_texts, [name])[name])
        for label, (name, *own_texts) in parts.items()
    }


def _parse_sampler_options(texts: list[str], samplers: list[str]) -> dict[str, dict[str, Any]]:
    """KEY=VALUE goes to each sampler that has the argument, and SAMPLER:KEY=VALUE to one."""
    argument_names = {sampler: _list_arguments(sampler) for sampler in samplers}
    options: dict[str, dict[str, Any]] = {sampler: {} for sampler in samplers}
    for text in texts:
        qualified_key, value = split_key_value("--sampler-option", text)
        named_sampler, _, key = qualified_key.rpartition(":")
        key = key.strip().replace("-", "_")
        if named_sampler:
            registry.check_name("sampler", named_sampler, samplers)
        recipients = [named_sampler] if named_sampler else samplers
        valid_keys = dict.fromkeys(name for s in recipients for name in argument_names[s])
        registry.check_name("sampler option", key, valid_keys)
        for sampler in recipients:
            if key in argument_names[sampler]:
                options[sampler][key] = _parse_literal(value)
    return options


def _list_arguments(sampler: str) -> list[str]:
    parameters = inspect.signature(registry.load_sampler_class(sampler)).parameters
    return [name for name in parameters if name not in HIDDEN_SAMPLER_ARGUMENTS]


def _parse_literal(text: str) -> Any:
    if (value := parse_value(text)) == text:
        raise InputError(
            f"--sampler-option: {text!r} is not a number, a list, true, false or none."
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
