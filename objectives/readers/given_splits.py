"""Splits that the data itself assigns, by a column or by directories."""

import re
from collections.abc import Collection
from pathlib import PurePath

import pandas as pd

from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.text import normalize_column_name, normalize_values

TRAIN, VALIDATION, TEST = "train", "val", "test"
SPLIT_PATTERNS = {
    TRAIN: r"(internal_)?(train(ing)?|derivation|development|discovery|train_?val)",
    VALIDATION: r"(internal_)?(val|valid|validate|validation|dev)",
    TEST: (
        r"((public|private|internal|external|independent)_?)?(test(ing)?|hold_?out|held_?out)"
        r"|(external|independent)_val(idation)?|eval(uation)?"
    ),
}
SPLIT_SUFFIX = r"(_?(set|data|images|split|cohort))?"
# A column with such a name must be a valid split column, whatever its values.
SPLIT_COLUMN = re.compile(r"(.*_)?(split|partition)|train(_val\w*)?_test(_\w+)?")
# These names also have other meanings, so a value must name a split too.
POSSIBLE_SPLIT_COLUMN = re.compile(r"(data_?|sub)?set|usage|fold")
TRUE_VALUES, FALSE_VALUES = {"1", "true", "yes", "y"}, {"0", "false", "no", "n"}
SAMPLE_ROWS = 200


def parse_split_name(text: str) -> str | None:
    name = normalize_column_name(text)
    for split, pattern in SPLIT_PATTERNS.items():
        if re.fullmatch(f"({pattern}){SPLIT_SUFFIX}", name):
            return split
    return None


def get_directory_split(relative_path: PurePath) -> str | None:
    return next(filter(None, map(parse_split_name, relative_path.parts[:-1])), None)


def find_split_column(sheet: Sheet, excluded: Collection[str]) -> pd.Series | None:
    """Return each row's split, under the name of the column that assigns it."""
    head = sheet.get_head(SAMPLE_ROWS)
    found = [
        splits
        for name in sheet.columns
        if name not in excluded and (splits := _read_splits(sheet, head, name)) is not None
    ]
    if len(found) > 1:
        names = ", ".join(splits.name for splits in found)
        raise InputError(f"Several columns assign splits: {names}. Drop all but one.")
    return next(iter(found), None)


def _read_splits(sheet: Sheet, head: Sheet, name: str) -> pd.Series | None:
    flagged_split = parse_split_name(re.sub(r"^(is|in)_?|_flag$", "", name))
    is_required = bool(SPLIT_COLUMN.fullmatch(name))
    is_named = is_required or POSSIBLE_SPLIT_COLUMN.fullmatch(name)
    sample = head.get_column(name).dropna().unique()
    if not is_named and not flagged_split and not any(map(parse_split_name, sample[:10])):
        return None
    cells = normalize_values(sheet.get_column(name))
    values = set(cells.dropna().unique())
    if flagged_split and values <= TRUE_VALUES | FALSE_VALUES:
        return _read_flags(cells, flagged_split)
    split_by_value = {value: split for value in values if (split := parse_split_name(value))}
    splits = set(split_by_value.values())
    if TRAIN in splits and "external" in values:
        split_by_value["external"] = TEST
        splits.add(TEST)
    has_training = TRAIN in splits or "dev" in values
    if not (is_required or (is_named and splits) or (len(splits) > 1 and has_training)):
        return None
    if (is_unknown := cells.notna() & ~cells.isin(list(split_by_value))).any():
        line = is_unknown.idxmax()
        raise InputError(
            f"Line {line}, column {name!r}: the split {cells[line]!r} is not train, val or test. "
            "Change it, or remove the column («drop» in a table) to have the splits drawn."
        )
    if TRAIN not in splits and "dev" in values:
        split_by_value["dev"] = TRAIN
    return cells.map(split_by_value).fillna(TRAIN)


def _read_flags(cells: pd.Series, flagged_split: str) -> pd.Series:
    if cells.name in ("test", "testing", "training", "valid", "development", "evaluation"):
        raise InputError(
            f"Does the column {cells.name!r} assign the splits? If so, rename it to "
            f"is_{flagged_split}. If it is a feature, give {format_argument('keep', cells.name)}."
        )
    other_split = TEST if flagged_split == TRAIN else TRAIN
    return cells.isin(TRUE_VALUES).map({True: flagged_split, False: other_split})
