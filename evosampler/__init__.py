"""Evolutionary samplers for Optuna."""

from typing import TYPE_CHECKING, Any

from evosampler import _format1
from evosampler._optuna.lineage import Lineage, get_resumed_trial, lineage, trial_lineage
from evosampler._optuna.trials import INTERRUPTED, is_interrupted
from evosampler._pruner import EvoPruner
from evosampler._recommendation import Recommendation, recommend_trial
from evosampler._samplers import (
    EvoSampler,
    GASampler,
    LevelwiseGASampler,
    NPlusMSampler,
    OnePlusOneSampler,
)

if TYPE_CHECKING:
    from evosampler._importance_evaluator import SurrogateImportanceEvaluator

_format1.register_modules()

__all__ = [
    "INTERRUPTED",
    "EvoPruner",
    "EvoSampler",
    "GASampler",
    "LevelwiseGASampler",
    "Lineage",
    "NPlusMSampler",
    "OnePlusOneSampler",
    "Recommendation",
    "SurrogateImportanceEvaluator",
    "get_resumed_trial",
    "is_interrupted",
    "lineage",
    "recommend_trial",
    "trial_lineage",
]


def __getattr__(name: str) -> Any:
    if name != "SurrogateImportanceEvaluator":
        raise AttributeError(f"module 'evosampler' has no attribute {name!r}")
    from evosampler._importance_evaluator import SurrogateImportanceEvaluator

    return SurrogateImportanceEvaluator
