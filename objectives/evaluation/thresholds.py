"""The probability above which a sample is predicted positive."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.errors import InputError

# As in Keras: clipping bounds a sample's log-loss at about 16.
MIN_PROBABILITY = 1e-7


@dataclass(frozen=True)
class ThresholdRule:
    # "balanced", "fixed", "sensitivity" or "specificity".
    kind: str
    value: float = 0.0

    @classmethod
    def parse(cls, text: str | float) -> "ThresholdRule":
        if text == "balanced":
            return cls("balanced")
        match = re.fullmatch(r"(?:(sensitivity|specificity)=)?(.*)", str(text))
        with suppress(ValueError):
            if match and (0 < float(match[2]) < 1 or (match[1] and float(match[2]) == 1)):
                return cls(match[1] or "fixed", float(match[2]))
        raise InputError(
            f"«decision_threshold» is {text!r}. Give a number between 0 and 1, balanced, or a rule "
            "such as sensitivity=0.9 or specificity=0.9."
        )

    def choose_threshold(self, labels: Integers, probabilities: Probabilities) -> float:
        """`probabilities` are of samples that the model did not train on, and never the test's."""
        if self.kind == "fixed":
            return self.value
        logits = compute_logits(probabilities[:, 1])
        distinct = np.unique(logits)
        candidates = np.array(
            [distinct[0] - 1, *(distinct[1:] + distinct[:-1]) / 2, distinct[-1] + 1]
        )
        events, others = np.sort(logits[labels == 1]), np.sort(logits[labels == 0])
        sensitivities = 1 - np.searchsorted(events, candidates) / len(events)
        specificities = np.searchsorted(others, candidates) / len(others)
        if self.kind == "sensitivity":
            index = np.flatnonzero(sensitivities >= self.value - 1e-9)[-1]
        elif self.kind == "specificity":
            index = np.flatnonzero(specificities >= self.value - 1e-9)[0]
        else:
            index = np.abs(sensitivities - specificities).argmin()
        return float(scipy.special.expit(candidates[index]))


def compute_logits(probabilities: Probabilities) -> Any:
    return scipy.special.logit(np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
