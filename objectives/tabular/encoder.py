"""The Keras model that turns a table's raw columns into a network's features."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops
from numpy.typing import NDArray

from evohpo.objectives.base import Integers
from evohpo.objectives.readers.schema import Input

Matrix = NDArray[np.float32]
# Bounds the size of the intermediate tensors on a large table.
VALUES_PER_BATCH = 2**21
MAX_BIN_COUNT, ROWS_PER_SQUARED_BIN_COUNT = 12, 16
# The bins of all columns add at most this many features, and this many values.
MAX_BIN_FEATURES, MAX_BIN_VALUES = 256, 20_000_000
# A scaled number approaches this limit smoothly, as in RealMLP (Holzmüller et al. 2024).
SOFT_LIMIT = 4.0
NORMAL_INTERQUARTILE_RANGE = 1.349


class Feature(NamedTuple):
    """(clip(x, low, high) - center) * scale, where x is the column's number or an indicator."""

    column: int
    center: float
    scale: float
    kind: str = "number"
    # For a number, what replaces a missing value. For a level, the value that it indicates.
    value: float = 0.0
    low: float = -np.inf
    high: float = np.inf


@dataclass(frozen=True)
class Encoder:
    model: keras.Model
    features: Sequence[Feature]

    def encode_in_batches(self, rows: Matrix) -> Iterator[Matrix]:
        batch_size = max(1, VALUES_PER_BATCH // max(len(self.features), rows.shape[1]))
        for start in range(0, len(rows), batch_size):
            yield ops.convert_to_numpy(self.model(rows[start : start + batch_size]))


def list_features(
    table: Matrix, rows: Integers, development: Integers, inputs: Sequence[Input], is_plain: bool
) -> list[Feature]:
    """Use only the statistics of `rows`. A feature that is constant there is always zero.

    A category is one-hot encoded, by its values in the `development` rows. A number is
    median-imputed and scaled, and each suspected code has an indicator in place of its number.
    Unless `is_plain`, a number also gets piecewise-linear bins (Gorishniy et al. 2022), and an
    indicator of missing values and of each of its levels.
    """
    one_hot_kinds = ["category", "word", *([] if is_plain else ["code"])]
    number_count = max(sum(entry.kind not in one_hot_kinds for entry in inputs), 1)
    bin_limit = min(MAX_BIN_FEATURES, MAX_BIN_VALUES // len(rows)) // number_count
    bin_count = min(int((len(rows) / ROWS_PER_SQUARED_BIN_COUNT) ** 0.5), MAX_BIN_COUNT, bin_limit)
    features: list[Feature] = []
    for column, entry in enumerate(inputs):
        values = table[rows, column].astype(float)
        if entry.kind in one_hot_kinds:
            levels = np.unique(table[development, column])
            levels = levels[~np.isnan(levels)]
        else:
            codes = np.array(entry.suspected_codes, "float32")
            features += _build_number_features(column, values, codes, bin_count, is_plain)
            levels = np.append(codes, np.array([] if is_plain else entry.levels, "float32"))
        features += [_build_indicator(column, values == level, "level", level) for level in levels]
    return features


def build_encoder(
    features: Sequence[Feature],
    inputs: Sequence[Input],
    has_soft_limit: bool,
    name: str = "encoder",
) -> Encoder:
    columns, centers, scales, kinds, constants, lows, highs = map(
        np.array, zip(*features, strict=True)
    )

    def as_float32(values: Any) -> Any:
        return np.clip(values, -3e38, 3e38).astype("float32")

    raw_inputs = keras.Input((len(inputs),))
    selected_inputs = ops.take(raw_inputs, columns.astype("int32"), axis=1)
    is_imputed = is_missing = ops.isnan(selected_inputs)
    code_lists = (inputs[column].suspected_codes for column in columns)
    for nth_codes in zip_longest(*code_lists, fillvalue=np.inf):
        is_imputed = ops.logical_or(is_imputed, ops.equal(selected_inputs, as_float32(nth_codes)))
    numbers = ops.where(is_imputed, as_float32(constants), selected_inputs)
    numbers = ops.minimum(ops.maximum(numbers, as_float32(lows)), as_float32(highs))
    is_level = ops.cast(ops.equal(selected_inputs, as_float32(constants)), "float32")
    indicators = ops.where(kinds == "level", is_level, ops.cast(is_missing, "float32"))
    unscaled = ops.where(np.isin(kinds, ["level", "missing"]), indicators, numbers)
    outputs = ops.multiply(ops.subtract(unscaled, as_float32(centers)), as_float32(scales))
    if has_soft_limit:
        outputs = ops.multiply(ops.tanh(ops.divide(outputs, SOFT_LIMIT)), SOFT_LIMIT)
    return Encoder(keras.Model(raw_inputs, outputs, name=name), features)


def _build_indicator(column: int, is_marked: Any, kind: str, value: float = 0.0) -> Feature:
    return Feature(column, is_marked.mean(), float(0 < is_marked.mean() < 1), kind, value)


def _build_number_features(
    column: int, values: Any, codes: Any, bin_count: int, is_plain: bool
) -> Iterator[Feature]:
    is_missing = np.isnan(values)
    is_imputed = is_missing | np.isin(values, codes)
    median = 0.0 if is_imputed.all() else float(np.float32(np.median(values[~is_imputed])))
    values = np.where(is_imputed, median, values)
    deviation = values.std() if np.ptp(values) else np.inf
    if is_plain:
        yield Feature(column, values.mean(), 1 / deviation, value=median)
        return
    lower, upper = np.quantile(values, [0.25, 0.75])
    # A few extreme values must not shrink the others, nor a narrow middle inflate the tails.
    spread = min(deviation, 2 * (upper - lower) / NORMAL_INTERQUARTILE_RANGE or np.inf)
    yield Feature(
        column, np.clip(values.mean(), lower - spread, upper + spread), 1 / spread, value=median
    )
    if is_missing.any():
        yield _build_indicator(column, is_missing, "missing")
    # Over the distinct values too, or a column that is mostly one value would get no bins.
    fractions = np.linspace(0, 1, max(bin_count, 1) + 1)
    edges = np.unique(np.quantile(values, fractions, method="nearest"))
    if len(edges) <= len(fractions) // 2:
        edges = np.unique(np.quantile(np.unique(values), fractions, method="nearest"))
    for low, high in pairwise(edges) if len(edges) > 2 else ():
        yield Feature(
            column, np.clip(values, low, high).mean(), 1 / (high - low), "bin", median, low, high
        )
