"""Which rows each run of the whole procedure may see, and pooling the runs' predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.evaluation.assessment import Predictions
from evohpo.objectives.evaluation.task import Predicted


@dataclass(frozen=True)
class ValidationPlan:
    method: Literal["holdout", "nested", "by_group", "temporal"] = "holdout"
    # By name, the development and the test rows of each further run of the whole procedure. With
    # any, the saved model has no test split.
    outer_folds: dict[str, tuple[Integers, Integers]] = field(default_factory=dict)


def pool_predictions(folds: Sequence[Predictions], threshold: float) -> Predictions:
    """Each row keeps its own fold's threshold. `threshold` is the saved model's."""
    rows = np.concatenate([fold.rows for fold in folds])
    order = rows.argsort()

    def pool_outputs(parts: list[Predicted], threshold: float) -> Predicted:
        thresholds = np.concatenate([[part.threshold] * len(part.outputs) for part in parts])
        outputs = np.concatenate([part.outputs for part in parts])
        return Predicted(outputs, threshold, thresholds).select_rows(order)

    model = pool_outputs([fold.predicted for fold in folds], threshold)
    return Predictions(
        rows=rows[order],
        model=model.outputs,
        threshold=threshold,
        row_thresholds=model.row_thresholds,
        baselines={
            name: pool_outputs([fold.baselines[name] for fold in folds], baseline.threshold)
            for name, baseline in folds[0].baselines.items()
        },
        constant=np.concatenate([fold.constant for fold in folds])[order],
    )
