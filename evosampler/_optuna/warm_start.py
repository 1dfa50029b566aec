"""Reading the `warm_start` argument."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from optuna.study import Study

from evosampler._core.ranking import RankClass, rank_individuals
from evosampler._core.sources import Source
from evosampler._optuna.private import get_all_trials
from evosampler._optuna.trials import build_individual, is_counted_trial

WarmStartArgument = Study | Mapping[str, Any] | Iterable[Study | Mapping[str, Any]]
MAX_STUDIES, MAX_DICTIONARIES = 50, 1000
# A longer study gives this many of its best trials, and this many evenly from the rest.
BEST_TRIAL_COUNT, OTHER_TRIAL_COUNT = 80, 70


class SourceList(list[Source]):
    """Sources that were read already, in another process."""


def read_sources(argument: WarmStartArgument | None) -> list[Source]:
    """Copy what is needed now, so that an old study's later trials change nothing."""
    if isinstance(argument, SourceList):
        return list(argument)
    items = [argument] if isinstance(argument, Study | Mapping | str) else list(argument or ())
    for item in items:
        if not isinstance(item, Study | Mapping):
            raise TypeError(
                f"warm_start takes studies and dictionaries of parameters, not {item!r}."
            )
    study_count = sum(isinstance(item, Study) for item in items)
    if study_count > MAX_STUDIES or len(items) - study_count > MAX_DICTIONARIES:
        raise ValueError(
            f"warm_start takes at most {MAX_STUDIES} studies and {MAX_DICTIONARIES:,} dictionaries."
        )
    return [
        _read_study(item)
        if isinstance(item, Study)
        else Source(space={}, params=[dict(item)], losses=[])
        for item in items
    ]


def _read_study(study: Study) -> Source:
    trials = {trial.number: trial for trial in get_all_trials(study) if is_counted_trial(trial)}
    individuals = [build_individual(trial, study.directions) for trial in trials.values()]
    ranked = rank_individuals(
        i for i in individuals if i.rank_class is not RankClass.FAILED and i.params
    )
    if not ranked or ranked[0].rank_class is RankClass.PRUNED:
        raise ValueError(f"warm_start: the study {study.study_name!r} has no complete trial.")
    is_scalar = len(study.directions) == 1 and ranked[-1].rank_class is RankClass.FEASIBLE
    others = np.linspace(BEST_TRIAL_COUNT, len(ranked) - 1, OTHER_TRIAL_COUNT).astype(int)
    ranks = sorted({*range(BEST_TRIAL_COUNT), *others.tolist()} & {*range(len(ranked))})
    kept = [trials[ranked[rank].number] for rank in ranks]
    oldest_first = sorted(kept, key=lambda trial: trial.number)
    return Source(
        space={name: d for trial in oldest_first for name, d in trial.distributions.items()},
        params=[dict(trial.params) for trial in kept],
        # Fronts, violations and pruned trials share no scale, but they have an order.
        losses=[ranked[rank].losses[0] if is_scalar else float(rank) for rank in ranks],
    )
