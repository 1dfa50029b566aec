"""A table of a cohort's characteristics by outcome, as a paper's first table has them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evohpo.objectives.readers.schema import Input
from evohpo.objectives.readers.table_dataset import TableDataset

MAX_COLUMN_COUNT, MAX_LEVEL_COUNT = 40, 8
# A rarer value could identify a patient.
MIN_LEVEL_SIZE = 5


def describe_cohort(table: TableDataset, leading_columns: list[str]) -> list[list[str]]:
    """Return rows of text under a header. A wide table shows its `leading_columns`."""
    masks = {"all": np.ones(len(table.labels), bool)}
    outcomes = table.labels.reshape(len(table.labels), -1)[:, -1]
    for index, name in enumerate(table.summary.classes[:MAX_LEVEL_COUNT]):
        if np.sum(outcomes == index) >= MIN_LEVEL_SIZE:
            masks[name] = outcomes == index
    inputs = [entry for entry in table.schema.inputs if entry.kind not in ("bound", "code_value")]
    if len(inputs) > MAX_COLUMN_COUNT:
        inputs = [entry for entry in inputs if entry.name in leading_columns]
    rows = [["", *masks], ["samples", *(f"{mask.sum():,}" for mask in masks.values())]]
    for entry in inputs[:MAX_COLUMN_COUNT]:
        rows += _describe_input(
            entry, table.features[entry.name].to_numpy(float), [*masks.values()]
        )
    return rows


def _describe_input(entry: Input, values: Any, masks: list[Any]) -> Iterator[list[str]]:
    def format_counts(is_marked: Any) -> list[str]:
        return [f"{is_marked[mask].sum():,} ({is_marked[mask].mean():.0%})" for mask in masks]

    is_missing = np.isnan(values)
    levels, counts = np.unique(values[~is_missing], return_counts=True)
    if entry.is_categorical or entry.levels or len(levels) <= 2:
        frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVEL_COUNT])
        shown = levels[frequent[counts[frequent] >= MIN_LEVEL_SIZE]]
        for level in shown:
            yield [f"{entry.name} = {entry.name_level(level)}", *format_counts(values == level)]
        if (is_other := ~is_missing & ~np.isin(values, shown)).any():
            yield [f"{entry.name}, other values", *format_counts(is_other)]
    else:
        yield [entry.name, *(_format_quartiles(values[mask & ~is_missing]) for mask in masks)]
    if is_missing.any():
        yield [f"{entry.name}, missing", *format_counts(is_missing)]


def _format_quartiles(values: Any) -> str:
    if len(values) < MIN_LEVEL_SIZE:
        return "-"
    return "{1:.4g} ({0:.4g} to {2:.4g})".format(*np.quantile(values, [0.25, 0.5, 0.75]))
