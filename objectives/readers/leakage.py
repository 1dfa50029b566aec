"""Finding the columns that leak the label, such as a cause of death."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

MIN_BALANCED_ACCURACY, MAX_CORRELATION = 0.95, 0.995
# One class of several is leaked if one column reaches the first, and no other the second.
MIN_SOLE_ACCURACY, MAX_OTHER_ACCURACY = 0.98, 0.9
# (minimum, maximum): a mask leaks the label if it covers at least the minimum fraction of one class
# and at most the maximum of the other. Unusual values have stricter limits, as symptoms have them.
NON_MISSING_COVERAGES, UNUSUAL_VALUE_COVERAGES = [(0.3, 0.005), (0.6, 0.04)], [(0.65, 0.005)]
MIN_MARKED_ROWS, MIN_CATEGORY_SIZE = 15, 3
# With fewer samples of a class, a column can separate it by chance.
MIN_CLASS_SIZE = 6
# A level leaks a class if it is this pure, holds this fraction of it, and is this improbable.
MIN_LEVEL_PURITY, MIN_LEVEL_COVERAGE, MAX_LEVEL_PROBABILITY = 0.98, 0.1, 1e-8


def find_leaks(
    columns: Mapping[str, Any],
    levels: Mapping[str, Mapping[float, str]],
    labels: Any,
    classes: Sequence[str],
) -> Iterator[tuple[str, str]]:
    """Yield each column that leaks the label, with the evidence.

    Args:
        columns: Each column's values, with NaN where missing.
        levels: For each column of few values or of categories, the name of each value.
        labels: Class indices, or numbers if there are no `classes`.
        classes: The classes' names. Of two, the second is the event.
    """
    if not classes:
        for name, values in columns.items():
            pairs = pd.DataFrame({"value": values, "label": labels}).dropna()
            if (
                len(pairs) >= MIN_MARKED_ROWS
                and abs(pairs.rank().corr().iat[0, 1]) > MAX_CORRELATION
            ):
                yield name, f"The target can be read from {name!r} alone"
        return
    present = np.flatnonzero(np.bincount(labels) >= MIN_CLASS_SIZE)
    if len(present) < 2:
        return
    tested = present[1:] if len(present) == 2 else present
    counts = {
        name: _count_classes(values, labels, len(classes)) for name, values in columns.items()
    }
    accuracies = pd.DataFrame(
        {
            name: [_score_column(table, c, name in levels) for c in tested]
            for name, table in counts.items()
        },
        tested,
    )
    # An inherently separable class differs in several columns.
    is_sole = (accuracies > MAX_OTHER_ACCURACY).sum(axis=1) == 1
    for name, table in counts.items():
        is_marked = pd.Series([_is_marked_by_presence(table, c) for c in tested], tested)
        is_leaked = is_marked | (is_sole & (accuracies[name] >= MIN_SOLE_ACCURACY))
        if name in levels and (found := _find_pure_level(table, len(classes) == 2)):
            value, label, count = found
            level = levels[name].get(value, "a rare value")
            yield (
                name,
                f"{count} rows have {name}={level}, and all or nearly all are {classes[label]}",
            )
        elif (is_marked | (accuracies[name] >= MIN_BALANCED_ACCURACY)).all():
            yield name, f"The target can be read from {name!r} alone, by its values or its gaps"
        elif is_leaked.any():
            yield name, f"{classes[is_leaked.idxmax()]} can be read from {name!r} alone"


def _count_classes(values: Any, labels: Any, class_count: int) -> pd.DataFrame:
    """By rows, the distinct values in order with NaN last; by columns, the classes."""
    distinct, codes = np.unique(values, return_inverse=True)
    counts = np.bincount(codes * class_count + labels, minlength=len(distinct) * class_count)
    return pd.DataFrame(counts.reshape(-1, class_count), distinct.astype(float))


def _split_counts(table: pd.DataFrame, label: int) -> Any:
    counts = table.to_numpy()
    return np.column_stack([counts.sum(axis=1) - counts[:, label], counts[:, label]])


def _find_pure_level(table: pd.DataFrame, is_binary: bool) -> tuple[float, int, int] | None:
    """Return the value, its class and its row count.

    A finding that rules the event out, or that means the commonest class, is no such level.
    """
    class_sizes = table.sum().to_numpy()
    prevalences = class_sizes / class_sizes.sum()
    counts = table[table.index.notna()]
    for value, row in counts[counts.sum(axis=1) >= MIN_MARKED_ROWS].iterrows():
        label, size = int(row.argmax()), int(row.sum())
        if (
            (prevalences[label] < 0.5 or (is_binary and label == 1))
            and row[label] >= max(MIN_LEVEL_PURITY * size, MIN_LEVEL_COVERAGE * class_sizes[label])
            and prevalences[label] ** row[label] < MAX_LEVEL_PROBABILITY
        ):
            return value, label, size
    return None


def _is_marked_by_presence(table: pd.DataFrame, label: int) -> bool:
    """Whether the column is filled, or differs from its usual value, on one side only."""
    counts = _split_counts(table, label)
    is_unusual = np.arange(len(counts)) != counts.sum(axis=1).argmax()
    masks = [(table.index.notna(), NON_MISSING_COVERAGES), (is_unusual, UNUSUAL_VALUE_COVERAGES)]
    for mask, coverages in masks:
        marked = counts[mask].sum(axis=0)
        fractions = marked / counts.sum(axis=0)
        # Of several classes, many share their usual value with one that never leaves it.
        lower, higher = sorted(fractions) if table.shape[1] == 2 else fractions
        has_coverage = any(higher >= minimum and lower <= maximum for minimum, maximum in coverages)
        if has_coverage and marked.sum() >= MIN_MARKED_ROWS:
            return True
    return False


def _score_column(table: pd.DataFrame, label: int, has_levels: bool) -> float:
    counts = _split_counts(table, label)
    return max(
        _score_threshold(counts, table.index.hasnans), _score_categories(counts) * has_levels
    )


def _score_threshold(counts: np.ndarray, has_missing: bool) -> float:
    """The balanced accuracy of the best threshold, with NaN on its better side."""
    fractions = counts / counts.sum(axis=0)
    present, missing = (fractions[:-1], fractions[-1].max()) if has_missing else (fractions, 0)
    below = present.cumsum(axis=0)
    above = present.sum(axis=0) - below
    return float((below + above[:, ::-1]).max(initial=0) + missing) / 2


def _score_categories(counts: np.ndarray) -> float:
    """The leave-one-out balanced accuracy of each value's majority class."""
    is_rare = counts.sum(axis=1) < MIN_CATEGORY_SIZE
    counts = np.vstack([counts[~is_rare], counts[is_rare].sum(axis=0)])
    class_sizes = counts.sum(axis=0)
    is_correct = (counts - 1) / class_sizes > (counts / class_sizes)[:, ::-1]
    return float((counts * is_correct / class_sizes).sum()) / 2
