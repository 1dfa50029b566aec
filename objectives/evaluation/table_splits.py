"""A table's test split and folds."""

import math
from dataclasses import dataclass

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.evaluation import create_task, splits
from evohpo.objectives.readers.given_splits import TEST, TRAIN
from evohpo.objectives.readers.table_dataset import TableDataset

# A trial trains on the fewest folds whose held-out rows total at least this many.
MIN_HELD_OUT_ROWS = 3000


@dataclass(frozen=True)
class TableSplits:
    development: Integers
    test: Integers
    folds: list[splits.Split]
    # The folds on which settings are chosen.
    trial_folds: list[splits.Split]


def split_table(table: TableDataset, seed: int, is_cross_validated: bool = True) -> TableSplits:
    """Append user-facing messages to the notes of `table.summary`."""
    task = create_task(table.summary.task, table.summary.classes)
    strata = task.select_strata(table.labels, table.summary.group_count)
    development, test = _split_test(table, strata, seed)
    arguments = development, strata, table.groups, seed
    folds = (
        splits.split_folds(*arguments) if is_cross_validated else [splits.split_holdout(*arguments)]
    )
    trial_folds = folds[: math.ceil(MIN_HELD_OUT_ROWS / len(folds[0][1]))]
    if len(trial_folds) < len(folds):
        table.summary.notes.append(
            f"With so many rows, a trial trains on {len(trial_folds)} of the {len(folds)} folds, "
            "and the final model on all."
        )
    return TableSplits(development, test, folds, trial_folds)


def _split_test(table: TableDataset, strata: Integers, seed: int) -> splits.Split:
    """Cross-validation needs no validation split, so a given one serves as the test split."""
    given_splits, notes = table.given_splits.to_numpy(str), table.summary.notes
    if (given_splits == TEST).any():
        notes.append(f"The given test split, of {np.sum(given_splits == TEST)} rows, is kept.")
        return splits.split_test(given_splits, strata, table.groups, seed)
    indices = np.arange(len(given_splits))
    if given_split := splits.get_given_validation(
        indices, given_splits, strata, table.groups, notes, allows_rare_classes=True
    ):
        notes.append(
            f"The given validation split, of {len(given_split[1])} rows, is the test split."
        )
        return given_split
    return splits.split_test(np.full(len(indices), TRAIN), strata, table.groups, seed)
