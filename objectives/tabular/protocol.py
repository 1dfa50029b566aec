"""How a trial trains and scores its network."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from evohpo.objectives.base import Space
from evohpo.objectives.tabular.spaces import build_default_space


@dataclass(frozen=True)
class TrainingProtocol:
    # Takes the table's row count.
    build_space: Callable[[int], Space]
    epochs: int
    # Training stops this many epochs after the best epoch. None disables early stopping.
    early_stopping_epochs: int | None
    # If False, one validation split scores the trial, and the model is that trial's network.
    is_cross_validated: bool
    sampler_settings: dict[str, dict[str, Any]] = field(default_factory=dict)


DEFAULT_PROTOCOL = TrainingProtocol(
    build_space=build_default_space,
    epochs=100,
    early_stopping_epochs=10,
    is_cross_validated=True,
)
