"""Parameter importances that stay right after a search has converged."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.genome import Genome
from evosampler._core.sources import translate_rows
from evosampler._optuna.trials import get_search_space

MIN_TRIALS = 10
# Of a longer study: the first trials, which cover the space, and others evenly from the rest.
FIRST_COUNT, OTHER_COUNT = 100, 100

Target = Callable[[FrozenTrial], float]


class Importances(NamedTuple):
    # Each parameter's share, the largest first.
    shares: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    # False where the trials are too few or too noisy to tell.
    is_reliable: bool


def build_target(objective: int) -> Target:
    return lambda trial: trial.values[objective]


def estimate_importances(trials: Sequence[FrozenTrial], target: Target) -> Importances:
    # Only this needs SciPy.
    from evosampler._surrogate.gp import configure_numerics
    from evosampler._surrogate.importance import estimate_effects

    complete = [t for t in trials if t.state is TrialState.COMPLETE and math.isfinite(target(t))]
    complete.sort(key=lambda trial: trial.number)
    others = complete[FIRST_COUNT:]
    complete = complete[:FIRST_COUNT] + others[:: math.ceil(len(others) / OTHER_COUNT) or 1]
    genome = Genome(get_search_space(complete))
    shares = {name: 0.0 for trial in complete for name in trial.params}
    if len(complete) < 2 or not len(genome):
        return Importances(shares, {}, False)
    values = translate_rows(genome, [trial.params for trial in complete])
    with configure_numerics():
        effects = estimate_effects(
            genome, values, np.clip(list(map(target, complete)), -1e150, 1e150)
        )
    shares |= zip(genome.names, effects.shares.tolist(), strict=True)
    return Importances(
        dict(sorted(shares.items(), key=lambda item: -item[1])),
        dict(zip(genome.names, map(tuple, effects.ranges.tolist()), strict=True)),
        effects.is_predictive and len(complete) >= max(MIN_TRIALS, 1.5 * len(genome)),
    )
