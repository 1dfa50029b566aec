"""The objective that tunes a Keras network on a table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from evohpo.objectives.base import (
    EpochCallback,
    Integers,
    Objective,
    Params,
    Predictions,
    Samples,
    Space,
)
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation import splits
from evohpo.objectives.evaluation.leakage import check_label_leakage
from evohpo.objectives.evaluation.permutation_importance import compute_permutation_importances
from evohpo.objectives.evaluation.schema import Schema
from evohpo.objectives.evaluation.table_dataset import load_table
from evohpo.objectives.evaluation.thresholds import ThresholdRule
from evohpo.objectives.readers.given_splits import TEST, TRAIN
from evohpo.objectives.readers.sheets import TableSource
from evohpo.objectives.tabular import prediction
from evohpo.objectives.tabular.protocol import DEFAULT_PROTOCOL, TrainingProtocol
from evohpo.objectives.tabular.spaces import CATEGORICAL_SPACE, get_max_layer_width

if TYPE_CHECKING:
    from evohpo.objectives.tabular.cross_validation import CrossValidation

FIRST_PRUNING_EPOCH = 5
# From this many rows on, a study has fewer trials by default.
LARGE_ROW_COUNT, LARGE_TABLE_TRIALS = 1200, 30
# A trial trains on the fewest folds whose held-out rows total at least this many.
MIN_HELD_OUT_ROWS = 3000
# Up to this width, intra-op parallelism slows training down.
MAX_SINGLE_THREAD_WIDTH = 256
MAX_STORED_IMPORTANCES = 30


class TabularObjective(Objective):
    """The validation log-loss, or RMSE, of a three-layer Keras network on a table.

    HeartObjective documents the arguments.
    """

    protocols: ClassVar[Mapping[str, TrainingProtocol]] = {"default": DEFAULT_PROTOCOL}
    # The table to use without `data`, and its name.
    bundled_table: ClassVar[tuple[Path, str] | None] = None
    packages = ("tensorflow", "keras", "scikit-learn")
    direction = "minimize"
    default_trials = 100
    predict = staticmethod(prediction.predict)
    export_onnx = staticmethod(prediction.export_onnx)

    def __init__(
        self,
        *,
        data: TableSource | None = None,
        target: str | None = None,
        positive: str | None = None,
        group: str | None = None,
        drop: Sequence[str] = (),
        keep: Sequence[str] = (),
        missing_value: Sequence[str] = (),
        task: str | None = None,
        decision_threshold: str | float | None = None,
        protocol: str = "default",
        split_seed: int = 0,
        epochs: int | None = None,
        device: str = "auto",
    ) -> None:
        super().__init__(protocol, split_seed, epochs)
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"device must be auto, cpu or cuda, not {device!r}.")
        self._device = device
        if protocol not in self.protocols:
            raise InputError(
                f"protocol is {protocol!r}, but must be {' or '.join(self.protocols)}."
            )
        self.protocol = self.protocols[protocol]
        source, source_name = (data, None) if data is not None else self._get_bundled_table()
        self.table = load_table(source, target, positive, group, drop, keep, missing_value, task)
        self.data = replace(self.table.summary, source=source_name or self.table.summary.source)
        self._threshold_rule = ThresholdRule.parse(
            decision_threshold, len(self.data.classes), self.paper
        )
        self.final_settings = (
            {"decision_threshold": decision_threshold} if decision_threshold else {}
        )
        if self.data.rows >= LARGE_ROW_COUNT and not self.paper:
            self.default_trials = LARGE_TABLE_TRIALS
        self.epochs = epochs or self.protocol.epochs
        self.space = self.protocol.build_space(self.data.rows)
        self.sampler_settings = self.protocol.sampler_settings
        self.settings["epochs"] = self.epochs
        self.development_indices, self.test_indices = self._split_test()
        check_label_leakage(self.table, self.development_indices)
        split_arguments = self.development_indices, self.table.strata, self.table.groups, split_seed
        if self.protocol.is_cross_validated:
            self.folds = splits.split_folds(*split_arguments)
            self.default_pruner = "evo"
            self.pruning_epochs = range(FIRST_PRUNING_EPOCH, self.epochs)
        else:
            self.folds = [splits.split_holdout(*split_arguments)]
        _, held_out_indices = self.folds[0]
        self.trial_folds = self.folds[: math.ceil(MIN_HELD_OUT_ROWS / len(held_out_indices))]
        self.networks_per_trial = fold_count = len(self.trial_folds)
        self.runner_up_count = fold_count - 1
        loss_name = "log-loss" if self.data.classes else "RMSE"
        self.metric = f"{'validation' if fold_count == 1 else 'cross-validated'} {loss_name}"
        if fold_count < len(self.folds):
            self.data.notes.append(
                f"With so many rows, a trial trains on {fold_count} of the {len(self.folds)} "
                "folds, and the final model on all."
            )

    def _get_bundled_table(self) -> tuple[Path, str]:
        if self.bundled_table is None:
            raise InputError("The table objective needs --data.")
        return self.bundled_table

    def _split_test(self) -> splits.Split:
        """Cross-validation needs no validation split, so a given one serves as the test split."""
        table, notes = self.table, self.data.notes
        given_splits = table.given_splits.to_numpy(str)
        if not (given_splits == TEST).any():
            indices = np.arange(self.data.rows)
            given_split = splits.get_given_validation(
                indices, given_splits, table.strata, table.groups, notes, allows_rare_classes=True
            )
            if given_split:
                notes.append(
                    f"The given validation split, of {len(given_split[1])} rows, is the test split."
                )
                return given_split
            given_splits = np.full(len(indices), TRAIN)
        else:
            notes.append(f"The given test split, of {np.sum(given_splits == TEST)} rows, is kept.")
        return splits.split_test(given_splits, table.strata, table.groups, self.split_seed)

    def configure_process(self) -> None:
        import tensorflow as tf

        max_width = max(get_max_layer_width(self.space), self.table.features.shape[1])
        if max_width <= MAX_SINGLE_THREAD_WIDTH:
            tf.config.threading.set_intra_op_parallelism_threads(1)

    @property
    def device(self) -> str:
        from evohpo.objectives.tabular.devices import get_device_name

        return get_device_name(self._device)

    @property
    def allowed_space(self) -> Space:
        return self.space | CATEGORICAL_SPACE

    @property
    def class_labels(self) -> list[str]:
        return self.table.schema.target.class_labels

    @cached_property
    def samples(self) -> Samples:
        table = self.table
        samples = prediction.build_samples(
            table.schema, table.features, table.labels, table.groups, table.patients
        )
        return replace(
            samples,
            id_columns={name: cells.to_pylist() for name, cells in table.id_columns.items()},
        )

    @property
    def split_indices(self) -> dict[str, Integers]:
        if not self.protocol.is_cross_validated:
            training, validation = self.folds[0]
            return {"train": training, "validation": validation, "test": self.test_indices}
        folds = {f"fold {n}": rows for n, (_, rows) in enumerate(self.folds, start=1)}
        return folds | {"test": self.test_indices}

    def validate(self, params: Params, on_epoch_end: EpochCallback, seed: int) -> float:
        with self._use_device():
            return self.cross_validation.train(
                params, self.trial_folds, self.epochs, seed, on_epoch_end
            ).loss

    def fit_final(self, params: Params, folder: Path, runners_up: Sequence[Params] = ()) -> Path:
        from evohpo.objectives.tabular import ensemble, network

        path, validation = folder / "model.keras", self.cross_validation
        task, labels = (
            validation.task,
            self.table.labels[np.concatenate([rows for _, rows in self.folds])],
        )
        with self._use_device():
            # Other initial weights make the members differ more.
            results = [
                validation.train(
                    p, self.folds, self.epochs, self.split_seed + 10 * n, lambda epoch, loss: None
                )
                for n, p in enumerate([params, *runners_up])
            ]
            if not (results := [result for result in results if math.isfinite(result.loss)]):
                raise InputError("The final training diverged. Lower learning_rate in --space.")
            members, outputs = ensemble.select_members(results, labels, task)
            is_calibrated = self.protocol.is_cross_validated or not self.data.classes
            scale, biases = task.calibrate(outputs, labels) if is_calibrated else (1.0, np.zeros(1))
            network.build_ensemble(validation.encoder, members, task, scale, biases).save(path)
        probabilities = task.compute_probabilities(outputs * scale + biases)
        replace(
            self.table.schema,
            threshold=self._threshold_rule.choose_threshold(labels, probabilities),
            ranges=self.table.summarize_ranges(self.development_indices),
            sample_keys=self.get_sample_keys(),
            network_count=len(members) * len(self.folds),
        ).save(path)
        return path

    def test(self, model: Path) -> Predictions:
        from evohpo.objectives.evaluation.table_baselines import predict_with_baselines

        table, rows, schema = self.table, self.test_indices, Schema.load(model)
        features = table.features.iloc[rows]
        predict = prediction.load_predictor(model, len(self.data.classes), self._device)
        importances = compute_permutation_importances(
            predict, features, table.labels[rows], table.groups[rows]
        )
        count = schema.network_count
        description = (
            f"an ensemble of {count} three-layer networks" if count > 1 else "a three-layer network"
        )
        return Predictions(
            rows=rows,
            model=predict(features.to_numpy("float32")),
            baselines=predict_with_baselines(
                table, self.development_indices, rows, self.split_seed
            ),
            threshold=schema.threshold,
            baseline_threshold=self._threshold_rule.get_baseline_threshold(
                table.labels[self.development_indices]
            ),
            details={
                "model": description,
                "column_importances": importances[:MAX_STORED_IMPORTANCES],
            },
        )

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("cross_validation", "samples")
        }

    @cached_property
    def cross_validation(self) -> "CrossValidation":
        from evohpo.objectives.tabular.cross_validation import CrossValidation

        with self._use_device():
            return CrossValidation(self.table, self.folds[0], self.protocol)

    def _use_device(self) -> Any:
        from evohpo.objectives.tabular.devices import use_device

        return use_device(self._device)
