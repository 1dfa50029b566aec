"""A linear model's terms as ratios or coefficients, measured by changing one input at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from evohpo.objectives.evaluation.cohort import MIN_LEVEL_SIZE
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.readers.schema import Input
from evohpo.objectives.readers.table_dataset import TableDataset
from evohpo.objectives.tabular.encoder import Encoder

MIN_EFFECT = 1e-5


class Contrast(NamedTuple):
    term: str
    reference: float
    value: float
    per: float = 1.0


def list_effects(
    table: TableDataset, rows: Any, task: Task, encoder: Encoder, kernel: Any
) -> list[dict[str, Any]]:
    """The strongest comes first. Of several classes, each is against the first."""
    effects, inputs = [], table.schema.inputs
    for column in sorted(
        {f.column for f, w in zip(encoder.features, kernel, strict=True) if w.any()}
    ):
        values = table.features[inputs[column].name].to_numpy(float)[rows]
        contrasts = list(_list_contrasts(inputs[column], values))
        probes = np.zeros((2 * len(contrasts), len(inputs)), "float32")
        probes[:, column] = [value for c in contrasts for value in (c.value, c.reference)]
        logits = ops.convert_to_numpy(encoder.model(probes)) @ kernel
        changes = logits[::2] - logits[1::2]
        changes = changes[:, 1:] - changes[:, :1] if kernel.shape[1] > 1 else changes
        effects += [(c, change) for c, change in zip(contrasts, changes, strict=True)]
    threshold = MIN_EFFECT * np.abs(kernel).max()
    effects = [effect for effect in effects if np.abs(effect[1]).max() > threshold]
    convert = np.exp if "ratio" in task.effect_name else np.asarray
    return [
        {"term": contrast.term, "per": contrast.per, "effects": convert(change).tolist()}
        for contrast, change in sorted(effects, key=lambda effect: -np.abs(effect[1]).max())
    ]


def _list_contrasts(entry: Input, values: Any) -> Iterator[Contrast]:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if entry.is_categorical or entry.levels or len(levels) <= 2:
        reference = levels[counts.argmax()]
        others = levels[(counts >= MIN_LEVEL_SIZE) & (levels != reference)]
    else:
        measured = values[~np.isnan(values) & ~np.isin(values, entry.suspected_codes)]
        lower, reference, upper = np.quantile(measured, [0.25, 0.5, 0.75])
        per = float(10 ** np.round(np.log10((upper - lower) or measured.std() or 1)))
        others = np.array(entry.suspected_codes)
        yield Contrast(entry.name, reference, reference + per, per)
    suffix = f", against {entry.name_level(reference)}"
    for level in others:
        yield Contrast(f"{entry.name} = {entry.name_level(level)}{suffix}", reference, level)
    if np.isnan(values).any():
        yield Contrast(f"{entry.name} missing{suffix}", reference, np.nan)
