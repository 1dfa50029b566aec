"""The Keras models: a trial's network, and the ensemble that is saved."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from evohpo.objectives.base import Params
from evohpo.objectives.evaluation.survival import MAX_LOG_HAZARD_RATIO
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.tabular.encoder import Encoder, Matrix

OPTIMIZERS = {
    "sgd": keras.optimizers.SGD,
    "rmsprop": keras.optimizers.RMSprop,
    "adam": keras.optimizers.Adam,
}


class Member(NamedTuple):
    """One configuration's networks, stacked over the folds, or one linear model."""

    activation: str
    weights: list[Matrix]
    # Its share of the ensemble.
    share: float = 1.0


def build_network(params: Params, seed: int, task: Task) -> keras.Sequential:
    """Three hidden Dense layers and an output layer, as in the paper's figure 1.

    It has fixed names and no weights yet: TensorFlow never frees the kernel that it creates for
    each new name and shape of a variable.
    """
    regularizer = keras.regularizers.L2(params["l2"]) if "l2" in params else None
    hidden_specs = [(params[f"units_{depth}"], params["activation"]) for depth in (1, 2, 3)]
    network_layers = []
    if "dropout" in params:
        network_layers.append(layers.Dropout(params["dropout"], seed=seed, name="dropout"))
    for depth, (units, activation) in enumerate(
        [*hidden_specs, (task.unit_count, task.activation)], start=1
    ):
        dense = layers.Dense(
            units,
            activation,
            kernel_initializer=keras.initializers.GlorotUniform(seed + depth),
            kernel_regularizer=regularizer,
            name=f"dense_{depth}",
        )
        network_layers.append(dense)
    return keras.Sequential(network_layers)


def build_optimizer(params: Params) -> keras.Optimizer:
    return OPTIMIZERS[params["optimizer"]](params["learning_rate"], name=params["optimizer"])


def build_ensemble(
    parts: Sequence[tuple[Encoder, Sequence[Member]]], task: Task, scale: float, biases: Any
) -> keras.Model:
    """From raw columns to the outputs of scale * the members' weighted mean + biases."""
    inputs, outputs = keras.Input(parts[0][0].model.input_shape[1:], name="columns"), []
    for encoder, members in parts:
        features = encoder.model(inputs)
        outputs += [ops.multiply(_apply_member(m, features), m.share * scale) for m in members]
    total = ops.add(sum(outputs[1:], outputs[0]), np.atleast_1d(biases).astype("float32"))
    if task.basis is None:
        return keras.Model(inputs, layers.Activation(task.activation, name="prediction")(total))
    log_ratios = ops.minimum(_multiply(total, task.basis), MAX_LOG_HAZARD_RATIO)
    survival = _multiply(ops.exp(log_ratios), -task.accumulation, "exponential")
    return keras.Model(inputs, layers.Rescaling(-1.0, 1.0, name="prediction")(survival))


def _multiply(values: Any, matrix: Any, activation: str | None = None) -> Any:
    layer = layers.Dense(matrix.shape[1], activation, use_bias=False, kernel_initializer="zeros")
    values = layer(values)
    layer.set_weights([matrix])
    return values


def _apply_member(member: Member, values: Any) -> Any:
    pairs = list(zip(member.weights[::2], member.weights[1::2], strict=True))
    for depth, (kernel, bias) in enumerate(pairs):
        fold_count, _, unit_count = kernel.shape
        layer = layers.EinsumDense(
            "bki,kio->bko" if depth else "bi,kio->bko",
            (fold_count, unit_count),
            member.activation if depth < len(pairs) - 1 else None,
            bias_axes="ko",
            kernel_initializer="zeros",
        )
        values = layer(values)
        layer.set_weights([kernel, bias[:, 0]])
    return ops.mean(values, axis=1)
