"""Reading a time to an event: the status column, the time column, and the times to predict."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.classes import order_classes
from evohpo.objectives.readers.follow_up import REVERSED_STATUS_NAME
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.target import TargetEncoding, list_values
from evohpo.objectives.readers.text import normalize_values

MAX_STATUS_COUNT = 10
# The predicted curve has this many times, up to this quantile of the follow-up times.
CURVE_TIME_COUNT, CURVE_QUANTILE = 20, 0.9


def check_status(sheet: Sheet, column: str, positive: str | None) -> None:
    """Raise InputError unless it is clear which status is the event."""
    values = set(normalize_values(sheet.get_column(column)).dropna())
    if len(values) > MAX_STATUS_COUNT:
        raise InputError(
            f"With «time», the target is the status at that time, but {column!r} has "
            f"{len(values)} values."
        )
    if positive is None and len(values) > 2:
        raise InputError(
            f"Which status is the event? {column!r} has {list_values(values)}. Give "
            "«positive=VALUE», or «positive='VALUE|VALUE'»; the others count as censored."
        )
    # In published tables, `cens` = 1 marks the event about as often as its absence.
    is_flag = values <= {"0", "1", "yes", "no", "true", "false", "y", "n", "t", "f"}
    if positive is None and is_flag and REVERSED_STATUS_NAME.search(column):
        options = " or ".join(format_argument("positive", value) for value in sorted(values))
        raise InputError(f"Which value of {column!r} marks the event? Give {options}.")


def encode_uncensored_status(
    sheet: Sheet, column: str, positive: str | None
) -> TargetEncoding | None:
    """None unless every row has one status, which is the event."""
    values = normalize_values(sheet.get_column(column)).dropna().unique().tolist()
    if len(values) != 1 or values == ["0"] or order_classes(["0", *values], positive)[0] != "0":
        return None
    return TargetEncoding(column, [["0"], values])


def add_times(target: TargetEncoding, times: Any, horizon: float | None) -> TargetEncoding:
    """By default, the horizon is the median of `times`."""
    if not (times := times[times > 0]).size:
        raise InputError(f"The time column {target.time_column!r} has no value above 0.")
    if horizon is not None and not 0 < horizon <= times.max():
        raise InputError(
            f"«horizon» is {horizon:g}, but must be above 0 and at most {times.max():g}, "
            f"the longest follow-up. It is in the unit of {target.time_column!r}."
        )
    median, last = map(_round_down, np.quantile(times, [0.5, CURVE_QUANTILE], method="higher"))
    curve = (float(f"{last * n / CURVE_TIME_COUNT:.6g}") for n in range(1, CURVE_TIME_COUNT + 1))
    return replace(target, times=[float(horizon or median), *curve])


def _round_down(value: float) -> float:
    """To two significant digits."""
    unit = 10.0 ** (np.floor(np.log10(value)) - 1)
    return float(f"{np.floor(round(value / unit, 9)) * unit:.2g}")


def describe_survival(target: TargetEncoding, statuses: pd.Series) -> list[str]:
    notes = [
        f"{int(statuses.sum())} of the {len(statuses)} rows have the event. Risks are by "
        f"{target.time_column} = {target.times[0]:g}, which «horizon» sets."
    ]
    if len(target.class_values[0]) > 1:
        notes.append(
            f"All of {target.classes[0]} count as censored. If one is a competing event, the risk "
            "is that without it, which is higher than the cumulative incidence."
        )
    return notes
