"""A trial's search space, and its training and scoring protocol."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from evohpo.objectives.base import Space

MIN_LOOSE_ROW_COUNT = 400
MAX_SHORT_EPOCH_ROWS, MIN_STOPPING_EPOCHS = 4000, 2
# A table is wide with more columns than this, and fewer rows for each than this.
MAX_NARROW_COLUMN_COUNT, MIN_ROWS_PER_COLUMN = 50, 4
# How many features of a wide table a model may use.
MIN_FEATURE_COUNT, MAX_FEATURE_COUNT = 3, 200
SCREENING_SPACE: Space = {
    "feature_count": IntDistribution(MIN_FEATURE_COUNT, MAX_FEATURE_COUNT, log=True)
}
# The paper's choices, from which a space file may also choose.
CATEGORICAL_SPACE: Space = {
    "activation": CategoricalDistribution(["tanh", "relu", "elu", "sigmoid"]),
    "optimizer": CategoricalDistribution(["sgd", "rmsprop", "adam"]),
}


def build_default_space(row_count: int) -> Space:
    """Scale the ranges with `row_count`.

    A small table needs strong regularisation, or the search overfits the folds. A large one needs
    larger batches, or per-step overhead dominates an epoch.
    """
    scale = 2 ** int(math.log(max(row_count / 300, 1), 4))
    # A noisy outcome needs a strong penalty, however many rows there are.
    max_l2 = 0.03 / min(scale, 4) ** 2
    is_small = row_count < MIN_LOOSE_ROW_COUNT
    return {
        **{
            f"units_{depth}": IntDistribution(16 if is_small else 48, 128, log=True)
            for depth in (1, 2, 3)
        },
        "activation": CategoricalDistribution(["relu", "elu"]),
        "optimizer": CategoricalDistribution(["adam"]),
        "batch_size": IntDistribution(16 * scale, 64 * scale, log=True),
        "learning_rate": FloatDistribution(1e-3, 0.02, log=True),
        "dropout": FloatDistribution(0.2, 0.5)
        if is_small
        else FloatDistribution(0.0, 0.3 / scale**0.5),
        "l2": FloatDistribution(0.003 if is_small else 1e-5 / scale**2, max_l2, log=True),
        "bin_weight": FloatDistribution(0.0, 0.5 if is_small else 2.0),
    }


def get_max_layer_width(space: Space) -> int:
    distributions: list[Any] = [space[f"units_{depth}"] for depth in (1, 2, 3)]
    upper_bounds = [max(d.choices) if hasattr(d, "choices") else d.high for d in distributions]
    return int(max(upper_bounds))


@dataclass(frozen=True)
class TrainingProtocol:
    # Takes the table's row count.
    build_space: Callable[[int], Space]
    epochs: int
    # Training stops this many epochs after the best epoch. None disables early stopping.
    early_stopping_epochs: int | None
    # If False, one validation split scores the trial, and the model is that trial's network.
    is_cross_validated: bool
    # Whether a number is only standardised, as in the paper.
    has_plain_encoding: bool = False
    sampler_settings: dict[str, dict[str, Any]] = field(default_factory=dict)

    def count_stopping_epochs(self, row_count: int) -> int | None:
        """A long epoch has the steps of many short ones, so fewer show that training is over."""
        if not self.early_stopping_epochs:
            return None
        fraction = min(MAX_SHORT_EPOCH_ROWS / row_count, 1) ** 0.5
        return max(round(self.early_stopping_epochs * fraction), MIN_STOPPING_EPOCHS)

    def is_screened(self, row_count: int, column_count: int) -> bool:
        is_wide = column_count > max(MAX_NARROW_COLUMN_COUNT, row_count / MIN_ROWS_PER_COLUMN)
        return is_wide and self.is_cross_validated


DEFAULT_PROTOCOL = TrainingProtocol(
    build_space=build_default_space,
    epochs=100,
    early_stopping_epochs=10,
    is_cross_validated=True,
)
