"""Training one configuration on a table's folds, and weighting several by their predictions."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from evohpo.objectives.base import EpochCallback, Params
from evohpo.objectives.evaluation.splits import Split
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.readers.table_dataset import TableDataset
from evohpo.objectives.tabular import network
from evohpo.objectives.tabular.encoder import build_encoder
from evohpo.objectives.tabular.network import Member
from evohpo.objectives.tabular.protocol import TrainingProtocol
from evohpo.objectives.tabular.training import FoldRows, TableTensors, Trainer

# A smaller relative decrease in loss does not reset the early stopping counter.
MIN_LOSS_DECREASE = 3e-4
# The newest epoch's weight in the running average of the weights, which is what is scored.
AVERAGING_RATE = 0.3
# Multiplies the learning rate after each epoch without a decrease in loss.
LEARNING_RATE_DECAY = 0.8
SELECTION_ROUNDS = 6


class TrainingResult(NamedTuple):
    loss: float
    member: network.Member
    # For the held-out rows of each fold in turn.
    outputs: Any


class CrossValidation:
    """The table is encoded once, and every trial trains on it."""

    def __init__(
        self, table: TableDataset, task: Task, split: Split, protocol: TrainingProtocol
    ) -> None:
        """`split` is any fold. Only labels are held out from the encoder under cross-validation."""
        self._protocol, self._labels = protocol, table.labels
        raw_features = table.features.to_numpy("float32")
        development = np.concatenate(split)
        fit_indices = np.sort(development) if protocol.is_cross_validated else split[0]
        self.task = task.fit_targets(table.labels[fit_indices])
        self.encoder = build_encoder(
            raw_features,
            fit_indices,
            development,
            table.schema.inputs,
            protocol.has_plain_encoding,
        )
        self.tensors = TableTensors(
            self.encoder.encode_in_batches(raw_features), self.task.encode_targets(table.labels)
        )

    def train(
        self,
        params: Params,
        folds: list[Split],
        epochs: int,
        seed: int,
        on_epoch_end: EpochCallback,
    ) -> TrainingResult:
        """With early stopping, all folds use the epoch with the best pooled loss.

        Selecting an epoch for each fold would favour noisy training.
        """
        training, held_out = (FoldRows(indices) for indices in zip(*folds, strict=True))
        labels = self._labels[np.concatenate(held_out.indices)]
        model = network.build_network(params, seed, self.task)
        input_scales = self.encoder.get_input_scales(params)
        trainer = Trainer(
            model, network.build_optimizer(params), self.tensors, training, input_scales, seed
        )
        stop_epochs = self._protocol.early_stopping_epochs
        best, best_epoch = TrainingResult(math.inf, network.Member("", []), None), 0
        for epoch in range(1, epochs + 1):
            trainer.train_epoch(params["batch_size"])
            rate = max(AVERAGING_RATE, 2 / (epoch + 1)) if stop_epochs else 1.0
            outputs = trainer.average_and_predict(held_out, rate)
            with np.errstate(all="ignore"):
                loss = self.task.compute_trial_loss(outputs, labels)
            is_selected = (
                loss < best.loss * (1 - MIN_LOSS_DECREASE) if stop_epochs else epoch == epochs
            )
            if not math.isfinite(loss):
                best = best._replace(loss=math.nan)
            elif is_selected:
                member = network.Member(params["activation"], trainer.get_weights())
                best, best_epoch = TrainingResult(loss, member, outputs), epoch
            elif stop_epochs:
                trainer.scale_learning_rate(LEARNING_RATE_DECAY)
            on_epoch_end(epoch, loss)
            if math.isnan(best.loss) or (stop_epochs and epoch - best_epoch >= stop_epochs):
                break
        return best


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
