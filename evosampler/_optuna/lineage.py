"""The record that a sampler stores on each trial."""

from dataclasses import dataclass
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

from evosampler._core.validation import validate_format_version
from evosampler._optuna.private import get_all_trials, get_original_number, set_system_attr

LINEAGE_KEY = "evosampler"
RECORD_VERSION = 1


@dataclass(frozen=True, slots=True)
class Lineage:
    """Where a trial's parameters came from.

    Attributes:
        generation: 0 for the initial population; it keeps increasing across restarts.
        parents: Trial numbers. Empty for a random or enqueued trial.
        operator: "random", "enqueued", or the name of the algorithm that generated the trial.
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


def get_stored_proposal(trial: FrozenTrial) -> dict[str, float]:
    proposal: dict[str, float] = _get_record(trial).get("proposal", {})
    return proposal


def store_record(
    study: Study, trial: FrozenTrial, lineage_record: Lineage, proposal: dict[str, float]
) -> None:
    record = {
        "version": RECORD_VERSION,
        "trial": trial.number,
        "generation": lineage_record.generation,
        "parents": list(lineage_record.parents),
        "operator": lineage_record.operator,
        "sigma": lineage_record.sigma,
        "proposal": proposal,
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
