"""A table's test split and folds."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation import create_task, splits
from evohpo.objectives.evaluation.intervals import MIN_EVENT_COUNT
from evohpo.objectives.evaluation.validation import ValidationPlan
from evohpo.objectives.readers.given_splits import TEST, TRAIN
from evohpo.objectives.readers.table_dataset import TableDataset

# A trial trains on the fewest folds whose held-out rows total at least this many.
MIN_HELD_OUT_ROWS = 3000
# Likewise for the final model.
MIN_FINAL_HELD_OUT_ROWS = 50_000
MAX_OUTER_FOLDS = 100


@dataclass(frozen=True)
class TableSplits:
    development: Integers
    test: Integers
    folds: list[splits.Split]
    # The folds on which settings are chosen.
    trial_folds: list[splits.Split]
    plan: ValidationPlan = field(default_factory=ValidationPlan)

    @property
    def final_folds(self) -> list[splits.Split]:
        """The folds of the saved model. With many rows, more networks gain next to nothing."""
        return self.folds[: math.ceil(MIN_FINAL_HELD_OUT_ROWS / len(self.folds[0][1]))]


def split_table(
    table: TableDataset,
    seed: int,
    is_cross_validated: bool = True,
    outer_folds: int | str = 0,
    is_temporal: bool = False,
) -> TableSplits:
    """Append user-facing messages to the notes of `table.summary`.

    `outer_folds` is their number, 0 for none, or "auto" for some if a test split is too small.
    """
    strata, rows = _select_strata(table), np.arange(len(table.labels))
    is_given = (table.given_splits != TRAIN).any()
    if outer_folds != "auto" and outer_folds not in (0, *range(2, MAX_OUTER_FOLDS + 1)):
        raise InputError(
            f"«outer_folds» is {outer_folds}, but must be 0, or 2 to {MAX_OUTER_FOLDS}."
        )
    fold_count = 0 if outer_folds == "auto" else int(outer_folds)
    if fold_count and is_given:
        raise InputError("«outer_folds» would ignore the given test split. Leave out one of them.")
    plan = ValidationPlan("temporal" if is_temporal else "holdout")
    if table.sites is not None:
        plan = _plan_by_site(table, fold_count, seed)
    elif not fold_count:
        split = _split_test(table, strata, seed)
        if (
            outer_folds == "auto"
            and not is_given
            and _count_events(table, split[1]) < MIN_EVENT_COUNT
        ):
            fold_count = splits.FOLD_COUNT
    if fold_count and table.sites is None:
        plan = _plan_nested(table, strata, fold_count, seed)
    for name, (development, _) in plan.outer_folds.items():
        try:
            splits.check_class_sizes(development, strata, table.groups, required_class_count=2)
            _check_event_count(table, development)
        except InputError as error:
            raise InputError(f"Without {name}: {error}") from None
    split = (rows, rows[:0]) if plan.outer_folds else split
    result = replace(split_development(table, split, seed, is_cross_validated), plan=plan)
    _check_event_count(table, result.development)
    if len(result.trial_folds) < len(result.folds):
        table.summary.notes.append(
            f"With so many rows, a trial trains on {len(result.trial_folds)} of the "
            f"{len(result.folds)} folds, and the final model on {len(result.final_folds)}."
        )
    return result


def split_development(
    table: TableDataset, split: splits.Split, seed: int, is_cross_validated: bool
) -> TableSplits:
    """`split` has the development and the test rows."""
    arguments = split[0], _select_strata(table), table.groups, seed
    folds = (
        splits.split_folds(*arguments) if is_cross_validated else [splits.split_holdout(*arguments)]
    )
    return TableSplits(*split, folds, folds[: math.ceil(MIN_HELD_OUT_ROWS / len(folds[0][1]))])


def _count_events(table: TableDataset, rows: Integers) -> int:
    is_event = create_task(table.summary.task, table.summary.classes).mark_events(table.labels)
    return len(np.unique(table.groups[rows][is_event[rows]]))


def _check_event_count(table: TableDataset, development: Integers) -> None:
    if (count := _count_events(table, development)) < splits.FOLD_COUNT:
        raise InputError(
            f"Too little data: {count} independent samples with the event are left for "
            f"{splits.FOLD_COUNT} folds."
        )


def _select_strata(table: TableDataset) -> Integers:
    task = create_task(table.summary.task, table.summary.classes)
    return task.select_strata(table.labels, table.summary.group_count)


def _plan_nested(
    table: TableDataset, strata: Integers, fold_count: int, seed: int
) -> ValidationPlan:
    if fold_count > (limit := min(np.bincount(strata).max(), table.summary.group_count)):
        raise InputError(f"«outer_folds» is {fold_count}, but this table allows at most {limit}.")
    folds = splits.split_folds(np.arange(len(strata)), strata, table.groups, seed, fold_count)
    folds = [fold for fold in folds if len(fold[1])]
    table.summary.notes.append(
        f"The whole procedure is repeated in {len(folds)} outer folds, which score every row once, "
        "and the saved model is fitted on all rows. «outer_folds='0'» holds out one test split."
    )
    return ValidationPlan("nested", {f"fold {n}": fold for n, fold in enumerate(folds, start=1)})


def _plan_by_site(table: TableDataset, fold_count: int, seed: int) -> ValidationPlan:
    """With a `fold_count`, each fold leaves out several sites."""
    names, codes = np.unique(table.sites, return_inverse=True)
    site_count = len(names)
    if 0 < fold_count < site_count:
        codes = (np.random.default_rng(seed).permutation(site_count) % fold_count)[codes]
        names = np.array([f"fold {n}" for n in range(1, fold_count + 1)])
    if len(names) > MAX_OUTER_FOLDS:
        raise InputError(
            f"«holdout_by» has {site_count:,} sites, over the limit of {MAX_OUTER_FOLDS} searches. "
            "Give «outer_folds='10'» to leave out several at a time."
        )
    folds = {}
    for code, name in enumerate(names.tolist()):
        # A patient who was seen at two sites must not train the model that scores them.
        is_linked = np.isin(table.groups, table.groups[codes == code])
        folds[name] = np.flatnonzero(~is_linked), np.flatnonzero(codes == code)
    table.summary.notes.append(
        f"The whole procedure is repeated {len(folds)} times, to score each of the {site_count} "
        "sites by a model that has not seen it. The saved model is fitted on all rows."
    )
    return ValidationPlan("by_group", folds)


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
