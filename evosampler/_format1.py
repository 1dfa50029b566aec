"""Loads format-1 sampler pickles, which contain the strategy object."""

import sys
from types import ModuleType, SimpleNamespace
from typing import Any

# Those pickles name these modules and classes, which no longer exist.
STRATEGY_CLASSES = {
    "evosampler._es": "EvolutionStrategy",
    "evosampler._ga": "GeneticAlgorithm",
    "evosampler._levelwise": "LevelwiseAlgorithm",
    "evosampler._evo.strategy": "ScreenedEvolution",
}


def register_modules() -> None:
    """Make each pickled strategy load as a plain namespace of its settings."""
    sys.modules["evosampler._evo"] = ModuleType("evosampler._evo")
    for module_name, class_name in STRATEGY_CLASSES.items():
        module = sys.modules[module_name] = ModuleType(module_name)
        setattr(module, class_name, SimpleNamespace)


def migrate_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a format-1 sampler's pickled state in the current format."""
    attributes = dict(state)
    arguments = vars(attributes.pop("_strategy")) | {
        "seed": attributes.pop("_seed"),
        "repair": attributes.pop("_repair"),
        "search_space": attributes.pop("_declared"),
    }
    if "tournament_size" in arguments:
        arguments["population_size"] = arguments.pop("n_parents")
    return {"arguments": arguments, "attributes": attributes}
