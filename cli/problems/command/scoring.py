"""Choosing a trial's score among the series of its metric, or asking the user to."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from evohpo.cli.problems.command.early_stopping import (
    SourceHints,
    find_best_index,
    find_kept_index,
)
from evohpo.cli.problems.command.metrics import (
    FIELD,
    IDENTITY,
    MAX_TRACKED_COUNTERS,
    MetricReader,
    Reading,
    Series,
)

REDUCTIONS = ("auto", "last", "best", "mean")
# One closing line with only such words is the script's own result.
SUMMARY_WORDS = {"final", "best", "result", "results", "done", "finished", "overall", "mean"}
SUMMARY_WORDS |= {"average", "avg", "cv", "the", "model", "score", "complete", "completed"}
MAX_LISTED_SERIES, MAX_SHOWN_LENGTH = 8, 160


class AmbiguousScoreError(Exception):
    """Its message is a question, with the options that answer it."""


class Score(NamedTuple):
    # NaN where the reading is not a number.
    value: float
    reading: Reading
    series: Series
    # How the value relates to the reading's line, if it is not simply there.
    explanation: str = ""


@dataclass(frozen=True)
class Scorer:
    reduction: str
    remarks: Mapping[str, str]
    hints: SourceHints
    # The series of `hints.monitor`.
    monitored: Series | None

    def compute_score(self, reader: MetricReader, loss_sign: int) -> Score | None:
        """None if the metric never appeared."""
        candidates = list(reader.series.values())
        if not candidates:
            return None
        latest = max(candidates, key=lambda series: series.position)
        if self.reduction == "last":
            return Score(latest.last.value, latest.last, latest)
        candidates = _remove_redundant_series(candidates)
        if _is_summary(latest, candidates) and self.reduction != "best":
            main = max(candidates, key=lambda series: len(series.values))
            return Score(latest.last.value, latest.last, main)
        candidates = [s for s in candidates if s is not latest or not _is_summary(s, candidates)]
        candidates = [rank for series in candidates for rank in _split_ranks(series)]
        can_average = len({series.key.split for series in candidates}) == 1
        if len(candidates) > 1 and not (self.reduction == "mean" and can_average):
            raise AmbiguousScoreError(_format_question(reader.metric.name, candidates, can_average))
        scores = [
            self._reduce_series(series, loss_sign, len(candidates) == 1) for series in candidates
        ]
        if len(scores) == 1:
            return scores[0]
        shown = next((score for score in scores if math.isnan(score.value)), scores[-1])
        explanation = f"the mean of {len(scores)} series, one of which ends"
        return shown._replace(value=fmean(score.value for score in scores), explanation=explanation)

    def _reduce_series(self, series: Series, loss_sign: int, is_only_series: bool) -> Score:
        last, values = series.last, series.values
        if len(values) < 2:
            return Score(last.value, last, series)
        # `remarks` describes only the last run, so several runs are scored by their best models.
        remarks = self.remarks if is_only_series else {k: "" for k in self.remarks if k != "signal"}
        index: int | None = find_best_index(values, loss_sign)
        if self.reduction != "best":
            index = find_kept_index(series, loss_sign, remarks, self.hints, self.monitored)
        if index is None and is_only_series:
            raise AmbiguousScoreError(
                f"The training may stop early, and does not say which model it keeps. Its last "
                f"value is {last.text}, and its best {values[find_best_index(values, loss_sign)]}. "
                "Give --metric-reduction best if it restores the best model, or "
                "--metric-reduction last."
            )
        index = find_best_index(values, loss_sign) if index is None else index
        if index == len(values) - 1 and self.reduction != "best":
            return Score(last.value, last, series)
        kind = "the best" if self.reduction == "best" else "the kept model's"
        explanation = f"{kind}, value {index + 1} of {len(values)} in the series that ends"
        return Score(values[index], last, series, explanation)


def _remove_redundant_series(candidates: list[Series]) -> list[Series]:
    """Remove the training loss if a validation loss exists, and lines that only repeat values."""
    if any(series.key.split == "val" for series in candidates):
        candidates = [series for series in candidates if series.key.split != "train"]
    main = max(candidates, key=lambda series: len(series.values))
    # As a script prints its settings before it starts, such as "loss=None".
    candidates = [
        s for s in candidates if s is main or not (math.isnan(s.last.value) and s.position == 1)
    ]
    if len(candidates) == 1:
        return candidates
    # Ranks that all agree are one series. Among folds that differ, an equal pair counts twice.
    are_instances_equal = all(
        s.values == main.values for s in candidates if s.key.instance != main.key.instance
    )
    rounded: dict[int, set[float]] = {}

    def is_duplicate_series(series: Series) -> bool:
        if series.key.instance != main.key.instance:
            return are_instances_equal
        digits = min(len(s.last.text.partition(".")[2]) for s in (series, main))
        if digits not in rounded:
            rounded[digits] = {round(value, digits) for value in [*main.values, main.last.value]}
        is_held_out = series.key.split == "test" != main.key.split
        values = [*series.values, series.last.value]
        is_repeat = all(round(value, digits) in rounded[digits] for value in values)
        return is_repeat and not is_held_out and not _is_summary(series, [main, series])

    return [series for series in candidates if series is main or not is_duplicate_series(series)]


def _is_summary(series: Series, candidates: Sequence[Series]) -> bool:
    others = [other for other in candidates if other is not series]
    words = set(series.key.label.split())
    if not others or len(series.values) > 1 or not words or not words <= SUMMARY_WORDS:
        return False
    has_one_source = len({other.key[:2] for other in others}) == 1
    is_of_source = series.key.split in ("", others[0].key.split) or series.key.label == "final"
    is_average = words & {"mean", "average", "avg", "cv", "overall"}
    is_own_test = series.key.split == "test" and others[0].key.split != "test"
    return bool(
        has_one_source
        and (is_of_source or (series.key.split, others[0].key.split) == ("val", ""))
        and not is_own_test
        and (len(others) == 1 or is_average)
    )


def _split_ranks(series: Series) -> list[Series]:
    """Processes that do not name their rank print each counter once each."""
    groups = list(series.repeats.values())
    is_regular = groups and 1 < len(groups[0]) == len(groups[-1]) <= MAX_TRACKED_COUNTERS
    if not is_regular or len({reading.text for reading in groups[-1]}) == 1:
        return [series]
    return [replace(series, last=reading, values=series.values[:0]) for reading in groups[-1]]


def format_line(reading: Reading) -> str:
    """The reading's line on one row, truncated around its value."""
    start = max(reading.value_start + len(reading.text) - MAX_SHOWN_LENGTH, 0)
    return " ".join(reading.line[start : start + MAX_SHOWN_LENGTH + 40].split())


