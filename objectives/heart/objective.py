"""The tabular objective with the bundled table and the protocol of Kaddis et al."""

from typing import ClassVar

from optuna.distributions import FloatDistribution, IntDistribution

from evohpo.objectives.base import Space
from evohpo.objectives.heart.uci import CLEVELAND, UciConventions
from evohpo.objectives.tabular.objective import TabularObjective
from evohpo.objectives.tabular.prediction import TabularModel
from evohpo.objectives.tabular.protocol import CATEGORICAL_SPACE, DEFAULT_PROTOCOL, TrainingProtocol


def build_paper_space(row_count: int) -> Space:
    return {
        **{f"units_{depth}": IntDistribution(1, 1000) for depth in (1, 2, 3)},
        **CATEGORICAL_SPACE,
        "batch_size": IntDistribution(1, 32),
        "learning_rate": FloatDistribution(0.001, 0.1),
    }


PAPER_PROTOCOL = TrainingProtocol(
    build_space=build_paper_space,
    epochs=30,
    early_stopping_epochs=None,
    is_cross_validated=False,
    has_plain_encoding=True,
    sampler_settings={
        "es-11": {"patience": None},
        "es-nm": {"n_parents": 10, "n_children": 80, "patience": None},
        "ga": {"patience": None},
    },
)


class TableModel(TabularModel):
    conventions: ClassVar = UciConventions()


class TableObjective(TabularObjective):
    """For any table, which may be one of UCI's."""

    conventions: ClassVar = UciConventions()


class HeartObjective(TableObjective):
    """The validation loss of a three-layer Keras network, by default on the Cleveland table.

    Args:
        data: A DataFrame, or a CSV, TSV, Parquet, xlsx, Stata, SPSS, SAS or UCI file. None is
            the Cleveland table.
        target: The column to predict, if it cannot be inferred.
        positive: The target's value that is the event, or several joined by "|".
        group: The patient id column, or "none". No patient's rows span two splits.
        drop: Columns to exclude.
        keep: Columns to use as features, even if they seem to be ids or to leak the target.
        categorical: Columns whose numbers only name categories.
        missing_value: "COLUMN=VALUE" for a value that means unknown, or "COLUMN=none".
        task: "binary", "multiclass" or "regression", if it cannot be inferred.
        time: The column of follow-up times. The target is then the status at that time.
        horizon: The time by which a risk is predicted; None is the median follow-up.
        holdout_by: The column of sites, each of which is left out in turn.
        test_after: "COLUMN=VALUE". The rows from that date or number on are the test split.
        subgroup: Columns for whose values the test is also scored separately.
        outer_folds: The folds of a nested validation, which `evohpo.run_study` runs; "auto" for
            five if a test split would be too small; or 0 for a test split.
        decision_threshold: A probability, "balanced", or a rule such as "sensitivity=0.9".
        protocol: "default" cross-validates with early stopping and pruning; "paper" uses the
            paper's space and its one validation split.
        split_seed: The seed of the splits and the initial weights.
        epochs: The maximum epoch count; None is 100, or 30 under the paper's protocol.
        device: "auto", "cuda" or "cpu".

    Example:
        >>> import optuna
        >>> study = optuna.create_study(direction="minimize")
        >>> study.optimize(HeartObjective(epochs=5), n_trials=2)
        >>> study.best_trial.user_attrs["epochs"]
        5
    """

    protocols: ClassVar = {"default": DEFAULT_PROTOCOL, "paper": PAPER_PROTOCOL}
    bundled_table = CLEVELAND, "Cleveland (UCI)"
