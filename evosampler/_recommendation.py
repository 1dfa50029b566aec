"""Selection of a study's best trials: by their scores, and by their expected true values."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.genome import Genome
from evosampler._core.ranking import RankClass
from evosampler._core.reevaluation import rank_finalists
from evosampler._core.sources import translate_rows
from evosampler._optuna.curves import predict_pruned_trials
from evosampler._optuna.private import (
    contains,
    get_all_trials,
    get_enqueued_params,
    get_pareto_front,
)
from evosampler._optuna.trials import (
    BASELINE_KEY,
    ORIGINAL_KEY,
    get_final_reevaluations,
    get_losses,
    get_rank_class,
    get_search_space,
    is_reevaluation,
)

if TYPE_CHECKING:
    from evosampler._surrogate.noise import Estimates

MIN_MODELED_TRIALS = 8
MIN_NOISE_FRACTION = 0.01
# Repeated runs must differ by this fraction of the luck that the model claims.
MIN_CONFIRMED_FRACTION = 0.05
# Of a longer study, the model chooses among the best trials and the latest.
MODELED_BEST_COUNT, MODELED_RECENT_COUNT = 10, 1000

Interval = tuple[float, float]


@dataclass(frozen=True)
class Recommendation:
    """The result of `recommend_trial`.

    Attributes:
        number: The trial's number.
        params: Its parameters.
        estimated_value: Its expected value without noise.
        credible_interval: The 95% interval of that value. None if too few trials tell.
        method: "score" where no noise is evident, and otherwise "model" or "reevaluation".
        trial: The trial itself.

    Example:
        >>> import optuna
        >>> study = optuna.create_study()
        >>> study.optimize(lambda trial: trial.suggest_int("n", 3, 3), n_trials=2)
        >>> recommend_trial(study).credible_interval
        (3.0, 3.0)
    """

    number: int
    params: dict[str, Any]
    estimated_value: float
    credible_interval: Interval | None
    method: str
    trial: FrozenTrial = field(repr=False)


def recommend_trial(study: Study) -> Recommendation:
    """Return the feasible trial with the best expected true value, for any Optuna study.

    Under noise, the best score is usually a lucky draw. Where no noise is evident, this is
    `study.best_trial`.

    Raises:
        ValueError: The study has several objectives, or no complete and feasible trial.

    Example:
        >>> import optuna
        >>> from evosampler import recommend_trial
        >>> study = optuna.create_study()
        >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=20)
        >>> recommend_trial(study).number == study.best_trial.number
        True
    """
    if len(study.directions) > 1:
        raise ValueError(
            "A study with several objectives has no single best trial. Choose from its Pareto "
            "front, study.best_trials."
        )
    if not (ranked := rank_recommendations(get_all_trials(study), study.direction, 1)):
        raise ValueError("The study has no trial that is complete, finite and feasible.")
    return ranked[0]


def rank_recommendations(
    trials: Sequence[FrozenTrial],
    direction: StudyDirection,
    count: int,
    space: Mapping[str, BaseDistribution] | None = None,
    needs_evidence: bool = False,
    uses_pruned: bool = True,
) -> list[Recommendation]:
    """The `count` trials with the best expected true values, each with other parameters.

    With `needs_evidence`, a model overrules the scores only if a repeated run shows the noise.
    """
    sign = -1 if direction is StudyDirection.MAXIMIZE else 1
    ranked = rank_eligible_trials(trials, [direction], space)
    predicted = predict_pruned_trials(trials, [direction]) if uses_pruned else []
    estimates = _estimate_losses(ranked, sign, predicted)
    if needs_evidence and _lacks_evidence(trials, ranked, estimates, sign):
        estimates = {trial.number: (sign * trial.values[0], None, "score") for trial in ranked}
    by_number = {trial.number: trial for trial in ranked}
    repeats = defaultdict(list)
    for trial in get_final_reevaluations(trials):
        is_eligible = get_rank_class(trial, [direction]) is RankClass.FEASIBLE
        if is_eligible and (number := trial.user_attrs[ORIGINAL_KEY]) in by_number:
            repeats[number].append(sign * trial.values[0])
    if repeats:
        finalists = rank_finalists({n: estimates[n][0] for n in repeats}, repeats)
        leaders = {number: (loss, bounds, "reevaluation") for number, loss, bounds in finalists}
        estimates = leaders | {n: estimate for n, estimate in estimates.items() if n not in leaders}
    recommendations: dict[str, Recommendation] = {}
    for number, (loss, bounds, method) in estimates.items():
        if len(recommendations) == count:
            break
        trial = by_number[number]
        interval = (sign * bounds[::sign][0], sign * bounds[::sign][1]) if bounds else None
        recommendation = Recommendation(
            number, dict(trial.params), sign * loss, interval, method, trial
        )
        recommendations.setdefault(get_params_key(trial), recommendation)
    return list(recommendations.values())


def is_luck_unconfirmed(
    trials: Sequence[FrozenTrial], direction: StudyDirection, space: Mapping[str, BaseDistribution]
) -> bool:
    """Whether a model calls the best score lucky, and no repeated run shows such noise."""
    sign = -1 if direction is StudyDirection.MAXIMIZE else 1
    ranked = rank_eligible_trials(trials, [direction], space)
    return _lacks_evidence(trials, ranked, _estimate_losses(ranked, sign), sign)


def _lacks_evidence(
    trials: Sequence[FrozenTrial],
    ranked: list[FrozenTrial],
    estimates: dict[int, tuple[float, Interval | None, str]],
    sign: int,
) -> bool:
    """A rugged function looks noisy to a model, and rounding on a GPU is no such noise."""
    loss, _, method = next(iter(estimates.values()), (0.0, None, "score"))
    if method != "model":
        return False
    values = defaultdict(list)
    for trial in trials:
        if trial.state is TrialState.COMPLETE and np.isfinite(trial.values[0]):
            values[get_params_key(trial)].append(trial.values[0])
    spread = max(max(repeats) - min(repeats) for repeats in values.values())
    return bool(spread <= MIN_CONFIRMED_FRACTION * abs(loss - sign * ranked[0].values[0]))


def _estimate_losses(
    ranked: list[FrozenTrial], sign: int, predicted: Sequence[FrozenTrial] = ()
) -> dict[int, tuple[float, Interval | None, str]]:
    """Each trial's loss, interval and method by its number, best first."""
    scores = {trial.number: sign * trial.values[0] for trial in ranked}
    recent_numbers = set(sorted(scores)[-MODELED_RECENT_COUNT:])
    modeled = [
        t for i, t in enumerate(ranked) if i < MODELED_BEST_COUNT or t.number in recent_numbers
    ]
    repeats = defaultdict(list)
    for trial in modeled:
        repeats[get_params_key(trial)].append(scores[trial.number])
    has_varying_repeats = any(min(losses) < max(losses) for losses in repeats.values())
    if len(repeats) < len(modeled) and not has_varying_repeats:
        return {number: (loss, (loss, loss), "score") for number, loss in scores.items()}
    unmodeled: dict[int, Any] = {number: (loss, None, "score") for number, loss in scores.items()}
    if (estimates := fit_noise_model(modeled, sign, has_varying_repeats)) is None:
        return unmodeled
    numbers = [modeled[index].number for index in estimates.indices]
    rows = list(zip(numbers, estimates.losses.tolist(), estimates.intervals.tolist(), strict=True))
    # A converged search on a deterministic objective leaves differences that only look like noise.
    initial_gap = np.median([scores[n] for n in sorted(scores)[:MIN_MODELED_TRIALS]]) - min(
        scores.values()
    )
    is_large = estimates.noise_deviation > MIN_NOISE_FRACTION * initial_gap
    if not has_varying_repeats and not (estimates.is_noisy and is_large):
        bounds = {n: (min(low, scores[n]), max(high, scores[n])) for n, _, (low, high) in rows}
        return {number: (loss, bounds.get(number), "score") for number, loss in scores.items()}
    # A prediction says nothing of the noise, but does of the shape around a lucky trial.
    if predicted and (refined := fit_noise_model([*modeled, *predicted], sign, True)):
        estimated = zip(
            refined.indices, refined.losses.tolist(), refined.intervals.tolist(), strict=True
        )
        rows = [
            (modeled[i].number, loss, bounds) for i, loss, bounds in estimated if i < len(modeled)
        ]
    rows.sort(key=lambda row: row[1])
    leaders = {number: (loss, (low, high), "model") for number, loss, (low, high) in rows}
    return leaders | {
        number: estimate for number, estimate in unmodeled.items() if number not in leaders
    }


