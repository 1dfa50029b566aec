"""A sparse linear model, as a candidate for the final ensemble."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.evaluation.elastic_net import LinearWeights, fit_elastic_net
from evohpo.objectives.evaluation.splits import Split
from evohpo.objectives.evaluation.table_baselines import MAX_DEVIATIONS
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.tabular.encoder import Feature

# The L1 penalty's share of the whole, and the penalties from the strongest to the weakest.
L1_RATIOS, PENALTIES = (1.0, 0.1), np.geomspace(0.3, 1e-4, 15)
# A path ends after this many penalties without a relative decrease in loss of this size.
MAX_STAGNATION_STEPS, MIN_LOSS_DECREASE = 2, 1e-3


class LinearFit(NamedTuple):
    # Fitted on all development rows.
    weights: LinearWeights
    # For the held-out rows of each fold in turn.
    logits: Any


def limit_feature(feature: Feature) -> Feature:
    """A hard limit leaves the model linear in every ordinary value."""
    if feature.kind != "number" or not feature.scale:
        return feature
    margin = MAX_DEVIATIONS / feature.scale
    return feature._replace(low=feature.center - margin, high=feature.center + margin)


def fit_linear_model(
    task: Task, features: Any, labels: Any, folds: list[Split], masks: Any
) -> LinearFit:
    """`masks` has the features that each fold may use, and last those for all development rows."""
    targets = task.encode_targets(labels).astype(float)
    held_out_labels = labels[np.concatenate([rows for _, rows in folds])]

    def fit_weights(rows: Integers, mask: Any, start: LinearWeights, l1: float, l2: float) -> Any:
        compute_loss = partial(task.compute_training_loss, targets=targets[rows])
        return fit_elastic_net(features[rows] * mask, compute_loss, start, l1, l2)

    zeros = np.zeros((features.shape[1], task.linear_unit_count)), np.zeros(task.unit_count)
    candidates = []
    for ratio in L1_RATIOS:
        models, best_loss, stagnation_count = [LinearWeights(*zeros)] * len(folds), np.inf, 0
        for penalty in PENALTIES / ratio**0.5:
            penalties = penalty * ratio, penalty * (1 - ratio)
            models = [
                fit_weights(rows, mask, model, *penalties)
                for (rows, _), mask, model in zip(folds, masks, models, strict=False)
            ]
            parts = [m.predict_logits(features[f[1]]) for m, f in zip(models, folds, strict=True)]
            loss = task.compute_trial_loss(logits := np.concatenate(parts), held_out_labels)
            candidates.append((loss, penalties, logits))
            is_improved = loss < best_loss * (1 - MIN_LOSS_DECREASE)
            # The strongest penalties all give the constant model.
            is_started = all(model.kernel.any() for model in models)
            stagnation_count = 0 if is_improved or not is_started else stagnation_count + 1
            best_loss = min(loss, best_loss)
            if stagnation_count == MAX_STAGNATION_STEPS:
                break
    _, penalties, logits = min(candidates, key=lambda candidate: candidate[0])
    weights = fit_weights(np.union1d(*folds[0]), masks[-1], LinearWeights(*zeros), *penalties)
    return LinearFit(weights, logits)
