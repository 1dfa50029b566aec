"""Training one configuration on a table's folds, with the features that each may use."""

import math
from typing import Any, NamedTuple

import numpy as np

from evohpo.objectives.base import EpochCallback, Params
from evohpo.objectives.evaluation.splits import Split
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.readers.table_dataset import TableDataset
from evohpo.objectives.tabular import network
from evohpo.objectives.tabular.encoder import Matrix, build_encoder, list_features
from evohpo.objectives.tabular.protocol import MAX_FEATURE_COUNT, TrainingProtocol
from evohpo.objectives.tabular.screening import rank_features
from evohpo.objectives.tabular.training import FoldRows, TableTensors, Trainer

# A smaller relative decrease in loss does not reset the early stopping counter.
MIN_LOSS_DECREASE = 3e-4
# The newest epoch's weight in the running average of the weights, which is what is scored.
AVERAGING_RATE = 0.3
# The learning rate's factor over all the epochs without a decrease in loss that stop a training.
LEARNING_RATE_DECAY = 0.8**10


class TrainingResult(NamedTuple):
    loss: float
    member: network.Member
    # For the held-out rows of each fold in turn.
    outputs: Any


class CrossValidation:
    """The table is encoded once, and every trial trains on it."""

    def __init__(
        self, table: TableDataset, task: Task, folds: list[Split], protocol: TrainingProtocol
    ) -> None:
        """Only labels are held out from the encoder under cross-validation."""
        self._protocol, self._labels = protocol, table.labels
        raw_features, inputs = table.features.to_numpy("float32"), table.schema.inputs
        development = np.concatenate(folds[0])
        fit_indices = np.sort(development) if protocol.is_cross_validated else folds[0][0]
        self.task = task.fit_targets(table.labels[fit_indices])
        targets, is_plain = self.task.encode_targets(table.labels), protocol.has_plain_encoding
        features = list_features(raw_features, fit_indices, development, inputs, is_plain)
        self.encoder = build_encoder(features, inputs, not is_plain)
        # Each feature's rank in each fold's training rows, and last in all development rows.
        self.ranks = np.zeros((len(folds) + 1, len(features)), np.intp)
        if protocol.is_screened(*raw_features.shape):
            row_sets = [*(training for training, _ in folds), fit_indices]
            batches = self.encoder.encode_in_batches(raw_features)
            ranks = rank_features(batches, targets, self.task, row_sets)
            kept = np.flatnonzero(ranks.min(axis=0) < MAX_FEATURE_COUNT)
            self.ranks = ranks[:, kept]
            self.encoder = build_encoder([features[i] for i in kept], inputs, not is_plain)
        self.tensors = TableTensors(
            self.encoder.encode_in_batches(raw_features), targets, self.task.basis
        )

    def get_input_scales(self, params: Params) -> Matrix:
        """A row for each fold."""
        is_bin = [feature.kind == "bin" for feature in self.encoder.features]
        is_used = self.ranks[:-1] < min(params.get("feature_count", math.inf), MAX_FEATURE_COUNT)
        return np.asarray(np.where(is_bin, params.get("bin_weight", 0), 1) * is_used, "float32")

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
        input_scales = self.get_input_scales(params)[: len(folds)]
        trainer = Trainer(
            model, network.build_optimizer(params), self.tensors, training, input_scales, seed
        )
        stop_epochs = self._protocol.count_stopping_epochs(max(training.sizes))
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
                trainer.scale_learning_rate(LEARNING_RATE_DECAY ** (1 / stop_epochs))
            on_epoch_end(epoch, loss)
            if math.isnan(best.loss) or (stop_epochs and epoch - best_epoch >= stop_epochs):
                break
        return best