def _format_question(name: str, candidates: list[Series], can_average: bool) -> str:
    lines = [f"The output has {len(candidates)} series of {name!r}. Which is the score?"]
    for series in candidates[:MAX_LISTED_SERIES]:
        instance = series.key.instance
        note = f" [{instance}]" if instance and not IDENTITY.search(series.last.line) else ""
        lines.append(f"  {series.last.text}{note} in: {format_line(series.last)}")
        if option := _build_option(name, series, candidates):
            lines.append(f"    {option}")
    if can_average:
        lines.append("  --metric-reduction mean averages them.")
    lines.append("  --metric-reduction last takes whichever is printed last.")
    return "\n".join(lines)


def _build_option(name: str, series: Series, candidates: list[Series]) -> str | None:
    """The option that matches this series alone, if its line differs from the others'."""
    reading = series.last
    others = [other.last for other in candidates if other is not series]
    local_words = re.search(r"[^\W\d][\w' ]* $", FIELD.split(reading.line[: reading.start])[-1])
    longer_name = f"{local_words[0]}{name}" if local_words else None
    if longer_name and not any(
        longer_name in other.line[: other.value_start][-len(longer_name) - 4 :] for other in others
    ):
        return shlex.join(["--metric", longer_name])
    prefix = reading.line[: reading.value_start]
    identities = {match.start(2) for match in IDENTITY.finditer(prefix)}
    pattern = (
        "".join(
            r"\s*"
            if token[0].isspace()
            else r"[-+.:e\d]+"
            if token[1] and token.start() not in identities
            else ".*"
            if token[2]
            else re.escape(token[0])
            for token in re.finditer(
                r"(-?\d(?:[\d.:]|e[-+]\d)*)|([^\x00-\x7f][^\w(]*)|\s+|.", prefix
            )
        )
        + r"([-+.e\d]+|\S+)"
    )
    is_distinct = all(
        not (match := re.search(pattern, other.line)) or match.start(1) != other.value_start
        for other in others
    )
    return shlex.join(["--metric-pattern", pattern]) if is_distinct else None
