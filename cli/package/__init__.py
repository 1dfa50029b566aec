"""Evolutionary hyperparameter optimisation for Optuna: the Python API.

This directory is installed as `evohpo`. It imports lazily, since `evohpo --help` loads it too.
"""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from evohpo.objectives.errors import InputError

if TYPE_CHECKING:
    import optuna

    from evohpo.cli.api.result import StudyResult
    from evohpo.cli.api.study import StudyFailedError
    from evohpo.cli.common.errors import StorageError
    from evohpo.cli.common.events import (
        Callback,
        Message,
        TrialFinished,
        TrialsEnded,
        TrialsStarted,
    )
    from evohpo.cli.reporting.comparison import Comparison
    from evohpo.objectives.base import DataSummary

__all__ = [
    "Comparison",
    "InputError",
    "Message",
    "StorageError",
    "StudyFailedError",
    "StudyResult",
    "TrialFinished",
    "TrialsEnded",
    "TrialsStarted",
    "compare_samplers",
    "inspect_data",
    "load_result",
    "run_study",
]
_LAZY_MODULES = {
    "Comparison": "reporting.comparison",
    "Message": "common.events",
    "StorageError": "common.errors",
    "StudyFailedError": "api.study",
    "StudyResult": "api.result",
    "TrialFinished": "common.events",
    "TrialsEnded": "common.events",
    "TrialsStarted": "common.events",
}


def run_study(
    objective: "str | list[str] | Callable[[optuna.Trial], Any]",
    *,
    callbacks: "Iterable[Callback] | None" = None,
    **options: Any,
) -> "StudyResult":
    """Run a study in worker processes, or resume it, as `evohpo study` does.

    Args:
        objective: A function of an Optuna trial, "FILE.py:FUNCTION", "MODULE:FUNCTION", "heart",
            "table", "xray", or a command's arguments as a list.
        callbacks: Each is called with every event. None shows progress on stderr.
        **options: The options of `evohpo study`, with underscores. `n_trials` is --trials,
            `n_workers` is --workers, and `data` can be a DataFrame.

    Raises:
        InputError: An option, the data or the objective is invalid, or no trial gave a value.
        StorageError: The database failed.

    Example:
        >>> import evohpo
        >>> def objective(trial):
        ...     return (trial.suggest_float("x", -5, 5) - 2) ** 2
        >>> result = evohpo.run_study(objective, direction="minimize", n_trials=20, callbacks=[])
        >>> round(result.params["x"])
        2
    """
    from evohpo.cli.api import study
    from evohpo.cli.common.options import StudyOptions

    study_options = StudyOptions.from_keywords(objective=objective, **options)
    return study.run_study(study_options, _get_callbacks(callbacks))


def inspect_data(objective: str, **options: Any) -> "DataSummary":
    """Read a table or a set of images as a study would, as `evohpo inspect` does.

    Args:
        objective: "table", "xray" or "heart".
        **options: The data options of `run_study`, such as `data`, `target` and `drop`.

    Raises:
        InputError: The data is invalid, or raises questions, which the message lists.

    Example:
        >>> import evohpo
        >>> evohpo.inspect_data("heart").class_counts
        {'num=0': 160, 'num=1|2|3|4': 137}
    """
    from evohpo.cli.api import inspection
    from evohpo.cli.common.options import InspectOptions

    return inspection.inspect_data(InspectOptions.from_keywords(objective=objective, **options))


def load_result(study_name: str | None = None, **options: Any) -> "StudyResult":
    """Read a stored study's result, without running a trial.

    Args:
        study_name: It can be left out if the storage has one study.
        **options: `storage`, the database's URL.
    """
    from evohpo.cli.api import result
    from evohpo.cli.common.options import StoredStudyOptions

    return result.load_result(StoredStudyOptions.from_keywords(study_name=study_name, **options))


def compare_samplers(
    objective: "str | list[str] | Callable[[optuna.Trial], Any]",
    *,
    callbacks: "Iterable[Callback] | None" = None,
    **options: Any,
) -> "Comparison":
    """Run one study for each sampler and seed, and compare them, as `evohpo compare` does.

    Args:
        objective: As for `run_study`.
        callbacks: As for `run_study`.
        **options: `samplers`, a list of names; `n_seeds`; `output`, a page to write; and those of
            `run_study` but for `sampler` and `study_name`.
    """
    from evohpo.cli.api import compare
    from evohpo.cli.common.options import CompareOptions

    keywords: dict[str, Any] = {"objective": objective, "output": None, **options}
    return compare.compare_samplers(
        CompareOptions.from_keywords(**keywords), _get_callbacks(callbacks)
    )


def _get_callbacks(callbacks: "Iterable[Callback] | None") -> "Iterable[Callback]":
    from evohpo.cli.terminal.progress import ProgressDisplay

    return [ProgressDisplay()] if callbacks is None else callbacks


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module 'evohpo' has no attribute {name!r}")
    return resolve_name(f"evohpo.cli.{_LAZY_MODULES[name]}:{name}")
