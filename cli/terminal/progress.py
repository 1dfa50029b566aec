"""A callback that shows a bar in a terminal or a notebook, and plain lines anywhere else."""

import math
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from tqdm import tqdm

from evohpo.cli.common.events import Event, Message, TrialFinished, TrialsStarted
from evohpo.cli.terminal.output import print_message
from evosampler import trial_lineage

LINE_INTERVAL_SECONDS = 10
BAR_FORMAT = "{bar:20} {n}/{total}  {desc}"
UNLIMITED_BAR_FORMAT = "trial {n}  {desc}"


class ProgressDisplay:
    def __init__(self) -> None:
        self._bar: Any = None
        self._start_time = self._last_line_time = 0.0
        self._initial_count = 0
        self._deadline = math.inf

    def __call__(self, event: Event) -> None:
        if isinstance(event, Message):
            print_message(event.text)
        elif isinstance(event, TrialsStarted):
            self._start(event)
        elif isinstance(event, TrialFinished):
            self._show_trial(event)
        elif self._bar is not None:
            self._bar.close()

    def _start(self, event: TrialsStarted) -> None:
        self._start_time = self._last_line_time = time.monotonic()
        self._initial_count = event.finished_count
        self._deadline = self._start_time + (event.timeout or math.inf)
        # A notebook's stderr is no terminal, but it does redraw a line after a carriage return.
        if sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"):
            self._bar = tqdm(
                desc="starting",
                total=event.total,
                initial=event.finished_count,
                leave=False,
                bar_format=BAR_FORMAT if event.total else UNLIMITED_BAR_FORMAT,
            )

    def _show_trial(self, event: TrialFinished) -> None:
        now = time.monotonic()
        seconds_per_trial = (now - self._start_time) / (event.finished_count - self._initial_count)
        remaining_count = max((event.total or math.inf) - event.finished_count, 0)
        seconds = min(max(self._deadline - now, 0), seconds_per_trial * remaining_count)
        # Under --trainings, the number of trials is not known.
        times = [f"{timedelta(seconds=round(seconds))} left"] if math.isfinite(seconds) else []
        status = "  ".join([*_format_status_fields(event), *times])
        if self._bar is not None:
            self._bar.set_description_str(status, refresh=False)
            self._bar.update()
            return
        is_new_best = event.best_trial is event.trial
        is_due = now - self._last_line_time > LINE_INTERVAL_SECONDS
        if is_new_best or is_due or not remaining_count:
            total_text = f"/{event.total}" if event.total else ""
            print_message(f"trial {event.finished_count}{total_text}  {status}")
            self._last_line_time = now


def _format_status_fields(event: TrialFinished) -> Iterator[str]:
    if event.best_trial:
        yield f"best {event.best_trial.value:.4g}"
    if lineage := trial_lineage(event.trial):
        yield f"generation {lineage.generation}"
        if lineage.sigma is not None:
            yield f"sigma {lineage.sigma:.3g}"
