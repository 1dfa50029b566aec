"""Finding the column that identifies patients, by its name or by a statistical test."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.columns import Column
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_values

NO_GROUP = "none"
PATIENT_COLUMN = re.compile(
    r"(patient|pat|pt|subject|participant|person)_?(id|no|nr|nbr|num|number|code|#)\.?"
    r"|mrn|pid"
)
# These can also name a visit number, or a category such as inpatient.
POSSIBLE_PATIENT_COLUMNS = {"id", "case_id", "patient", "subject", "participant", "person"}
MIN_GROUP_COUNT, MIN_CONCLUSIVE_GROUP_COUNT = 8, 15
MAX_SMALL_GROUP_SIZE, MAX_PATIENT_GROUP_SIZE = 10, 50
MAX_SAMPLED_GROUPS, MAX_SAMPLED_ROWS, MAX_PAIRS, MAX_COMPARED_COLUMNS = 20_000, 50_000, 1_000, 60
MIN_Z_SCORE, MIN_Z_SCORE_ALONE = 3.5, 6.0
# Distances within this fraction of a column's typical distance are ties.
TIE_TOLERANCE = 0.35


@dataclass(frozen=True)
class _Agreement:
    """How the rows that share a value of one column agree on the other columns."""

    group_count: int
    group_size: float
    # One for each other column: 0 is chance, and 1 is constant within groups.
    scores: Any
    z_scores: Any

    @property
    def mean_score(self) -> float:
        return float(np.mean(self.scores * (self.z_scores >= MIN_Z_SCORE)))

    def count_constant_columns(self, min_z_score: float = MIN_Z_SCORE) -> int:
        return int(np.sum((self.scores >= 0.9) & (self.z_scores >= min_z_score)))

    @property
    def is_conclusive(self) -> bool:
        if self.count_constant_columns() < 2 or self.group_count < MIN_CONCLUSIVE_GROUP_COUNT:
            return False
        if self.group_size <= MAX_SMALL_GROUP_SIZE:
            return True
        return self.group_size <= MAX_PATIENT_GROUP_SIZE and self.mean_score >= 0.6

    @property
    def is_suspicious(self) -> bool:
        if self.group_size <= MAX_SMALL_GROUP_SIZE:
            return self.mean_score >= 0.25 or self.count_constant_columns(MIN_Z_SCORE_ALONE) > 0
        # A site's rows agree on the few columns that describe the site, a patient's on most.
        return bool(self.mean_score >= 0.25 and np.mean(self.z_scores >= MIN_Z_SCORE) > 0.5)


def find_named_patient_column(
    sheet: Sheet, group: str | None, excluded: Collection[str] = ()
) -> str | None:
    """Return the column that `group` names, or else one whose name means a patient."""
    if group:
        return sheet.resolve_column(group, "«group»") if is_column_name(group) else None
    names = [name for name in sheet.columns if name not in excluded and _is_named(sheet, name)]
    repeating = [name for name in names if has_repeats(sheet.get_column(name))]
    if len(repeating) > 1:
        raise build_group_error(repeating)
    return next(iter(repeating or sorted(names, key=POSSIBLE_PATIENT_COLUMNS.__contains__)), None)


def _is_named(sheet: Sheet, name: str) -> bool:
    if name in POSSIBLE_PATIENT_COLUMNS:
        return bool(sheet.get_column(name).nunique() >= min(MIN_GROUP_COUNT, len(sheet)))
    return bool(PATIENT_COLUMN.fullmatch(name))


def strip_id_suffix(cells: pd.Series) -> pd.Series:
    """Map the ids of samples, such as P001_V2 and 1001.2, to the ids of their patients."""
    return cells.str.replace(r"[\W_][^\W_]+$", "", regex=True)


def is_column_name(group: str | None) -> bool:
    """Whether `group` is given, and is not `none`."""
    return group is not None and group.casefold() != NO_GROUP


def has_repeats(cells: pd.Series) -> bool:
    return bool(cells.dropna().duplicated().any())


def detect_patient_column(
    columns: Mapping[str, Column],
    candidates: Collection[str],
    has_duplicates: bool = True,
    unused: Collection[str] = (),
) -> str | None:
    """Return the candidate with many small groups of rows that agree far beyond chance.

    With `has_duplicates`, equal rows are copies of one sample, and count once. The `unused`
    columns are not features, so grouping by one costs nothing, and needs less evidence.

    Raises:
        InputError: A candidate may identify patients, but the evidence is not conclusive.
    """
    rows = np.arange(len(next(iter(columns.values())).values))
    if has_duplicates:
        rows = _get_distinct_rows(columns.values())
    agreements = {}
    for name in candidates:
        others = (column for other, column in columns.items() if other != name)
        if agreement := _measure_agreement(columns[name], others, rows):
            agreements[name] = agreement
    ranked = sorted(agreements, key=lambda name: -agreements[name].mean_score)
    conclusive = [n for n in ranked if agreements[n].is_conclusive and is_identifier(columns[n])]
    if conclusive:
        best = max(conclusive, key=lambda name: _rate_identifier(columns[name]))
        # A visit's id nests inside its patient's, and would leave the patient in two splits.
        min_count = 0.8 * agreements[best].group_count
        if coarser := [name for name in conclusive if agreements[name].group_count < min_count]:
            raise build_group_error([best, *coarser])
        return best
    if suspicious := [name for name in ranked if agreements[name].is_suspicious]:
        if suspicious[0] in unused:
            return suspicious[0]
        raise build_group_error(suspicious[:5])
    return None


def hash_patient_ids(cells: pd.Series) -> list[str]:
    """Return a key for each id, equal for 7, 007 and 7.0, and empty where the id is missing."""
    codes, ids = normalize_values(cells.astype("str")).factorize()
    numbers = pd.to_numeric(ids, errors="coerce").astype(float)
    texts = (repr(n) if abs(n) < 2**53 else text for text, n in zip(ids, numbers, strict=True))
    keys = [*(hashlib.sha256(text.encode()).hexdigest()[:16] for text in texts), ""]
    return [keys[code] for code in codes]


def build_group_error(names: list[str]) -> InputError:
    return InputError(
        f"Rows that share a value of {' or '.join(names)} may belong to one patient. Give "
        f"{format_argument('group', names[0])} (or the right column) to keep each patient on one "
        "side of every split, or «group='none'» if the rows are independent."
    )


def _get_distinct_rows(columns: Collection[Column]) -> Any:
    """Exact duplicates agree on everything, whichever column groups them."""
    hashes = np.uint64(0)
    for column in columns:
        hashes = hashes * np.uint64(1_000_003) + pd.util.hash_array(column.values)
    return np.flatnonzero(~pd.Series(hashes).duplicated())


def is_identifier(column: Column) -> bool:
    return not np.nansum(column.values % 1) and _rate_identifier(column) > 0


def _rate_identifier(column: Column) -> float:
    """Positive for text, and for integers that are dense or of one length, unlike an amount."""
    values = pd.Series(column.values).dropna().unique()
    if column.categories is not None:
        return 2.0
    density = len(values) / (np.ptp(values) + 1)
    has_one_length = values.min() >= 10_000 and len({len(f"{v:.0f}") for v in values[:1000]}) == 1
    return float(density) if density >= 0.5 or has_one_length else 0.0


def _measure_agreement(
    column: Column, other_columns: Iterable[Column], rows: Any
) -> _Agreement | None:
    """A sign test: is a row nearer to one of its own group than to one of the next group?

    Numbers are grouped in order. So a measurement that merely correlates with the other columns
    scores nothing, since its next value correlates as well.
    """
    rng = np.random.default_rng(0)
    sampled = _sample_groups(column, rows, rng)
    if sampled is None or not (others := list(other_columns)):
        return None
    rows, sizes, group_count, group_size = sampled
    starts = np.cumsum(sizes) - sizes
    groups = np.repeat(np.arange(len(sizes)), sizes)
    offsets = np.arange(len(rows)) - starts[groups]
    # One large group, such as all the zeros, must not decide the test.
    pair_counts = np.minimum(sizes - 1, max(3, MAX_PAIRS // len(sizes)))
    anchors = rng.permutation(np.flatnonzero(offsets < pair_counts[groups]))[:MAX_PAIRS]
    if len(anchors) < MIN_Z_SCORE**2:
        return None
    next_groups = (groups[anchors] + 1) % len(sizes)
    controls = starts[next_groups] + rng.integers(sizes[next_groups])
    compared = rows[np.array([anchors, anchors + 1, controls, rng.permutation(anchors)])]
    others = [others[index] for index in rng.permutation(len(others))[:MAX_COMPARED_COLUMNS]]
    wins, losses = np.array([_count_wins(other, compared) for other in others]).T
    scores = (wins - losses) / np.maximum(wins + losses, 0.25 * len(anchors))
    z_scores = (wins - losses) / np.sqrt(np.maximum(wins + losses, 1))
    return _Agreement(group_count, group_size, scores, z_scores)


def _sample_groups(
    column: Column, rows: Any, rng: np.random.Generator
) -> tuple[Any, Any, int, float] | None:
    """Return rows sorted by group, each group's size, and the column's group count and size."""
    codes, values = pd.factorize(column.values[rows], sort=True)
    if not MIN_GROUP_COUNT <= len(values) < len(rows) or (values % 1).any():
        return None
    rows, codes = rows[codes >= 0], codes[codes >= 0]
    group_size = float(np.median(np.bincount(codes)[codes]))
    if column.categories is not None:
        codes = rng.permutation(len(values))[codes]
    chosen = rng.permutation(np.flatnonzero(codes < MAX_SAMPLED_GROUPS))[:MAX_SAMPLED_ROWS]
    chosen = chosen[np.argsort(codes[chosen], kind="stable")]
    return rows[chosen], np.unique(codes[chosen], return_counts=True)[1], len(values), group_size


def _count_wins(column: Column, compared: Any) -> tuple[int, int]:
    """`compared` has four rows of indices: anchor, same group, next group, and random."""
    anchor, *partners = column.values[compared]
    distances = np.abs(np.array(partners) - anchor)
    same_group, next_group, random = distances if column.categories is None else np.sign(distances)
    nonzero = np.sort(random[random > 0])
    tolerance = TIE_TOLERANCE * nonzero[len(nonzero) // 2] if len(nonzero) else 0
    advantage = next_group - same_group
    win_count = np.count_nonzero(advantage > tolerance)
    loss_count = np.count_nonzero(advantage < -tolerance)
    return int(win_count), int(loss_count)