def fit_noise_model(
    ranked: list[FrozenTrial], sign: int, has_varying_repeats: bool
) -> "Estimates | None":
    space = get_search_space(ranked)
    if len(ranked) < MIN_MODELED_TRIALS or not space:
        return None
    # Only this needs SciPy.
    from evosampler._surrogate.gp import configure_numerics
    from evosampler._surrogate.noise import estimate_true_losses

    genome = Genome(space)
    genes = genome.encode(translate_rows(genome, [trial.params for trial in ranked]))
    losses = np.clip([sign * trial.values[0] for trial in ranked], -1e150, 1e150)
    with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
        return estimate_true_losses(genome, genes, losses, has_varying_repeats)
    return None


def get_params_key(trial: FrozenTrial) -> str:
    return repr(sorted(trial.params.items()))


def rank_eligible_trials(
    trials: Iterable[FrozenTrial],
    directions: Sequence[StudyDirection],
    space: Mapping[str, BaseDistribution] | None = None,
) -> list[FrozenTrial]:
    """Return the trials that are complete, finite, feasible and inside `space`, best first.

    Ties go to the earlier trial, so that extending a study does not change the result.
    """
    eligible = [
        trial
        for trial in trials
        if trial.state is TrialState.COMPLETE
        and not is_reevaluation(trial)
        and get_rank_class(trial, directions) is RankClass.FEASIBLE
        and (trial.user_attrs.get(BASELINE_KEY) == "given" or _is_in_ranges(trial, space))
    ]
    return sorted(eligible, key=lambda trial: (get_losses(trial, directions), trial.number))


def select_best_trials(
    trials: Iterable[FrozenTrial],
    directions: Sequence[StudyDirection],
    space: Mapping[str, BaseDistribution] | None = None,
) -> list[FrozenTrial]:
    """Return the trial with the best score, or the Pareto front in the first objective's order."""
    ranked = rank_eligible_trials(trials, directions, space)
    return ranked[:1] if len(directions) == 1 else get_pareto_front(ranked, directions)


def _is_in_ranges(trial: FrozenTrial, space: Mapping[str, BaseDistribution] | None) -> bool:
    """Optuna only warns of an enqueued value outside its range."""
    is_valid = not get_enqueued_params(trial) or _is_in_space(trial, trial.distributions)
    return is_valid and (not space or _is_in_space(trial, space))


def _is_in_space(trial: FrozenTrial, space: Mapping[str, BaseDistribution]) -> bool:
    return all(contains(space[name], trial.params[name]) for name in space.keys() & trial.params)
