"""Fast training of a Keras stack of Dense layers, on all folds at once.

`model.fit` spends most of its time tracing, and on overhead in each step and epoch. Here an
epoch is one graph with dynamic shapes, traced once for each network layout. The folds' weights are
stacked, so that each operation processes all folds, and TensorFlow's own kernels update them.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from evohpo.objectives.evaluation.survival import MAX_LOG_HAZARD_RATIO
from evohpo.objectives.tabular.encoder import Matrix

# An epoch gathers its rows in chunks of about this many values, which bounds its memory.
VALUES_PER_CHUNK, MIN_CHUNK_WIDTH = 2**21, 64
TENSOR_ALIGNMENT = 64


class _Layout(NamedTuple):
    """Everything that a traced graph depends on, except the optimizer."""

    activations: tuple[Callable[[Any], Any], ...]
    has_dropout: bool
    has_l2: bool
    is_on_cpu: bool


_thread_local = threading.local()


class TableTensors:
    """A table's encoded rows and targets, on the device."""

    def __init__(self, batches: Iterable[Matrix], targets: Matrix, basis: Any = None) -> None:
        """`basis` is the task's."""
        self.basis = np.zeros((0, 0), "float32") if basis is None else basis.astype("float32")
        self.features = _concatenate_batches(batches, len(targets))
        self.targets = tf.identity(tf.constant(targets, tf.float32))
        self.is_on_cpu = "CPU" in self.features.device


class FoldRows:
    """Each fold's row indices."""

    def __init__(self, indices: Sequence[Any]) -> None:
        self.indices = indices
        self.sizes = list(map(len, indices))
        self.ordered_matrix = self.build_index_matrix(indices)
        # False for the padding of the shorter folds.
        self.is_unpadded = np.arange(max(self.sizes)) < np.array(self.sizes)[:, None]

    def build_index_matrix(self, fold_indices: Sequence[Any]) -> Any:
        """A shorter fold is padded by repeating its indices."""
        return tf.constant(
            np.stack([np.resize(rows, max(self.sizes)) for rows in fold_indices]), tf.int32
        )


def _concatenate_batches(batches: Iterable[Matrix], row_count: int) -> Any:
    """Fill one buffer and share it with TensorFlow, since `tf.constant` would copy it."""
    batches = iter(batches)
    first_batch = next(batches)
    byte_count = row_count * first_batch[0].nbytes
    buffer = np.empty(byte_count + TENSOR_ALIGNMENT, np.uint8)
    offset = -buffer.ctypes.data % TENSOR_ALIGNMENT
    aligned = buffer[offset : offset + byte_count]
    matrix = aligned.view(np.float32).reshape(row_count, -1)
    start = 0
    for batch in chain([first_batch], batches):
        matrix[start : start + len(batch)] = batch
        start += len(batch)
    # `identity` moves the tensor to the default device, and shares it if that is the CPU.
    return tf.identity(tf.experimental.dlpack.from_dlpack(matrix.__dlpack__()))


