"""When a study starts no more trials: its budget, and its failures."""

import re
from dataclasses import dataclass, field

from evohpo.cli.common.directions import get_loss_sign
from evohpo.cli.common.registry import MAX_TRIALS
from evohpo.cli.studies.progress import TrialCounts

# With no success so far. A sixth of a space may be valid, as under a < b < c, so errors that
# can depend on the parameters get more trials.
MAX_FAILURES, MAX_SYSTEMATIC_FAILURES = 30, 10
SYSTEMATIC_ERROR = re.compile(
    r"(The command exited with code \d+: )?"
    r"(Name|UnboundLocal|Import|ModuleNotFound|Attribute|Syntax|FileNotFound|Permission)Error"
    r"|ValueError: The objective returned"
    r"|The command (printed no value|exited with code 2:)"
)


@dataclass(frozen=True)
class Budget:
    # None where the timeout alone is the budget.
    trial_limit: int | None
    timeout: float | None
    trial_timeout: float | None
    max_stagnation_trials: int | None = None
    stop_value: float | None = None
    # The `cost_budget` that the user has given the sampler.
    cost_limit: float | None = None
    trainings: float | None = None

    @property
    def total(self) -> int:
        return self.trial_limit or MAX_TRIALS

    @property
    def depends_on_values(self) -> bool:
        limits = self.max_stagnation_trials, self.stop_value, self.cost_limit, self.trainings
        return any(limit is not None for limit in limits)

    def get_cost_limit(self, counts: TrialCounts) -> float | None:
        """None also while --trainings has no complete trial to measure."""
        return (self.trainings or 0) * counts.training_cost or self.cost_limit

    def is_spent(self, counts: TrialCounts) -> bool:
        """Whether the study has its total of trials, and none is running."""
        return counts.finished_count >= self.total and not counts.running

    def get_stop_reason(self, counts: TrialCounts) -> str | None:
        """The reason that the trials so far give, as the `stop_reason` of `study --json`."""
        if self.stop_value is not None and (best := counts.best_trial):
            sign = get_loss_sign(counts.study.direction)
            if sign * best.values[0] <= sign * self.stop_value:
                return "stop_value"
        if counts.finished_count >= self.total:
            return "trials"
        if self.max_stagnation_trials and counts.stagnant_count >= self.max_stagnation_trials:
            return "stagnation"
        return None if counts.untried_count else "exhausted"


@dataclass
class FailurePolicy:
    _reasons: list[str] = field(default_factory=list)
    _storage_errors: list[str] = field(default_factory=list)

    def add_failure(self, reason: str, is_storage_error: bool) -> None:
        self._reasons.append(reason)
        if is_storage_error:
            self._storage_errors.append(reason)

    def add_success(self) -> None:
        self._reasons.clear()
        self._storage_errors.clear()

    @property
    def failure_count(self) -> int:
        """The failures since the last success."""
        return len(self._reasons)

    def get_stop_reason(self, has_success: bool, has_params: bool) -> str | None:
        """`has_success` and `has_params` say whether any trial has succeeded or drawn a value."""
        if len(self._storage_errors) >= MAX_SYSTEMATIC_FAILURES:
            return self._storage_errors[0]
        if has_success:
            return None
        is_systematic = not has_params or all(map(SYSTEMATIC_ERROR.match, self._reasons))
        if self.failure_count < (MAX_SYSTEMATIC_FAILURES if is_systematic else MAX_FAILURES):
            return None
        return (
            f"All {self.failure_count} trials failed. The first: {self._reasons[0]} To continue, "
            "run the same command again, after a fix if one is needed; these failures will not "
            "count towards --trials."
        )
