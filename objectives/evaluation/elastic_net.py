"""A linear model under L1 and L2 penalties, for any differentiable loss.

scikit-learn has no such model for a time to an event, and only a slow one for several classes.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy

# From the samples' linear predictors, their summed loss and its gradient by each predictor.
LossFunction = Callable[[Any], tuple[float, Any]]
SOLVER_OPTIONS = {"maxiter": 200, "ftol": 1e-7, "gtol": 1e-5}


class LinearWeights(NamedTuple):
    # It may have fewer columns than there are biases. The other outputs are then constant.
    kernel: Any
    biases: Any

    def predict_logits(self, features: Any) -> Any:
        logits = np.tile(self.biases, (len(features), 1))
        logits[:, : self.kernel.shape[1]] += features @ self.kernel
        return logits


def fit_elastic_net(
    features: Any, compute_loss: LossFunction, start: LinearWeights, l1: float, l2: float
) -> LinearWeights:
    """Minimise the mean loss + l1 * |kernel| + l2 * kernel^2 / 2.

    The kernel is the difference of two non-negative ones, which makes the L1 term differentiable.
    """
    shape, size = start.kernel.shape, start.kernel.size

    def unpack_weights(values: Any) -> LinearWeights:
        kernel = values[:size] - values[size : 2 * size]
        return LinearWeights(kernel.reshape(shape), values[2 * size :])

    def compute_objective(values: Any) -> tuple[float, Any]:
        weights = unpack_weights(values)
        loss, errors = compute_loss(weights.predict_logits(features))
        errors, kernel = errors / len(features), weights.kernel.ravel()
        gradient = (features.T @ errors[:, : shape[1]]).ravel() + l2 * kernel
        penalty = l1 * values[: 2 * size].sum() + l2 * kernel @ kernel / 2
        gradients = [l1 + gradient, l1 - gradient, errors.sum(axis=0)]
        return loss / len(features) + penalty, np.concatenate(gradients)

    kernel = start.kernel.ravel()
    initial = np.concatenate([kernel.clip(min=0), (-kernel).clip(min=0), start.biases])
    bounds = scipy.optimize.Bounds(np.where(np.arange(len(initial)) < 2 * size, 0, -np.inf))
    result = scipy.optimize.minimize(
        compute_objective, initial, jac=True, bounds=bounds, options=SOLVER_OPTIONS
    )
    return unpack_weights(result.x)
