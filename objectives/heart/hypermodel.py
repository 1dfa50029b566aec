"""The heart network for KerasTuner."""

from typing import Any

import keras
import keras_tuner
import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from evohpo.objectives.errors import InputError
from evohpo.objectives.heart.objective import HeartObjective
from evohpo.objectives.tabular import network
from evohpo.objectives.tabular.protocol import DEFAULT_PROTOCOL

__all__ = ["HeartHyperModel"]


class HeartHyperModel(keras_tuner.HyperModel):  # type: ignore[misc]
    """The heart objective's network, space and data. It takes the table's raw columns.

    KerasTuner trains with `model.fit`, on one validation fold, so this is many times slower than
    HeartObjective. The test split is not used.

    Args:
        **options: The arguments of HeartObjective.

    Example:
        >>> model = HeartHyperModel().build(keras_tuner.HyperParameters())
        >>> model.input_shape
        (None, 13)
    """

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.objective = HeartObjective(**options)
        if self.objective.task.keras_loss is None:
            raise InputError("Keras has no loss for a censored time. Use HeartObjective.")

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        params = {}
        for name, distribution in self.objective.space.items():
            if isinstance(distribution, CategoricalDistribution):
                # KerasTuner requires choices of one type, and [0, 0.5] has two.
                params[name] = hp.Choice(name, np.array(distribution.choices).tolist())
            elif isinstance(distribution, IntDistribution | FloatDistribution):
                declare_parameter = (
                    hp.Int if isinstance(distribution, IntDistribution) else hp.Float
                )
                scale = {"sampling": "log"} if distribution.log else {"step": distribution.step}
                params[name] = declare_parameter(name, distribution.low, distribution.high, **scale)
        validation = self.objective.cross_validation
        encoder, task = validation.encoder, validation.task
        inputs = keras.Input(encoder.model.input_shape[1:])
        features = keras.ops.multiply(encoder.model(inputs), validation.get_input_scales(params)[0])
        outputs = network.build_network(params, self.objective.split_seed, task)(features)
        model = keras.Model(inputs, keras.layers.Rescaling(*task.get_unit_scale())(outputs))
        model.compile(network.build_optimizer(params), task.keras_loss, metrics=[task.keras_metric])
        return model

    def fit(
        self, hp: keras_tuner.HyperParameters, model: keras.Model, *data: Any, **fit_options: Any
    ) -> Any:
        """If `data` and `x` are omitted, train on the objective's first fold."""
        if not data and "x" not in fit_options:
            table = self.objective.dataset
            features = table.features.to_numpy("float32")
            training_indices, validation_indices = self.objective.folds[0]
            data = features[training_indices], table.labels[training_indices]
            fit_options["validation_data"] = (
                features[validation_indices],
                table.labels[validation_indices],
            )
            early_stopping = keras.callbacks.EarlyStopping(
                patience=DEFAULT_PROTOCOL.early_stopping_epochs
            )
            fit_options["callbacks"] = [*fit_options.get("callbacks", []), early_stopping]
        defaults = {"batch_size": hp.get("batch_size"), "epochs": self.objective.epochs}
        return model.fit(*data, **defaults | fit_options)
