"""Optuna objectives with their data, models and evaluation. This imports no ML framework."""

from evohpo.objectives.families import configure_environment

__all__ = ["configure_environment"]
