"""Classes defined inside a hub package do not unpickle elsewhere, so these are only re-exported."""

from evosampler import EvoSampler, GASampler, LevelwiseGASampler, NPlusMSampler, OnePlusOneSampler

__all__ = ["EvoSampler", "GASampler", "LevelwiseGASampler", "NPlusMSampler", "OnePlusOneSampler"]
