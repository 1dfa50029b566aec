"""The objective interface that the runner and its workers require."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial

from evohpo.objectives.base import DataSummary, Space
from evohpo.objectives.objective import Objective

# A trial's user attribute: how many of its reported steps an earlier trial has run.
RESUMED_STEP_KEY = "resumed_step"
ObjectiveFunction = Callable[[optuna.Trial], Any]


@dataclass(frozen=True)
class ProblemSource:
    """How to build a problem on any machine, and how to start its workers before that."""

    load: Callable[[], "Problem"]
    environment: Mapping[str, str]
    # A slow import that a worker starts immediately.
    preload_module: str | None
    # Whether the objective may have files to flush or `atexit` handlers.
    needs_clean_exit: bool
    # Whether every worker must see all GPUs, since --device names one by its index.
    has_fixed_gpu: bool = False
    # How long a busy worker has to end its trial after a SIGTERM. None if it is just killed.
    grace_seconds: float | None = None


class StoredIdentity(NamedTuple):
    """The objective's identity as recorded in a stored study."""

    study_id: str
    scoring: dict[str, Any]
    fingerprint: str
    input_paths: list[str]
    # The algorithm of a code fingerprint: 1 hashes the file, and 2 an older syntax tree.
    fingerprint_version: int
    # The --metric-reduction that a release used without being given one, if that has changed.
    former_default_reduction: str | None


class Problem(ABC):
    """An objective with its defaults and its identity. It is pickled to local workers."""

    # The start of a default study name.
    name: str
    # A hash of the data or the code.
    fingerprint: str
    # The files and directories that no output may replace. A function's own file is first.
    input_paths: list[Path]

    default_trials = 100
    default_pruner = "evo"
    # None where the user chooses them.
    directions: list[str] | None = None
    metric_names: list[str] | None = None
    data: DataSummary | None = None
    # Fits and tests the final model. None where the problem has no model.
    model_trainer: Objective | None = None
    # Distributions whose versions are stored with a study.
    packages: tuple[str, ...] = ()
    uses_paper_rules = False
    is_resumable_without_name = True

    def __init__(self) -> None:
        # Empty where it is known only by running the objective.
        self.space: Space = {}
        # Constructor arguments that the problem prescribes, by the sampler's name.
        self.sampler_settings: dict[str, dict[str, Any]] = {}
        # Files and directories, other than code, that the objective's options name.
        self.named_inputs: list[Path] = []
        # The hashes of other inputs, by their names.
        self.input_digests: dict[str, str] = {}
        # Values that no stored or printed text may hold.
        self.secrets: list[str] = []

    @abstractmethod
    def get_scoring_settings(self, database_directory: Path) -> dict[str, Any]:
        """Everything but the code that changes what a score means."""

    def is_same_objective(self, stored: StoredIdentity, database_directory: Path) -> bool:
        """Whether a study with the `stored` identity is of this objective, with any of its code."""
        return bool(stored.scoring == self.get_scoring_settings(database_directory))

    @abstractmethod
    def prepare_worker(self) -> tuple[ObjectiveFunction, str]:
        """In a worker, return the function to call, and the name of its device if known."""

    @property
    def code_fingerprint(self) -> str | None:
        """None for a built-in objective, whose code is not part of a study's identity."""
        return None

    def has_same_code(self, stored: StoredIdentity) -> bool:
        return self.code_fingerprint in (None, stored.fingerprint)

    def can_rescore(self, trial: FrozenTrial, is_last: bool) -> bool:
        """Whether a trial that ran under other scoring settings can be scored from its output."""
        return False

    def describe_first_score(self, trial: FrozenTrial, is_pruning: bool) -> Iterable[str]:
        """Lines that tell the user where a run's first score came from."""
        return []

    def set_output_directory(self, directory: Path) -> None:  # noqa: B027
        """In a worker, name the directory of the study whose trials follow."""

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise InputError if the objective was edited since it was loaded."""

    def describe(self) -> list[str]:
        """Lines that tell the user how the input was read."""
        return []
