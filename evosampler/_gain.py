"""How much better a study's recommended trial is than its baseline."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.reevaluation import CONFIDENCE
from evosampler._optuna.curves import predict_pruned_trials
from evosampler._optuna.lineage import get_source_number
from evosampler._optuna.trials import (
    BASELINE_KEY,
    ORIGINAL_KEY,
    get_final_reevaluations,
    is_reevaluation,
)
from evosampler._recommendation import (
    Recommendation,
    fit_noise_model,
    get_params_key,
    rank_eligible_trials,
)

# With the two that are compared, this is as many as the noise model takes whole.
MAX_OTHER_TRIALS = 148
Interval = tuple[float, float]


class Gain(NamedTuple):
    baseline_trial: int
    baseline_value: float
    # How much better the recommended trial is, in the objective's unit.
    value: float
    # Its 95% interval. None if repeated runs agree, or if too few trials tell the noise.
    interval: Interval | None
    verdict: Literal["better", "within noise", "unconfirmed", "none"]


def estimate_gain(
    trials: Sequence[FrozenTrial], direction: StudyDirection, recommended: Recommendation
) -> Gain | None:
    """None unless the latest trial with the user attribute `baseline` has a finite value."""
    marked = [t for t in trials if BASELINE_KEY in t.user_attrs and not is_reevaluation(t)]
    if (
        not marked
        or marked[-1].state is not TrialState.COMPLETE
        or not np.isfinite(marked[-1].values[0])
    ):
        return None
    baseline, sign = marked[-1], -1 if direction is StudyDirection.MAXIMIZE else 1
    score = baseline.values[0]
    if recommended.number == baseline.number:
        return Gain(baseline.number, score, 0.0, None, "none")
    value, interval = sign * (score - recommended.estimated_value), None
    if _is_deterministic(trials):
        return Gain(baseline.number, score, value, None, "better" if value > 0 else "none")
    if repeated := _compare_reevaluations(trials, baseline, recommended, sign):
        score, value, interval = repeated
    elif modeled := _compare_by_model(trials, baseline, recommended, direction):
        value = modeled[0] if recommended.method == "model" else value
        interval = min(modeled[1][0], value), max(modeled[1][1], value)
    if interval is None:
        return Gain(baseline.number, score, value, None, "unconfirmed" if value > 0 else "none")
    return Gain(
        baseline.number, score, value, interval, "better" if interval[0] > 0 else "within noise"
    )


def _is_deterministic(trials: Sequence[FrozenTrial]) -> bool:
    """Whether some configuration has run twice, and each such has repeated its score."""
    values = defaultdict(list)
    for trial in trials:
        if trial.state is TrialState.COMPLETE and get_source_number(trial) is None:
            values[get_params_key(trial)].append(trial.values[0])
    repeats = [scores for scores in values.values() if len(scores) > 1]
    return bool(repeats) and all(min(scores) == max(scores) for scores in repeats)


def _compare_reevaluations(
    trials: Sequence[FrozenTrial], baseline: FrozenTrial, recommended: Recommendation, sign: int
) -> tuple[float, float, Interval] | None:
    """The baseline was not selected, so all its runs count. All trials share one variance."""
    from scipy.special import stdtrit  # A slow import.

    runs: dict[int, list[float]] = defaultdict(list)
    for trial in get_final_reevaluations(trials):
        if trial.state is TrialState.COMPLETE and np.isfinite(trial.values[0]):
            runs[trial.user_attrs[ORIGINAL_KEY]].append(trial.values[0])
    if recommended.method != "reevaluation" or baseline.number not in runs:
        return None
    held_out_count = len(runs[recommended.number]) - min(map(len, runs.values())) // 2
    runs[baseline.number].append(baseline.values[0])
    degrees_of_freedom = sum(len(values) - 1 for values in runs.values())
    variance = sum(np.var(values) * len(values) for values in runs.values()) / degrees_of_freedom
    error = np.sqrt(variance * (1 / held_out_count + 1 / len(runs[baseline.number])))
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * error)
    score = float(np.mean(runs[baseline.number]))
    value = sign * (score - recommended.estimated_value)
    return score, value, (value - margin, value + margin)


def _compare_by_model(
    trials: Sequence[FrozenTrial],
    baseline: FrozenTrial,
    recommended: Recommendation,
    direction: StudyDirection,
) -> tuple[float, Interval] | None:
    pair = [recommended.trial, baseline]
    others = [
        *rank_eligible_trials(trials, [direction]),
        *predict_pruned_trials(trials, [direction]),
    ]
    others = [t for t in others if t.number not in (recommended.number, baseline.number)]
    others = others[:: -(-len(others) // MAX_OTHER_TRIALS) or 1]
    sign = -1 if direction is StudyDirection.MAXIMIZE else 1
    if (estimates := fit_noise_model([*pair, *others], sign, True)) is None:
        return None
    losses, margins = estimates.losses[:2], np.abs(estimates.intervals[:2].T - estimates.losses[:2])
    value = float(losses[1] - losses[0])
    return value, (
        value - float(np.hypot(margins[1, 0], margins[0, 1])),
        value + float(np.hypot(margins[0, 0], margins[1, 1])),
    )
