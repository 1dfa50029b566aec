"""DEAP's operators, bound to a private random generator.

DEAP uses the global `random` module. Swapping its state would race with users' threads, so each
operator is rebuilt from its code object, with globals in which `random` is a private instance.
"""

import random
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np


class DeapIndividual(NamedTuple):
    """A ranked individual, with the `fitness` attribute that DEAP's selection reads."""

    rank: int
    fitness: int


def create_deap_individuals(count: int) -> list[DeapIndividual]:
    return [DeapIndividual(rank, -rank) for rank in range(count)]


def load_deap_operators(rng: np.random.Generator, *names: str) -> list[Any]:
    """Return the named operators of `deap.tools`. `names` must include any that they call."""
    from deap import tools  # A slow import, which only the GAs need.

    originals = [getattr(tools, name) for name in names]
    scope: dict[str, Any] = {}
    for original in originals:
        scope |= original.__globals__
    scope["random"] = random.Random(int(rng.integers(2**63)))
    for name, original in zip(names, originals, strict=True):
        scope[name] = FunctionType(original.__code__, scope, name, original.__defaults__)
    return [scope[name] for name in names]
