"""Trials that only run an earlier trial's parameters again."""

from collections.abc import Sequence
from itertools import takewhile

from optuna.trial import FrozenTrial

from evosampler._optuna.trials import is_interrupted

# User attributes: the index, from 1, and the number of the trial that is run again.
INDEX_KEY, ORIGINAL_KEY = "reevaluation", "reevaluation_of"
# Marks the one repeat that only tests whether the scores are noisy.
CONFIRMATION_KEY = "confirmation"


def is_reevaluation(trial: FrozenTrial) -> bool:
    return ORIGINAL_KEY in trial.user_attrs


def get_final_reevaluations(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Those after the last trial of the search. Earlier ones ranked an outdated selection."""
    newest_first = (trial for trial in reversed(trials) if not is_interrupted(trial))
    final_trials = list(takewhile(is_reevaluation, newest_first))[::-1]
    return [trial for trial in final_trials if CONFIRMATION_KEY not in trial.user_attrs]
