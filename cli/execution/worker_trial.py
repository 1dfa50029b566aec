"""The trial and the study that an objective gets in a worker."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution

from evohpo.cli.problems.protocol import RESUMED_STEP_KEY
from evohpo.cli.studies.optuna_private import GIVEN_PARAMS_KEY, FixableTrial
from evohpo.cli.studies.selection import UNSTORED_KEY
from evosampler import get_resumed_trial
from evosampler.analysis import BASELINE_KEY, COST_KEY, ORIGINAL_KEY, contains, get_center


class WorkerTrial(FixableTrial):
    """Takes NumPy and tensor values, gives a baseline its values, and can count its steps."""

    counts_steps = False
    _first_step: int | None = None

    def choose_value(self, name: str, distribution: BaseDistribution) -> tuple[Any, bool] | None:
        if (given := self.initial_system_attrs.get(GIVEN_PARAMS_KEY)) is None:
            return None
        if name not in given:
            return get_center(distribution), True
        value = given[name]
        if isinstance(distribution, optuna.distributions.CategoricalDistribution):
            can_store = contains(distribution, value)
        else:
            is_positive = isinstance(value, Real) and float(value) > 0
            is_whole = isinstance(distribution, optuna.distributions.FloatDistribution) or (
                isinstance(value, Real) and not float(value) % 1
            )
            can_store = (
                isinstance(value, Real)
                and is_whole
                and (is_positive or not getattr(distribution, "log", False))
            )
        if not can_store:
            self.set_user_attr(UNSTORED_KEY, self.user_attrs.get(UNSTORED_KEY, {}) | {name: value})
        return value, can_store

    def report(self, value: float, step: int) -> None:
        super().report(value, step)
        if self.counts_steps:
            self._first_step = step if self._first_step is None else self._first_step
            self.set_unstored_attr(COST_KEY, max(step - self._get_start_step(self._first_step), 1))

    def _get_start_step(self, first_step: int) -> int:
        """The step after which this run began: 0, or that of the checkpoint which it continues."""
        if (step := self.user_attrs.get(RESUMED_STEP_KEY)) is not None:
            return int(step)
        earlier_steps = self._source_steps
        return max((s for s in earlier_steps if s < first_step), default=min(first_step - 1, 0))

    @cached_property
    def _source_steps(self) -> list[int]:
        source = get_resumed_trial(self)
        return list(source.intermediate_values) if source else []

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        originals = list(choices)
        # As in the storage, so that a retried trial's choices compare equal.
        plain_choices = convert_to_plain(originals)
        value = super().suggest_categorical(name, plain_choices)
        distribution = optuna.distributions.CategoricalDistribution(plain_choices)
        is_listed = contains(distribution, value)  # A baseline's value need not be.
        return originals[int(distribution.to_internal_repr(value))] if is_listed else value

    def set_user_attr(self, key: str, value: Any) -> None:
        super().set_user_attr(key, convert_to_plain(value))

    @cached_property
    def _must_finish(self) -> bool:
        return bool({ORIGINAL_KEY, BASELINE_KEY} & self.user_attrs.keys())

    def should_prune(self) -> bool:
        if self._must_finish:
            return False
        # A copy in an objective's child process has the plain storage.
        with getattr(self.storage, "use_snapshot", nullcontext)():
            return super().should_prune()


class WorkerStudy(optuna.Study):
    def set_user_attr(self, key: str, value: Any) -> None:
        super().set_user_attr(key, convert_to_plain(value))


def convert_to_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {convert_to_plain(key): convert_to_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(convert_to_plain, value))
    if hasattr(value, "tolist"):
        return value.tolist()
    return np.asarray(value).tolist() if hasattr(value, "__array__") else value


def convert_to_scores(result: Any, direction_count: int) -> list[float]:
    scores = np.array(convert_to_plain(result), dtype=object).ravel().tolist()
    if len(scores) != direction_count or not all(isinstance(s, Real | Decimal) for s in scores):
        raise ValueError(
            f"The objective returned {result!r}, but must return one real number for each of the "
            f"study's {direction_count} --direction."
        )
    return list(map(float, scores))
