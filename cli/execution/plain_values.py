"""Converting what an objective returns or stores to the plain types that a storage takes."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from decimal import Decimal
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import optuna

from evosampler.analysis import ORIGINAL_KEY


class PlainValueTrial(optuna.Trial):
    """Accepts NumPy and tensor values, as a trial of an in-memory study does."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        originals = list(choices)
        # As in the storage, so that a retried trial's choices compare equal.
        plain_choices = convert_to_plain(originals)
        value = super().suggest_categorical(name, plain_choices)
        distribution = optuna.distributions.CategoricalDistribution(plain_choices)
        return originals[int(distribution.to_internal_repr(value))]

    def set_user_attr(self, key: str, value: Any) -> None:
        super().set_user_attr(key, convert_to_plain(value))

    @cached_property
    def _is_reevaluation(self) -> bool:
        return ORIGINAL_KEY in self.user_attrs

    def should_prune(self) -> bool:
        if self._is_reevaluation:
            return False
        # A copy in an objective's child process has the plain storage.
        with getattr(self.storage, "use_snapshot", nullcontext)():
            return super().should_prune()


class PlainValueStudy(optuna.Study):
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
