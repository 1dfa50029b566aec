"""Grouping a study's failed trials by their cause."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from optuna.trial import FrozenTrial, TrialState

from evosampler import is_interrupted

ERROR_KEY, TRACEBACK_KEY = "error", "traceback"
UNKNOWN_REASON = "No reason was stored."
# What differs between two failures of one cause: values, but not a line number or an exit code.
VARIABLE_TEXT = re.compile(
    r"(, line \d+\)|with code \d+)|0x[0-9a-f]+|[-+]?\d+(?:\.\d*)?(?:e[-+]?\d+)?|'[^']*'|\"[^\"]*\""
)
LOCATION = re.compile(r"\([^()]*, line \d+\)$")


class FailureGroup(NamedTuple):
    """Trials of one cause. The `reason` and the `traceback` are the first one's."""

    reason: str
    trials: list[int]
    traceback: str


def get_headline(reason: str) -> str:
    """The reason's first line, with the location at its end."""
    first_line, separator, _ = reason.partition("\n")
    location = LOCATION.search(reason) if separator else None
    return f"{first_line} {location[0]}" if location else first_line


def get_cause(reason: str) -> str:
    return VARIABLE_TEXT.sub(lambda match: match[1] or "", get_headline(reason))


def group_failures(trials: Iterable[FrozenTrial]) -> list[FailureGroup]:
    """The most frequent cause comes first."""
    groups: dict[str, FailureGroup] = {}
    for trial in trials:
        if trial.state is TrialState.FAIL and not is_interrupted(trial):
            reason = str(trial.user_attrs.get(ERROR_KEY) or UNKNOWN_REASON)
            traceback = str(trial.user_attrs.get(TRACEBACK_KEY, reason.partition("\n")[2]))
            first = FailureGroup(get_headline(reason), [], traceback)
            groups.setdefault(get_cause(reason), first).trials.append(trial.number)
    return sorted(groups.values(), key=lambda group: -len(group.trials))
