"""Datasets with their targets and splits, and the metrics of predictions on them."""
