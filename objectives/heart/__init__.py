"""The heart-disease MLP of Kaddis et al., in Keras."""

from evohpo.objectives.heart.objective import HeartObjective

__all__ = ["HeartObjective"]
