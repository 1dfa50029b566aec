"""The saved model: networks and a linear model, weighted on their out-of-fold predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from evohpo.objectives.evaluation.splits import Split
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.readers.schema import Schema
from evohpo.objectives.readers.table_dataset import TableDataset
from evohpo.objectives.tabular import linear
from evohpo.objectives.tabular.cross_validation import CrossValidation, TrainingResult
from evohpo.objectives.tabular.effects import list_effects
from evohpo.objectives.tabular.encoder import Encoder, build_encoder
from evohpo.objectives.tabular.network import Member, build_ensemble
from evohpo.objectives.tabular.protocol import MAX_FEATURE_COUNT

SELECTION_ROUNDS = 6
# On more values, the linear model is slow to fit, and the networks have the rows to match it.
MAX_LINEAR_VALUES = 1_000_000
# The search and early stopping chose the networks on the folds that also weight them. That lowers
# their summed loss by about this many rows' worth.
SELECTION_BIAS_ROWS = 8


class FinalModel(NamedTuple):
    network: keras.Model
    schema: Schema
    # For the held-out rows of each fold in turn.
    outputs: Any


def build_final_model(
    table: TableDataset,
    validation: CrossValidation,
    folds: list[Split],
    results: Sequence[TrainingResult],
    is_cross_validated: bool,
) -> FinalModel:
    """Without cross-validation, as in the paper, the model is the first result's network."""
    task, labels = validation.task, table.labels[np.concatenate([rows for _, rows in folds])]
    members, logits = select_members(results, labels, task)
    parts, share = [(validation.encoder, members)], 0.0
    is_affordable = len(labels) * len(validation.encoder.features) <= MAX_LINEAR_VALUES
    if is_cross_validated and is_affordable:
        encoder, fit = _fit_linear_member(table, validation, folds)
        share = choose_linear_share(task, labels, logits, fit.logits)
        logits = share * fit.logits + (1 - share) * logits
        members = [m._replace(share=m.share * (1 - share)) for m in members if share < 1]
        kernel, biases = fit.weights
        padded = np.pad(kernel, [(0, 0), (0, len(biases) - kernel.shape[1])])
        linear_members = [Member("", [padded[None], biases[None, None]], share)] if share else []
        parts = [(validation.encoder, members), (encoder, linear_members)]
    scale, biases = task.calibrate(logits, labels) if is_cross_validated else task.get_unit_scale()
    schema = replace(table.schema, network_count=len(members) * len(folds), linear_share=share)
    if share == 1:
        effects = list_effects(table, np.union1d(*folds[0]), task, encoder, kernel * scale)
        schema = replace(schema, effects=effects)
    if validation.ranks.any():
        schema = replace(schema, used_inputs=_list_used_inputs(parts))
    network = build_ensemble([part for part in parts if part[1]], task, scale, biases)
    return FinalModel(network, schema, task.activate(logits * scale + biases))


def select_members(
    results: Sequence[TrainingResult], labels: Any, task: Task
) -> tuple[list[Member], Any]:
    """Greedy selection with replacement (Caruana et al. 2004), starting from the first result.

    Return the members, and their mean out-of-fold outputs.
    """
    counts, total = Counter([0]), results[0].outputs
    for size in range(2, SELECTION_ROUNDS + 1):
        losses = [
            task.compute_trial_loss((total + result.outputs) / size, labels) for result in results
        ]
        index = losses.index(min(losses))
        counts[index] += 1
        total = total + results[index].outputs
    members = [
        results[i].member._replace(share=count / SELECTION_ROUNDS) for i, count in counts.items()
    ]
    return members, total / SELECTION_ROUNDS


def choose_linear_share(task: Task, labels: Any, network_logits: Any, linear_logits: Any) -> float:
    shares = np.linspace(0, 1, 5)
    losses = [
        task.compute_trial_loss(s * linear_logits + (1 - s) * network_logits, labels)
        for s in shares
    ]
    corrections = 1 + SELECTION_BIAS_ROWS * (1 - shares) / len(labels)
    return float(shares[np.argmin(corrections * losses)])


def _fit_linear_member(
    table: TableDataset, validation: CrossValidation, folds: list[Split]
) -> tuple[Encoder, linear.LinearFit]:
    features = validation.encoder.features
    kept = [index for index, feature in enumerate(features) if feature.kind != "bin"]
    limited = [linear.limit_feature(features[index]) for index in kept]
    encoder = build_encoder(limited, table.schema.inputs, False, "linear_encoder")
    values = np.concatenate(list(encoder.encode_in_batches(table.features.to_numpy("float32"))))
    masks = validation.ranks[:, kept] < MAX_FEATURE_COUNT
    fit = linear.fit_linear_model(validation.task, values.astype(float), table.labels, folds, masks)
    return encoder, fit


def _list_used_inputs(parts: list[tuple[Encoder, list[Member]]]) -> list[int]:
    columns = {
        encoder.features[index].column
        for encoder, members in parts
        for member in members
        for index in np.flatnonzero(member.weights[0].any(axis=(0, 2))).tolist()
    }
    return sorted(columns)
