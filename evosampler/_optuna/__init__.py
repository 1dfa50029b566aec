"""The adapter between Optuna's studies and the strategies."""
