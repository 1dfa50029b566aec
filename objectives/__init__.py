"""Optuna objectives with their data, models and evaluation. This imports no ML framework."""
