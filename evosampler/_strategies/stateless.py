"""The strategy of a history that is only read."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from evosampler._core.ranking import Individual
from evosampler._core.strategy import Child, SamplingContext


class EmptyState(NamedTuple):
    generation: int = 0


class StatelessStrategy:
    def create_initial_state(self) -> EmptyState:
        return EmptyState()

    def restart(self, state: EmptyState) -> EmptyState:
        return state

    def tell(self, state: EmptyState, individual: Individual) -> EmptyState:
        return state

    def ask(
        self, state: EmptyState, context: SamplingContext, rng: np.random.Generator
    ) -> Iterator[Child]:
        return iter(())
