"""Stratified splits in which no group spans two splits."""

import warnings

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

from evohpo.objectives.base import Integers
from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.given_splits import TEST, VALIDATION

FOLD_COUNT = 5
MAX_GROUP_COUNT = 1000
# A given validation split that is smaller than both of these is redrawn.
MIN_VALIDATION_SIZE, MIN_VALIDATION_FRACTION = 100, 0.05

Split = tuple[Integers, Integers]


def check_class_sizes(
    indices: Integers, labels: Integers, groups: Integers, required_class_count: int
) -> None:
    """Any further classes may be rare."""
    group_counts = [
        len(np.unique(groups[indices][labels[indices] == c])) for c in np.unique(labels)
    ]
    if (min_group_count := sorted(group_counts)[-required_class_count:][0]) < FOLD_COUNT:
        raise InputError(
            f"Too little data: one class has {min_group_count} independent samples left for "
            f"{FOLD_COUNT} folds. Each class needs about 8 patients or more. If the patients were "
            "detected incorrectly, give «group=COLUMN» or «group='none'»."
        )


def split_folds(
    indices: Integers, labels: Integers, groups: Integers, seed: int, fold_count: int = FOLD_COUNT
) -> list[Split]:
    """Return `fold_count` (training, held-out) splits of `indices`."""
    subset_labels, subset_groups = labels[indices], groups[indices]
    check_class_sizes(indices, labels, groups, required_class_count=2)
    if len(np.unique(subset_groups)) == len(indices):
        splitter = StratifiedKFold(fold_count, shuffle=True, random_state=seed)
        fold_positions = splitter.split(indices, subset_labels)
    else:
        # The splitter assigns groups one by one, so merge them at random to bound its time.
        if len(np.unique(subset_groups)) > MAX_GROUP_COUNT:
            permutation = np.random.default_rng(seed).permutation(subset_groups.max() + 1)
            subset_groups = permutation[subset_groups] % MAX_GROUP_COUNT
        splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
        fold_positions = splitter.split(indices, subset_labels, subset_groups)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of a rare class.
        return [(indices[training], indices[held_out]) for training, held_out in fold_positions]


def split_folds_or_rows(
    indices: Integers, labels: Integers, groups: Integers, seed: int
) -> list[Split]:
    """For a baseline, which must not fail after the search. Too few groups give one fold of all."""
    try:
        folds = split_folds(indices, labels, groups, seed)
    except InputError:
        return [(indices, indices)]
    return [fold for fold in folds if len(fold[1]) and np.ptp(labels[fold[0]])]


def split_holdout(indices: Integers, labels: Integers, groups: Integers, seed: int) -> Split:
    """Return an 80/20 split of `indices` with every class in both parts, or in the first."""
    n_classes, folds = len(np.unique(labels)), split_folds(indices, labels, groups, seed)
    for training, held_out in folds:
        if len(np.unique(labels[training])) == len(np.unique(labels[held_out])) == n_classes:
            return training, held_out
    for training, held_out in folds:
        is_needed = np.isin(
            groups[held_out], groups[held_out[~np.isin(labels[held_out], labels[training])]]
        )
        if len(np.unique(labels[held_out[~is_needed]])) >= 2:
            return np.union1d(training, held_out[is_needed]), held_out[~is_needed]
    raise InputError("No split by patient has every class in both parts. Try another «split_seed».")


def split_test(given_splits: np.ndarray, labels: Integers, groups: Integers, seed: int) -> Split:
    """Return the development and test rows. A test split is drawn only if none is given."""
    is_test = given_splits == TEST
    if not is_test.any():
        _, test = split_holdout(np.flatnonzero(given_splits != VALIDATION), labels, groups, seed)
        is_test[test] = True
    return np.flatnonzero(~is_test), np.flatnonzero(is_test)


def get_given_validation(
    indices: Integers,
    given_splits: np.ndarray,
    labels: Integers,
    groups: Integers,
    notes: list[str],
    allows_rare_classes: bool = False,
) -> Split | None:
    """Return the given training and validation parts of `indices`, if they can be used."""
    is_validation = given_splits[indices] == VALIDATION
    training, validation = indices[~is_validation], indices[is_validation]
    if not len(validation):
        return None
    training = training[~np.isin(groups[training], groups[validation])]
    min_size = min(MIN_VALIDATION_SIZE, MIN_VALIDATION_FRACTION * len(indices))
    class_count = len(set(labels))
    has_all_classes = len(set(labels[training])) == class_count and len(
        set(labels[validation])
    ) >= (min(2, class_count) if allows_rare_classes else class_count)
    if len(validation) >= min_size and has_all_classes:
        return training, validation
    notes.append("The given validation split is too small, and is redrawn.")
    return None
