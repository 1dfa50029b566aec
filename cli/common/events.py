"""Events that a running study sends to its callbacks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from optuna.study import Study
from optuna.trial import FrozenTrial


@dataclass(frozen=True)
class Message:
    """A line for the user, such as how the data was read."""

    text: str


@dataclass(frozen=True)
class TrialsStarted:
    study: Study
    finished_count: int
    # None where the timeout alone is the budget.
    total: int | None
    timeout: float | None


@dataclass(frozen=True)
class TrialFinished:
    study: Study
    trial: FrozenTrial
    finished_count: int
    total: int | None
    # None until a trial is feasible, and with several objectives.
    best_trial: FrozenTrial | None


@dataclass(frozen=True)
class TrialsEnded:
    study: Study
    # Whether an exception, such as KeyboardInterrupt, ended them.
    is_aborted: bool


Event = Message | TrialsStarted | TrialFinished | TrialsEnded
Callback = Callable[[Event], object]


def combine_callbacks(callbacks: Iterable[Callback]) -> Callback:
    callback_list = list(callbacks)

    def emit(event: Event) -> None:
        for callback in callback_list:
            callback(event)

    return emit
