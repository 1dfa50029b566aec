"""The objective that tunes a Keras network on a table."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from evohpo.objectives.base import DataSummary, EpochCallback, Integers, Params, Space
from evohpo.objectives.errors import InputError, require_extra
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.assessment import Predictions
from evohpo.objectives.evaluation.cohort import describe_cohort
from evohpo.objectives.evaluation.permutation_importance import (
    compute_permutation_importances,
    pool_importances,
)
from evohpo.objectives.evaluation.table_splits import TableSplits, split_development, split_table
from evohpo.objectives.evaluation.task import Task
from evohpo.objectives.evaluation.validation import pool_predictions
from evohpo.objectives.objective import Objective
from evohpo.objectives.readers.partitions import hash_levels
from evohpo.objectives.readers.schema import Schema
from evohpo.objectives.readers.sheets import TableSource
from evohpo.objectives.readers.table_dataset import Conventions, TableDataset, load_table
from evohpo.objectives.tabular import prediction
from evohpo.objectives.tabular.protocol import (
    CATEGORICAL_SPACE,
    DEFAULT_PROTOCOL,
    MAX_FEATURE_COUNT,
    SCREENING_SPACE,
    TrainingProtocol,
    get_max_layer_width,
)

if TYPE_CHECKING:
    from evohpo.objectives.tabular.cross_validation import CrossValidation

FIRST_PRUNING_EPOCH = 5
# From this many rows on, a study has fewer trials by default.
LARGE_ROW_COUNT, LARGE_TABLE_TRIALS = 1200, 30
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
    conventions: ClassVar = Conventions()
    recipe_version = 3
    packages = ("tensorflow", "keras", "scikit-learn")
    direction = "minimize"
    default_trials = 100
    dataset: TableDataset

    def __init__(
        self,
        *,
        data: TableSource | None = None,
        target: str | None = None,
        positive: str | None = None,
        group: str | None = None,
        drop: Sequence[str] = (),
        keep: Sequence[str] = (),
        categorical: Sequence[str] = (),
        missing_value: Sequence[str] = (),
        task: str | None = None,
        time: str | None = None,
        horizon: float | None = None,
        holdout_by: str | None = None,
        test_after: str | None = None,
        subgroup: Sequence[str] = (),
        outer_folds: int | str = 0,
        decision_threshold: str | float | None = None,
        protocol: str = "default",
        split_seed: int = 0,
        epochs: int | None = None,
        device: str = "auto",
    ) -> None:
        require_extra("heart", "tensorflow", "keras")
        super().__init__(protocol, split_seed, epochs)
        if device not in ("auto", "cpu", "cuda"):
            raise InputError(f"device must be auto, cpu or cuda, not {device!r}.")
        self._device = device
        if protocol not in self.protocols:
            raise InputError(
                f"protocol is {protocol!r}, but must be {' or '.join(self.protocols)}."
            )
        self.protocol = self.protocols[protocol]
        self.dataset = self._load_table(
            data,
            target=target,
            positive=positive,
            group=group,
            drop=drop,
            keep=keep,
            categorical=categorical,
            missing_value=missing_value,
            task=task,
            time=time,
            horizon=horizon,
            holdout_by=holdout_by,
            test_after=test_after,
            subgroup=subgroup,
        )
        row_count = self.dataset.summary.rows
        self._threshold_rule = self.task.parse_threshold_rule(decision_threshold, not self.paper)
        self.final_settings = {
            "decision_threshold": decision_threshold,
            "horizon": next(iter(self.task.times), None),
            "subgroup": {name: hash_levels(v) for name, v in self.dataset.subgroups.items()},
        }
        self.final_settings = {name: v for name, v in self.final_settings.items() if v}
        if row_count >= LARGE_ROW_COUNT and not self.paper:
            self.default_trials = LARGE_TABLE_TRIALS
        self.epochs = epochs or self.protocol.epochs
        self.space = self.protocol.build_space(row_count)
        if self.protocol.is_screened(*self.dataset.features.shape):
            self.space |= SCREENING_SPACE
        self.sampler_settings = self.protocol.sampler_settings
        self.settings["epochs"] = self.epochs
        if self.protocol.is_cross_validated:
            self.default_pruner = "evo"
            self.pruning_epochs = range(FIRST_PRUNING_EPOCH, self.epochs)
        elif outer_folds == "auto":
            outer_folds = 0  # The paper has one test split.
        self._set_splits(
            split_table(
                self.dataset,
                split_seed,
                self.protocol.is_cross_validated,
                outer_folds,
                bool(test_after),
            )
        )
        if self.plan.outer_folds:
            sites = f" by {holdout_by}" if holdout_by else ""
            self.settings["outer_folds"] = f"{len(self.plan.outer_folds)}{sites}"
        kind = "validation" if len(self.trial_folds) == 1 else "cross-validated"
        self.metric = f"{kind} {self.task.trial_loss_name}"

    def _set_splits(self, splits: TableSplits) -> None:
        self.development_indices, self.test_indices = splits.development, splits.test
        self.folds, self.trial_folds, self.plan = splits.folds, splits.trial_folds, splits.plan
        self.final_folds = splits.final_folds
        self.networks_per_trial = len(self.trial_folds)
        self.ensemble_candidate_count = len(self.trial_folds) - 1

    def select_outer_fold(self, name: str) -> Self:
        objective, split = copy(self), self.plan.outer_folds[name]
        is_cross_validated = self.protocol.is_cross_validated
        objective._set_splits(
            split_development(self.dataset, split, self.split_seed, is_cross_validated)
        )
        return objective

    @classmethod
    def inspect(
        cls,
        *,
        data: TableSource | None = None,
        target: str | None = None,
        positive: str | None = None,
        group: str | None = None,
        drop: Sequence[str] = (),
        keep: Sequence[str] = (),
        categorical: Sequence[str] = (),
        missing_value: Sequence[str] = (),
        task: str | None = None,
        time: str | None = None,
        horizon: float | None = None,
        holdout_by: str | None = None,
        test_after: str | None = None,
        subgroup: Sequence[str] = (),
        outer_folds: int | str = "auto",
    ) -> DataSummary:
        """How a study with the default protocol reads the table."""
        options = {
            name: value for name, value in locals().items() if name not in ("cls", "outer_folds")
        }
        split_table(table := cls._load_table(**options), 0, True, outer_folds, bool(test_after))
        return table.summary

    @classmethod
    def _load_table(cls, data: TableSource | None, **options: Any) -> TableDataset:
        if data is not None:
            return load_table(data, cls.conventions, **options)
        if cls.bundled_table is None:
            raise InputError("The table objective needs «data».")
        path, name = cls.bundled_table
        table = load_table(path, cls.conventions, **options)
        return replace(table, summary=replace(table.summary, source=name))

    def configure_process(self) -> None:
        import tensorflow as tf

        is_screened = self.protocol.is_screened(*self.dataset.features.shape)
        input_width = MAX_FEATURE_COUNT if is_screened else self.dataset.features.shape[1]
        max_width = max(get_max_layer_width(self.space), input_width)
        if max_width <= MAX_SINGLE_THREAD_WIDTH:
            tf.config.threading.set_intra_op_parallelism_threads(1)

    @property
    def device(self) -> str:
        from evohpo.objectives.tabular.devices import get_device_name

        return get_device_name(self._device)

    @property
    def task(self) -> Task:
        target = self.dataset.schema.target
        return create_task(target.task, target.classes, target.times)

    @property
    def allowed_space(self) -> Space:
        return self.space | CATEGORICAL_SPACE

    @property
    def split_indices(self) -> dict[str, Integers]:
        if not self.protocol.is_cross_validated:
            training, validation = self.folds[0]
            return {"train": training, "validation": validation, "test": self.test_indices}
        folds = {f"fold {n}": rows for n, (_, rows) in enumerate(self.folds, start=1)}
        return folds | ({"test": self.test_indices} if len(self.test_indices) else {})

    def train_and_score(self, params: Params, on_epoch_end: EpochCallback, seed: int) -> float:
        with self._use_device():
            return self.cross_validation.train(
                params, self.trial_folds, self.epochs, seed, on_epoch_end
            ).loss

    def fit_final(
        self, params: Params, folder: Path, ensemble_candidates: Sequence[Params] = ()
    ) -> Path:
        from evohpo.objectives.tabular.final_model import build_final_model

        path, validation = folder / "model.keras", self.cross_validation
        with self._use_device():
            # Other initial weights make the members differ more.
            results = [
                validation.train(
                    p,
                    self.final_folds,
                    self.epochs,
                    self.split_seed + 10 * n,
                    lambda epoch, loss: None,
                )
                for n, p in enumerate([params, *ensemble_candidates])
            ]
            if not (results := [result for result in results if math.isfinite(result.loss)]):
                raise InputError("The final training diverged. Lower learning_rate in «space».")
            final = build_final_model(
                self.dataset,
                validation,
                self.final_folds,
                results,
                self.protocol.is_cross_validated,
            )
            final.network.save(path)
        labels = self.dataset.labels[np.concatenate([rows for _, rows in self.final_folds])]
        replace(
            final.schema,
            threshold=self._threshold_rule.choose_threshold(labels, final.outputs),
            ranges=self.dataset.summarize_ranges(self.development_indices),
        ).save(path)
        return path

    def test(self, model: Path) -> Predictions:
        from evohpo.objectives.evaluation.baselines import BaselineSetup
        from evohpo.objectives.evaluation.table_baselines import fit_table_baselines

        table, rows, schema = self.dataset, self.test_indices, Schema.load(model)
        if not len(rows):
            raise InputError("With «outer_folds» or «holdout_by», there is no test split.")
        features = table.features.iloc[rows]
        predict = prediction.load_predictor(model, self.task, self._device)
        columns = range(len(schema.inputs)) if schema.used_inputs is None else schema.used_inputs
        importances = compute_permutation_importances(
            self.task, predict, features, table.labels[rows], table.groups[rows], columns
        )
        setup = BaselineSetup(self.task, table.labels, self.trial_folds, rows, self._threshold_rule)
        return Predictions(
            rows=rows,
            model=predict(features.to_numpy("float32")),
            threshold=schema.threshold,
            baselines=fit_table_baselines(table, setup, self.split_seed),
            constant=setup.predict_constant(),
            details=self._build_details(schema, importances),
        )

    def pool_outer_folds(self, model: Path, folds: Sequence[Predictions]) -> Predictions:
        schema = Schema.load(model)
        importances = pool_importances(
            [fold.details["column_importances"] for fold in folds], [len(f.rows) for f in folds]
        )
        return replace(
            pool_predictions(folds, schema.threshold),
            details=self._build_details(schema, importances),
            sites=self.dataset.sites,
        )

    def _build_details(self, schema: Schema, importances: list[dict[str, Any]]) -> dict[str, Any]:
        importances, count = importances[:MAX_STORED_IMPORTANCES], schema.network_count
        description = (
            f"an ensemble of {count} three-layer networks" if count > 1 else "a three-layer network"
        )
        if not count:
            description = f"a penalised linear model of {len(schema.effects)} terms"
        elif schema.linear_share:
            description += f" and a linear model, which has {schema.linear_share:.0%} of the weight"
        return {
            "model": description,
            "column_importances": importances,
            "effects": schema.effects,
            "cohort": describe_cohort(self.dataset, [entry["column"] for entry in importances]),
        }

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cross_validation"}

    @cached_property
    def cross_validation(self) -> "CrossValidation":
        from evohpo.objectives.tabular.cross_validation import CrossValidation

        with self._use_device():
            return CrossValidation(self.dataset, self.task, self.folds, self.protocol)

    def _use_device(self) -> Any:
        from evohpo.objectives.tabular.devices import use_device

        return use_device(self._device)
