"""Placing TensorFlow's work on a device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any

import tensorflow as tf

from evohpo.objectives.errors import InputError


@cache
def get_device_name(requested_device: str) -> str:
    gpus = tf.config.list_physical_devices("GPU")
    # Once TensorFlow has started, these settings are fixed, and only the placement can change.
    with suppress(RuntimeError):
        if requested_device == "cpu":
            tf.config.set_visible_devices([], "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)  # Other workers share it.
    has_gpu = requested_device != "cpu" and tf.config.list_logical_devices("GPU")
    if requested_device == "cuda" and not has_gpu:
        raise InputError(
            "TensorFlow sees no GPU. Install the heart-gpu extra, or use «device='cpu'»."
        )
    return "GPU:0" if has_gpu else "CPU"


def use_device(requested_device: str) -> AbstractContextManager[Any]:
    name = get_device_name(requested_device)
    scope: AbstractContextManager[Any] = tf.device("/CPU:0" if name == "CPU" else f"/{name}")
    return scope


@contextmanager
def use_full_precision() -> Iterator[None]:
    """A GPU would otherwise multiply in TF32, and disagree with the CPU in the third digit."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
