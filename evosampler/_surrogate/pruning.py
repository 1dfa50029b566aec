"""Whether a running trial's chance of leading is too small to pay for its remaining steps."""

from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from evosampler._core.curve import Curve
from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats, Individual, RankClass
from evosampler._surrogate.curves import CurveRegression, fit_curve_regression, select_references
from evosampler._surrogate.features import Embedding
from evosampler._surrogate.gp import compute_correlation

MAX_P_VALUE, MAX_LATER_P_VALUE = 0.05, 0.02
# A lead counts from this many deviations of the complete trials' warped losses.
MIN_LEAD = 0.15
MAX_CHANCE, FULL_THRESHOLD_PROGRESS = 0.3, 0.35
# A hopeless trial is still pruned where the step does not rank the better trials.
MIN_THRESHOLD_FACTOR = 0.03
# The share of the residual variance that similar configurations have in common.
SMOOTH_SHARE = 0.7


def should_prune(
    curve: Curve, params: Mapping[str, float], finished: Sequence[Individual], genome: Genome
) -> bool:
    references, step = select_references(finished), curve.checkpoint_step
    regression = fit_curve_regression(references, step)
    feasible_losses = [i.losses[0] for i in finished if i.rank_class is RankClass.FEASIBLE]
    if regression is None or not feasible_losses:
        return False
    last_steps = [i.curve.last_step for i in regression.references if i.curve]
    last_step = int(np.median(last_steps))
    # If this step predicts the end, so does a later one. Testing both makes false alarms rarer.
    later_regression = fit_curve_regression(references, (step + last_step) // 2) or regression
    if regression.p_value > MAX_P_VALUE or later_regression.p_value > MAX_LATER_P_VALUE:
        return False
    correlation = _compute_residual_correlation(regression, params, genome)
    means, scales, degrees_of_freedom = regression.predict([curve], correlation)
    best = regression.warp(np.clip([min(feasible_losses)], -1e150, 1e150))
    chance = scipy.special.stdtr(degrees_of_freedom, (best - MIN_LEAD - means) / scales)[0]
    # Where runs differ in length, this may be one of the longest, which start most slowly.
    progress = (step - curve.steps[0] + 1) / (max(last_steps) - curve.steps[0] + 1)
    # Early on, the next steps tell much and cost little. Near the end, stopping saves little.
    threshold = MAX_CHANCE * min(progress / FULL_THRESHOLD_PROGRESS, 1) ** 2 * (1 - progress)
    # A few very bad trials can make a step look predictive, though it cannot rank the good ones.
    threshold *= max(regression.top_correlation**2, MIN_THRESHOLD_FACTOR)
    return bool(chance < threshold and means[0] > best[0])


def _compute_residual_correlation(
    regression: CurveRegression, params: Mapping[str, float], genome: Genome
) -> Floats | None:
    """Similar configurations are similarly slow or fast to start."""
    if not len(genome):
        return None
    running_genes = genome.encode(genome.build_value_matrix([params]))
    embedding = Embedding.for_genome(genome)
    points = embedding(np.vstack([genome.get_genes(regression.references), running_genes]))
    correlation = compute_correlation(embedding, points)
    return SMOOTH_SHARE * correlation + (1 - SMOOTH_SHARE) * np.eye(len(correlation))
