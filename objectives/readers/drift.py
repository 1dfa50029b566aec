"""Detecting distribution shift between a new table and a model's training data."""

from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError

MAX_OUTSIDE_FRACTION, MIN_OUTSIDE_COUNT = 0.15, 3
# Between two units, the median differs by at least this factor, and most values by far.
MIN_UNIT_FACTOR, MIN_UNIT_FRACTION, MIN_UNIT_COUNT = 2.0, 0.8, 5
# Where a range starts near 0, a larger unit moves only the median.
MAX_MEDIAN_FACTOR, MIN_MEDIAN_COUNT = 8.0, 10
MAX_UNSEEN_FRACTION = 0.2


def summarize_range(values: Any) -> list[float]:
    """Where 99% of the values lie: the low end, the median and the high end."""
    present = values[~np.isnan(values)]
    return (
        np.quantile(present, [0.005, 0.5, 0.995], method="nearest").tolist() if len(present) else []
    )


def check_range(name: str, values: Any, training_range: list[float]) -> list[str]:
    """Return warnings, or raise InputError if the column seems to be in another unit."""
    present = values[~np.isnan(values)]
    if not len(present) or not training_range or training_range[0] == training_range[2]:
        return []
    (low, median, high), new_median = training_range, float(np.median(present))
    distances = np.maximum(low - present, present - high) / (high - low)
    is_outside = distances > 1e-6
    ratio = new_median / median if median else 1.0
    is_other_scale = not 1 / MIN_UNIT_FACTOR < ratio < MIN_UNIT_FACTOR
    comparison = (
        f"its median is {new_median:.4g}, and training's values lay from {low:.4g} to {high:.4g}"
    )
    if is_other_scale and is_outside.mean() >= MIN_UNIT_FRACTION and len(present) >= MIN_UNIT_COUNT:
        raise InputError(
            f"The column {name!r} seems to be in another unit: {comparison}. Convert it, since the "
            "predictions would be meaningless."
        )
    is_shifted = is_outside.mean() > MAX_OUTSIDE_FRACTION and is_outside.sum() >= min(
        MIN_OUTSIDE_COUNT, len(present)
    )
    if (
        not 1 / MAX_MEDIAN_FACTOR < ratio < MAX_MEDIAN_FACTOR
        and len(present) >= MIN_MEDIAN_COUNT
        and low >= 0
    ):
        return [f"The column {name!r} may be in another unit: {comparison}, around {median:.4g}."]
    if is_shifted or (distances > 3).any():
        return [
            f"{is_outside.sum()} values of {name!r} lie outside training's range: {comparison}."
        ]
    return []


def check_categories(cells: pd.Series, is_unseen: Any, pooled_fraction: float) -> list[str]:
    """Return warnings, or raise InputError if the column seems to have another coding."""
    unseen = cells[is_unseen]
    is_frequent = len(unseen) > (pooled_fraction + MAX_UNSEEN_FRACTION) * len(cells)
    if pooled_fraction:
        return [f"{len(unseen)} values of {cells.name!r} count as rare."] if is_frequent else []
    if is_frequent:
        raise InputError(
            f"The column {cells.name!r} is coded otherwise than in training: {len(unseen)} rows "
            f"have values such as '{unseen.iloc[0]}', which the model has never seen."
        )
    return [f"{len(unseen)} new values of {cells.name!r} count as missing."] if len(unseen) else []
