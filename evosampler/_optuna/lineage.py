"""The record that a sampler stores on each trial."""

from dataclasses import dataclass
from typing import Any

from optuna.study import Study
from optuna.trial import BaseTrial, FrozenTrial, Trial

from evosampler._core.validation import validate_format_version
from evosampler._optuna.private import (
    get_all_trials,
    get_original_number,
    read_sampled_trial,
    set_system_attr,
)

LINEAGE_KEY = "evosampler"
RECORD_VERSION = 1
PROMOTION = "promotion"


@dataclass(frozen=True, slots=True)
class Lineage:
    """Where a trial's parameters came from.

    Attributes:
        generation: 0 for the initial population; it keeps increasing across restarts.
        parents: Trial numbers. Empty for a random or enqueued trial.
        operator: "random", "enqueued", the name of the algorithm that generated the trial, or
            "promotion" for one that runs its pruned parent further.
        sigma: The step size as a fraction of each range, or None where none was used.

    Example:
        >>> import optuna
        >>> from evosampler import NPlusMSampler, trial_lineage
        >>> study = optuna.create_study(sampler=NPlusMSampler(seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)
        >>> trial_lineage(study.trials[0])
        Lineage(generation=0, parents=(), operator='random', sigma=None)
    """

    generation: int
    parents: tuple[int, ...]
    operator: str
    sigma: float | None


def lineage(study: Study) -> dict[int, Lineage]:
    """Return the lineage of each trial that one of these samplers made, by trial number.

    Example:
        >>> import optuna
        >>> from evosampler import OnePlusOneSampler, lineage
        >>> study = optuna.create_study(sampler=OnePlusOneSampler(seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
        >>> lineage(study)[1].parents
        (0,)
    """
    return {
        t.number: lineage_record
        for t in get_all_trials(study)
        if (lineage_record := trial_lineage(t))
    }


def trial_lineage(trial: FrozenTrial) -> Lineage | None:
    """Return one trial's lineage, or None if none of these samplers made it."""
    record = _get_record(trial)
    if not record:
        return None
    return Lineage(
        record["generation"], tuple(record["parents"]), record["operator"], record["sigma"]
    )


def get_source_number(trial: FrozenTrial) -> int | None:
    """The number of the pruned trial that a promotion continues."""
    record = _get_record(trial)
    return int(record["parents"][0]) if record.get("operator") == PROMOTION else None


def is_exploratory(trial: FrozenTrial) -> bool:
    return bool(_get_record(trial).get("is_exploratory"))


def get_resumed_trial(trial: BaseTrial) -> FrozenTrial | None:
    """Return the pruned trial whose checkpoint this one may continue, or None.

    Example:
        >>> import optuna
        >>> from evosampler import EvoPruner, EvoSampler, get_resumed_trial
        >>> def objective(trial):
        ...     x = trial.suggest_float("x", -5, 5)
        ...     resumed = get_resumed_trial(trial)
        ...     start = resumed.last_step if resumed else 0  # Load its checkpoint here.
        ...     for step in range(start + 1, 21):
        ...         trial.set_user_attr("cost", step - start)
        ...         trial.report(x**2 + 1 / step, step)
        ...         if trial.should_prune():
        ...             raise optuna.TrialPruned  # Save a checkpoint first.
        ...     return x**2
        >>> sampler = EvoSampler(cost_budget=4 * 20, seed=0)
        >>> study = optuna.create_study(sampler=sampler, pruner=EvoPruner(max_resource=20))
        >>> study.optimize(objective)
        >>> sum(trial.user_attrs["cost"] for trial in study.trials) <= 80, len(study.trials) > 20
        (True, True)
    """
    if not isinstance(trial, Trial):
        return None
    number = get_source_number(read_sampled_trial(trial))
    return None if number is None else get_all_trials(trial.study)[number]


def get_stored_proposal(trial: FrozenTrial) -> dict[str, float]:
    proposal: dict[str, float] = _get_record(trial).get("proposal", {})
    return proposal


def store_record(
    study: Study,
    trial: FrozenTrial,
    lineage_record: Lineage,
    proposal: dict[str, float],
    is_exploratory: bool = False,
) -> None:
    record = {
        "version": RECORD_VERSION,
        "trial": trial.number,
        "generation": lineage_record.generation,
        "parents": list(lineage_record.parents),
        "operator": lineage_record.operator,
        "sigma": lineage_record.sigma,
        "proposal": proposal,
        **({"is_exploratory": True} if is_exploratory else {}),
    }
    set_system_attr(study, trial, LINEAGE_KEY, record)


def _get_record(trial: FrozenTrial) -> dict[str, Any]:
    record: dict[str, Any] | None = trial.system_attrs.get(LINEAGE_KEY)
    if record is None:
        return {}
    validate_format_version(record["version"], RECORD_VERSION, "this study's lineage")
    # The parent numbers are invalid in a trial copied to another number, but valid in a retry.
    original_number = get_original_number(trial)
    return record if record["trial"] in (trial.number, original_number) else {}
