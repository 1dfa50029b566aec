"""Trials that only run an earlier trial's parameters again."""

from collections.abc import Sequence
from itertools import takewhile

from optuna.trial import FrozenTrial

from evosampler._optuna.trials import is_interrupted

# User attributes: the index, from 1, and the number of the trial that is run again.
INDEX_KEY, ORIGINAL_KEY = "reevaluation", "reevaluation_of"


def is_reevaluation(trial: FrozenTrial) -> bool:
    return ORIGINAL_KEY in trial.user_attrs


def get_final_reevaluations(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Those after the last trial of the search. Earlier ones ranked an outdated selection."""
    newest_first = (trial for trial in reversed(trials) if not is_interrupted(trial))
    return list(takewhile(is_reevaluation, newest_first))[::-1]