class Trainer:
    """Trains a copy of `model` on each fold, under the loss that suits its last activation.

    The model is Dense layers, after an optional Dropout of its inputs, which are first multiplied
    by `input_scales`, which may have a row for each fold. The graph's variables are shared, so a
    thread uses one Trainer at a time.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.Optimizer,
        data: TableTensors,
        training: FoldRows,
        input_scales: Matrix,
        seed: int,
    ) -> None:
        self._data, self._training = data, training
        self._input_scales = input_scales.reshape(-1, 1, data.features.shape[1])
        self._rng = np.random.default_rng(seed)
        dense_layers = list(model.layers)
        dropout = 0.0
        if isinstance(dense_layers[0], keras.layers.Dropout):
            dropout = dense_layers.pop(0).rate
        l2_factors = [getattr(layer.kernel_regularizer, "l2", 0.0) for layer in dense_layers]
        activations = tuple(layer.activation for layer in dense_layers)
        layout = _Layout(activations, dropout > 0, any(l2_factors), data.is_on_cpu)
        graphs = vars(_thread_local).setdefault("graphs", {})
        if layout not in graphs:
            graphs[layout] = _Graph(layout)
        self._graph: _Graph = graphs[layout]
        self._run_epoch = self._graph.get_epoch_function(optimizer)
        weights, width = [], data.features.shape[1]
        for layer in dense_layers:
            weights.append(layer.kernel_initializer((width, layer.units)))
            weights.append(layer.bias_initializer((1, layer.units)))
            width = layer.units
        # Each fold permutes the initial weights independently, which improves the ensemble.
        weights = [
            np.stack([self._rng.permuted(w.numpy(), axis=None) for _ in training.sizes])
            for w in weights
        ]
        self._rates = [float(optimizer.learning_rate), dropout, *l2_factors]
        self._graph.reset(weights, self._rates, self._input_scales, seed)
        self._graph.basis.assign(data.basis)

    def train_epoch(self, batch_size: int, shuffle: bool = True) -> None:
        data, rows = self._data, self._training
        row_indices = rows.ordered_matrix
        if shuffle:
            row_indices = rows.build_index_matrix([self._rng.permutation(i) for i in rows.indices])
        for chunk in self._split_rows(row_indices, batch_size):
            with _select_executor(data.is_on_cpu):
                self._run_epoch(data.features, chunk, data.targets, tf.constant(batch_size))

    def scale_learning_rate(self, factor: float) -> None:
        self._rates[0] *= factor
        self._graph.rates.assign(self._rates)

    def average_and_predict(self, held_out: FoldRows, rate: float) -> Matrix:
        """Move the averaged weights by `rate`, and return their outputs for each fold's rows."""
        outputs: list[Matrix] = []
        for chunk in self._split_rows(held_out.ordered_matrix, 1):
            with _select_executor(self._data.is_on_cpu):
                chunk_rate = tf.constant(0.0 if outputs else rate)
                outputs.append(self._graph.predict(self._data.features, chunk, chunk_rate).numpy())
        unpadded: Matrix = np.concatenate(outputs, axis=1)[held_out.is_unpadded]
        return unpadded

    def get_weights(self) -> list[Matrix]:
        """The averaged weights, stacked over the folds, for inputs that are not scaled."""
        first_kernel, *others = (variable.numpy() for variable in self._graph.averages)
        return [first_kernel * self._input_scales.swapaxes(1, 2), *others]

    def _split_rows(self, row_indices: Any, batch_size: int) -> list[Any]:
        fold_count, row_count = row_indices.shape
        values_per_step = (
            batch_size * fold_count * max(self._data.features.shape[1], MIN_CHUNK_WIDTH)
        )
        chunk_size = batch_size * max(1, VALUES_PER_CHUNK // values_per_step)
        if row_count <= chunk_size:
            return [row_indices]
        return [
            row_indices[:, start : start + chunk_size] for start in range(0, row_count, chunk_size)
        ]


def _select_executor(is_on_cpu: bool) -> Any:
    """Dispatching small operations to a thread pool costs more than running them."""
    if not is_on_cpu:
        return nullcontext()
    return tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR")


class _Graph:
    def __init__(self, layout: _Layout) -> None:
        self._layout = layout

        def create_variables() -> list[Any]:
            count = 2 * len(layout.activations)
            return [tf.Variable(tf.zeros([0, 0, 0]), shape=[None] * 3) for _ in range(count)]

        self.weights, self.averages = create_variables(), create_variables()
        self._input_scales = tf.Variable(tf.zeros([0, 0, 0]), shape=[None] * 3)
        self.basis = tf.Variable(tf.zeros([0, 0]), shape=[None] * 2)
        self._first_slots = create_variables()
        self._second_slots = create_variables()
        # The learning rate, the dropout rate, and each layer's L2 factor.
        self.rates = tf.Variable(tf.zeros(2 + len(layout.activations)))
        self._seed, self._step = tf.Variable(0, dtype=tf.int64), tf.Variable(0, dtype=tf.int64)
        self._epoch_functions: dict[type, Any] = {}
        self.predict = self._trace_function(self._average_and_predict, tf.TensorSpec([]))

    def get_epoch_function(self, optimizer: keras.Optimizer) -> Any:
        optimizer_type = type(optimizer)
        if optimizer_type not in self._epoch_functions:
            specs = tf.TensorSpec([None, None]), tf.TensorSpec([], tf.int32)
            self._epoch_functions[optimizer_type] = self._trace_function(
                partial(self._train_epoch, optimizer), *specs
            )
        return self._epoch_functions[optimizer_type]

    def reset(
        self, weights: list[Matrix], rates: list[float], input_scales: Matrix, seed: int
    ) -> None:
        for index, value in enumerate(weights):
            self.weights[index].assign(value)
            self.averages[index].assign(value)
            self._first_slots[index].assign(np.zeros_like(value))
            self._second_slots[index].assign(np.zeros_like(value))
        self.rates.assign(rates)
        self._input_scales.assign(input_scales)
        self._seed.assign(seed)
        self._step.assign(0)

    def _train_epoch(
        self,
        optimizer: keras.Optimizer,
        features: Any,
        row_indices: Any,
        labels: Any,
        batch_size: Any,
    ) -> None:
        features, labels = (
            tf.gather(features, row_indices) * self._input_scales,
            tf.gather(labels, row_indices),
        )
        learning_rate, dropout, *l2_factors = tf.unstack(self.rates)
        if self._layout.has_dropout:
            seed = tf.stack([self._seed, self._step])
            features = tf.nn.experimental.stateless_dropout(features, dropout, seed)

        def train_step(start: Any, step: Any) -> tuple[Any, Any]:
            batch = slice(start, start + batch_size)
            gradients = self._compute_gradients(features[:, batch], labels[:, batch], l2_factors)
            with tf.control_dependencies(gradients):
                self._apply_gradients(
                    optimizer, gradients, learning_rate, tf.cast(step + 1, tf.float32)
                )
            return start + batch_size, step + 1

        size = tf.shape(row_indices)[1]
        _, step = tf.while_loop(
            lambda start, _: start < size, train_step, (0, self._step.read_value())
        )
        self._step.assign(step)

    def _compute_gradients(self, features: Any, labels: Any, l2_factors: list[Any]) -> list[Any]:
        """With dynamic shapes, automatic differentiation would resolve broadcasting every step."""
        weights = [variable.value() for variable in self.weights]
        inputs, preactivations = self._forward(features, weights)
        batch_size = tf.cast(tf.shape(labels)[1], tf.float32)
        delta = self._differentiate_loss(preactivations[-1], labels) / batch_size
        gradients: list[Any] = []
        for depth in reversed(range(len(preactivations))):
            kernel = weights[2 * depth]
            kernel_gradient = tf.matmul(inputs[depth], delta, adjoint_a=True)
            if self._layout.has_l2:
                kernel_gradient += 2 * l2_factors[depth] * kernel
            gradients[:0] = kernel_gradient, tf.reduce_sum(delta, axis=1, keepdims=True)
            if depth:
                input_gradient = tf.matmul(delta, kernel, adjoint_b=True)
                [delta] = tf.gradients(
                    inputs[depth], preactivations[depth - 1], grad_ys=input_gradient
                )
        return gradients

    def _differentiate_loss(self, logits: Any, labels: Any) -> Any:
        """As `Task.compute_training_loss` does."""
        activation = self._layout.activations[-1]
        if activation is not keras.activations.exponential:
            errors = activation(logits) - labels
            return 2 * errors if activation is keras.activations.linear else errors
        ratios = tf.exp(tf.minimum(tf.matmul(logits, self.basis), MAX_LOG_HAZARD_RATIO))
        survived, failed = tf.split(labels, 2, axis=2)
        hazards = failed * ratios
        errors = survived * ratios - tf.math.divide_no_nan(hazards, tf.math.expm1(hazards))
        return tf.matmul(errors, self.basis, adjoint_b=True)

    def _forward(self, features: Any, weights: list[Any]) -> tuple[list[Any], list[Any]]:
        """Each layer's input, and its output before the activation."""
        inputs: list[Any] = []
        preactivations: list[Any] = []
        for depth in range(len(self._layout.activations)):
            kernel, bias = weights[2 * depth], weights[2 * depth + 1]
            activation = self._layout.activations[depth - 1]
            inputs.append(activation(preactivations[-1]) if depth else features)
            preactivations.append(tf.matmul(inputs[-1], kernel) + bias)
        return inputs, preactivations

    def _average_and_predict(self, features: Any, row_indices: Any, rate: Any) -> Any:
        pairs = zip(self.averages, self.weights, strict=True)
        averages = [
            average.assign((1 - rate) * average + rate * weight).value()
            for average, weight in pairs
        ]
        inputs = tf.gather(features, row_indices) * self._input_scales
        return self._forward(inputs, averages)[1][-1]

    def _trace_function(self, function: Callable[..., Any], *extra_specs: Any) -> Any:
        """Trace `function` for the features, the row indices and `extra_specs`."""
        specs = tf.TensorSpec([None, None]), tf.TensorSpec([None, None], tf.int32)
        with _select_executor(self._layout.is_on_cpu):
            return tf.function(function, autograph=False).get_concrete_function(
                *specs, *extra_specs
            )

    def _apply_gradients(
        self, optimizer: keras.Optimizer, gradients: list[Any], learning_rate: Any, step: Any
    ) -> None:
        raw_ops, constant = tf.raw_ops, tf.constant
        slots = zip(self.weights, self._first_slots, self._second_slots, gradients, strict=True)
        if isinstance(optimizer, keras.optimizers.Adam):
            beta1, beta2 = constant(optimizer.beta_1), constant(optimizer.beta_2)
            adam = partial(
                raw_ops.ResourceApplyAdam,
                beta1_power=beta1**step,
                beta2_power=beta2**step,
                lr=learning_rate,
                beta1=beta1,
                beta2=beta2,
                epsilon=constant(optimizer.epsilon),
            )
            for weight, first_slot, second_slot, gradient in slots:
                adam(var=weight.handle, m=first_slot.handle, v=second_slot.handle, grad=gradient)
        elif isinstance(optimizer, keras.optimizers.RMSprop):
            rmsprop = partial(
                raw_ops.ResourceApplyRMSProp,
                lr=learning_rate,
                rho=constant(optimizer.rho),
                momentum=constant(optimizer.momentum),
                epsilon=constant(optimizer.epsilon),
            )
            for weight, first_slot, second_slot, gradient in slots:
                rmsprop(
                    var=weight.handle, ms=first_slot.handle, mom=second_slot.handle, grad=gradient
                )
        else:
            for weight, _, _, gradient in slots:
                raw_ops.ResourceApplyGradientDescent(
                    var=weight.handle, alpha=learning_rate, delta=gradient
                )
