"""A trial's output and metric files, as pruning steps and as scores."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from evohpo.cli.problems.command.early_stopping import REMARKS, SourceHints
from evohpo.cli.problems.command.metric_files import MetricFiles
from evohpo.cli.problems.command.metrics import Metric, MetricReader, OutputParser, Series
from evohpo.cli.problems.command.scoring import Score, Scorer

CHUNK_SIZE = 2**16
NAMED_NUMBER = re.compile(r"([^\W\d][\w@/.-]*)[\"']?[ \t]*[:=│|][ \t]*[-+]?\.?\d")
MAX_SUGGESTED_NAMES = 12


@dataclass(frozen=True)
class MetricSettings:
    objectives: list[Metric]
    constraints: list[Metric]
    reduction: str
    hints: SourceHints

    @property
    def metrics(self) -> list[Metric]:
        return [*self.objectives, *self.constraints]


class _Source:
    def __init__(self, settings: MetricSettings) -> None:
        self.readers = list(map(MetricReader, settings.metrics))
        monitor = settings.hints.monitor
        is_other = monitor and monitor != settings.objectives[0].name
        self.monitor = MetricReader(Metric.from_name(str(monitor))) if is_other else self.readers[0]
        self.parser = OutputParser([*self.readers, *[self.monitor] * bool(is_other)], REMARKS)


class TrialOutput:
    def __init__(
        self, settings: MetricSettings, files: MetricFiles | None, step_label: str | None
    ) -> None:
        """`step_label` names the series that gave an earlier trial's steps, if there is one."""
        self._settings, self._files, self.step_label = settings, files, step_label
        self._log, self._file = _Source(settings), _Source(settings)
        self._step_count = 0

    @property
    def is_signalled(self) -> bool:
        return "signal" in self._log.parser.remarks

    def feed(self, chunk: bytes) -> list[float]:
        """Read more of the log, and any change of the files. Return the new steps' values."""
        updates = self._log.parser.feed(chunk)
        if not self._files:
            return list(self._select_steps(updates))
        list(updates)
        text = self._files.poll_text()
        return [] if text is None else self._read_file_text(text)

    def finish(self) -> list[float]:
        steps = self.feed(b"\n")
        steps += self._read_file_text(self._files.read_text()) if self._files else []
        series = list((self._file if self._files else self._log).readers[0].series.values())
        # A single value was not yet reported as a step, since its series was ambiguous.
        is_single_series = not self._step_count and len(series) == 1
        return [v for v in series[0].values if not math.isnan(v)] if is_single_series else steps

    def read_log(self, path: Path) -> list[float]:
        with path.open("rb") as log:
            return [
                v for chunk in iter(lambda: log.read(CHUNK_SIZE), b"") for v in self.feed(chunk)
            ]

    def compute_scores(self, loss_signs: Sequence[int]) -> list[Score | None]:
        """One for each objective and each constraint. A constraint may be printed beside a file."""
        settings, scores = self._settings, []
        for index, sign in enumerate(loss_signs):
            is_objective = index < len(settings.objectives)
            is_in_file = self._files and (is_objective or self._file.readers[index].series)
            source = self._file if is_in_file else self._log
            monitored = max(
                source.monitor.series.values(), key=lambda s: len(s.values), default=None
            )
            # A constraint's own best value corresponds to no specific model.
            reduction = (
                settings.reduction if is_objective or settings.reduction != "best" else "last"
            )
            scorer = Scorer(reduction, self._log.parser.remarks, settings.hints, monitored)
            scores.append(scorer.compute_score(source.readers[index], sign))
        return scores

    def list_other_names(self, log_tail: list[str]) -> list[str]:
        names = (
            self._files.field_names if self._files else NAMED_NUMBER.findall("\n".join(log_tail))
        )
        return list(dict.fromkeys(names))[-MAX_SUGGESTED_NAMES:]

    def _read_file_text(self, text: str) -> list[float]:
        """A script may rewrite its file, so all of it is read again."""
        self._file, known_count, self._step_count = _Source(self._settings), self._step_count, 0
        steps = list(self._select_steps(self._file.parser.feed(text.encode())))
        self._step_count = max(self._step_count, known_count)
        return steps[known_count:]

    def _select_steps(self, updates: Iterable[Series]) -> Iterator[float]:
        """Steps are of one label: the first to recur, unless an earlier trial has selected one."""
        for series in updates:
            values = series.values[-1:]
            if self.step_label is None and len(series.values) == 2 and series.key.split != "train":
                self.step_label, values = get_step_label(series), series.values
            if self.step_label == get_step_label(series):
                for value in values:
                    self._step_count += 1
                    yield value


def get_step_label(series: Series) -> str:
    """Folds and ranks have one label, so that their values are all steps."""
    return f"{series.key.split} {series.key.label}".strip()
