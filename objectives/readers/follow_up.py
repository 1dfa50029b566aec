"""Recognising time-to-event data, whose follow-up time is a part of the outcome."""

import re
from collections.abc import Iterator, Mapping
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

UNIT = r"(?:time|days?|weeks?|months?|mos?|years?|yrs?|hours?)"
ENDPOINT = r"(?:os|[pdrel]fs|dss|dfi|pfi|tt[pe]|fu|fup|tte)"
OUTCOME = (
    r"(?:event|death|died?|relapse|recur(?:rence)?|progression|censor(?:ed|ing)?|failure|alive)"
)
# Such a name is evidence enough. Words are joined by underscores.
FOLLOW_UP_NAME = re.compile(
    rf"follow_?up|lenfol|survival|^permth|^surv_?(?:{UNIT}|[dmy])$|^[a-z]?_?time(?:_{UNIT})?$"
    rf"|^{ENDPOINT}(?:_[dmy])?$|(?:^|_)(?:{ENDPOINT}_?{UNIT}|{UNIT}_?{ENDPOINT})(?:_|$)"
    rf"|(?:{UNIT}|^t)_?(?:to|2|until)_?(?:last|{OUTCOME}(?:_|$))"
    rf"|^{OUTCOME}_?{UNIT}|{UNIT}_?alive|^obs(?:ervation)?_?(?:time|period)"
)
# Such a name also fits a history, so the events' values must be shorter too.
DURATION_NAME = re.compile(
    rf"^(?!age).*(?:{UNIT}(?:_|$)|duration|period)|(?:^|_)(?:t|los|stay)(?:_|$)"
)
# The first kind marks any time as censored, and the second only one that is named as a follow-up.
STATUS_NAME = re.compile(
    r"^(?:vital_?)?status$|^event$|death|died|dead|deceased|cens|^fstat$|^delta$"
)
POSSIBLE_STATUS_NAME = re.compile(
    rf"status|stat$|outcome|mortal|^{ENDPOINT}$|(?:^|_){OUTCOME}(?:_|$)"
)
REVERSED_STATUS_NAME = re.compile(r"cens|alive|surviv")
MIN_NAMED_TIME_VALUES, MIN_TIME_VALUES, MIN_CLASS_SIZE = 4, 11, 6
# How often an event's value may exceed a non-event's, with a duration's name and with any other.
MAX_DURATION_AUC, MAX_UNNAMED_AUC = 0.4, 0.25
# Some events happen soon: their 5% quantile is at most this fraction of the others' median.
MAX_EARLY_FRACTION = 0.2
MIN_Z_SCORE, MIN_SECOND_EVENT_ACCURACY = 3.5, 0.9


def find_follow_up_columns(
    columns: Mapping[str, Any], labels: Any, target: str
) -> Iterator[tuple[str, str]]:
    """Yield each numeric column that seems to be known only once the class in `labels` is."""
    is_event = labels == 0 if REVERSED_STATUS_NAME.search(target) else labels == labels.max()
    times = {
        name: values
        for name, values in columns.items()
        if _is_follow_up_time(name, values, is_event if len(set(labels)) <= 3 else None)
    }
    for name in times:
        yield name, f"{name!r} seems to be a follow-up time, which the outcome itself cuts short"
    for first, second in permutations(times, 2):
        is_earlier = times[first] < times[second]
        for name, values in columns.items() if is_earlier.sum() >= MIN_CLASS_SIZE else []:
            is_set = values == 1
            if np.isin(values, [0, 1]).all() and not is_earlier.all():
                accuracy = (is_set[is_earlier].mean() + 1 - is_set[~is_earlier].mean()) / 2
                if accuracy >= MIN_SECOND_EVENT_ACCURACY:
                    yield name, f"{name!r} seems to be a second outcome, at the time {first!r}"


def find_censoring_column(target: str, value_counts: Mapping[str, int]) -> str | None:
    """If the numeric target is a time, return the column that says whether it ended in an event."""
    name = _join_words(target)
    if not FOLLOW_UP_NAME.search(name) and not DURATION_NAME.search(name):
        return None
    patterns = [STATUS_NAME, *([POSSIBLE_STATUS_NAME] if FOLLOW_UP_NAME.search(name) else [])]
    flags = [column for column, count in value_counts.items() if count in (2, 3)]
    return next((flag for pattern in patterns for flag in flags if pattern.search(flag)), None)


def _join_words(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name).strip("_")


def _is_follow_up_time(name: str, values: Any, is_event: Any) -> bool:
    is_present = ~np.isnan(values)
    times, name = values[is_present], _join_words(name)
    value_count = len(np.unique(times))
    if FOLLOW_UP_NAME.search(name) and value_count >= MIN_NAMED_TIME_VALUES:
        return True
    if is_event is None or value_count < MIN_TIME_VALUES or np.mean(times <= 0) > 0.1:
        return False
    is_event = is_event[is_present]
    event_count, other_count = is_event.sum(), (~is_event).sum()
    if min(event_count, other_count) < MIN_CLASS_SIZE:
        return False
    auc = (pd.Series(times).rank()[is_event].mean() - (event_count + 1) / 2) / other_count
    z_score = (0.5 - auc) / np.sqrt((len(times) + 1) / (12 * event_count * other_count))
    is_early = np.quantile(times[is_event], 0.05) <= MAX_EARLY_FRACTION * np.median(
        times[~is_event]
    )
    is_far_shorter = auc <= MAX_UNNAMED_AUC
    if DURATION_NAME.search(name):
        return bool(
            z_score >= MIN_Z_SCORE and (is_far_shorter or (is_early and auc <= MAX_DURATION_AUC))
        )
    return bool(z_score >= MIN_Z_SCORE and is_far_shorter and is_early)
