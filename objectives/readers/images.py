"""Listing a set of images with their classes, patients and given splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

import pandas as pd

from evohpo.objectives.errors import InputError, format_argument
from evohpo.objectives.readers.column_types import is_date_column
from evohpo.objectives.readers.columns import encode_categories
from evohpo.objectives.readers.given_splits import TEST, find_split_column, get_directory_split
from evohpo.objectives.readers.image_directories import (
    format_relative_path,
    get_class_directory,
    list_images,
    select_classified_images,
    separate_masks,
)
from evohpo.objectives.readers.label_tables import (
    LABEL_COLUMNS,
    ImageIndex,
    LabelTable,
    find_label_table,
    read_label_table,
)
from evohpo.objectives.readers.patients import (
    detect_patient_column,
    find_named_patient_column,
    has_repeats,
    is_column_name,
)
from evohpo.objectives.readers.pixels import is_image
from evohpo.objectives.readers.text import normalize_values


@dataclass(frozen=True)
class ImageRecord:
    name: str
    # A path or an array.
    image: Any
    label: str
    patient: str | None = None
    split: str | None = None


@dataclass(frozen=True)
class ImageListing:
    source: str
    records: list[ImageRecord]
    patient_column: str | None = None
    notes: list[str] = field(default_factory=list)
    # The role of each column of the labels table.
    roles: dict[str, str] = field(default_factory=dict)
    # Open questions, which are asked together with those about the classes.
    questions: list[str] = field(default_factory=list)


def list_labelled_images(
    path: Path, target: str | None, group: str | None, default_group: str | None = None
) -> ImageListing:
    """`path` is a directory, or a labels table beside the images.

    `default_group` is the patient column to use if the table has it and `group` is not given.
    """
    root = path if path.is_dir() else path.parent
    images, masks = separate_masks(list_images(root))
    if not images:
        raise InputError(f"There are no PNG, JPEG, TIFF or DICOM images under {root}.")
    index = ImageIndex(root, images)
    table = find_label_table(index) if path.is_dir() else read_label_table(path, index)
    if table is None:
        if target or is_column_name(group):
            raise InputError(
                f"«target» and «group» name columns, but no table in {root} lists images."
            )
        rows = _read_directories(root, images)
    else:
        if not group and default_group in table.sheet:
            group = default_group
        rows = _read_table_and_directories(table, root, images, path.is_dir(), target, group)
    notes = [f"Left out {len(masks)} masks, each named after an image beside it."] if masks else []
    if left_out_count := len(images) - rows["image"].nunique():
        notes.append(f"Left out {left_out_count} images that have no label.")
    records = [_build_record(root, **row) for row in rows.to_dict("records")]
    return ImageListing(str(path), records, notes=notes, **rows.attrs)


def list_images_to_predict(
    path: Path,
    classes: Sequence[str],
    target: str | None,
    group: str | None,
    default_group: str | None,
) -> ImageListing:
    """New images need no labels. They have them if a table or class directories give them."""
    if is_image(path):
        return ImageListing(str(path), [_build_record(path.parent, path, "")])
    images = separate_masks(list_images(path))[0] if path.is_dir() else []
    directories = {part.casefold() for image in images for part in image.relative_to(path).parts}
    has_classes = not directories.isdisjoint(name.casefold() for name in classes)
    if target or is_column_name(group) or has_classes or not images:
        return list_labelled_images(path, target, group, default_group)
    table = find_label_table(ImageIndex(path, images))
    if table and _find_label_columns(table):
        return list_labelled_images(table.path, None, group, default_group)
    return ImageListing(str(path), [_build_record(path, image, "") for image in images])


def _build_record(
    root: Path, image: Path, label: str, patient: Any = None, split: Any = None
) -> ImageRecord:
    name = format_relative_path(image, root)
    directory_split = get_directory_split(PurePath(name))
    if directory_split == TEST or pd.isna(split):
        split = directory_split
    return ImageRecord(name, image, label, None if pd.isna(patient) else patient, split)


def _read_directories(root: Path, images: list[Path]) -> pd.DataFrame:
    images = select_classified_images(root, images)
    labels = [get_class_directory(format_relative_path(image, root)) for image in images]
    return pd.DataFrame({"image": images, "label": labels}).dropna()


def _read_table_and_directories(
    table: LabelTable,
    root: Path,
    images: list[Path],
    may_use_directories: bool,
    target: str | None,
    group: str | None,
) -> pd.DataFrame:
    sheet = table.sheet
    label_column = sheet.resolve_column(target, "«target»") if target else None
    splits = find_split_column(sheet, [table.file_column, label_column or ""])
    patient_column = find_named_patient_column(sheet, group, [table.file_column])
    assigned = [table.file_column, patient_column, None if splits is None else splits.name]
    others = [n for n in sheet.columns if n not in assigned and not n.startswith("unnamed_")]
    directories = {i: get_class_directory(format_relative_path(i, root)) for i in images}
    listed = pd.DataFrame({"image": table.images, "split": splits}, sheet.lines)
    if may_use_directories and not target and len(set(directories.values()) - {None}) > 1:
        listed["label"] = listed["image"].map(directories)
        _check_directories_are_classes(table, listed["label"], others)
        rows = _read_directories(root, images)
    else:
        labels = _read_labels(table, label_column, others)
        listed["label"], label_column = labels, labels.name
        rows = None
    questions = []
    if not group and not (patient_column and has_repeats(sheet.get_column(patient_column))):
        try:
            patient_column = _detect_patients(table, listed["label"], others) or patient_column
        except InputError as error:
            questions.append(str(error))
    if patient_column:
        listed["patient"] = normalize_values(sheet.get_column(patient_column))
    if rows is not None:
        is_unlisted = ~rows["image"].isin(table.images)
        if is_unlisted.any() and (patient_column or splits is not None):
            name = format_relative_path(rows["image"][is_unlisted.idxmax()], root)
            raise InputError(f"{table.path} does not give the patient or the split of {name}.")
        listed = rows.merge(listed.drop(columns="label").drop_duplicates("image"), "left", "image")
    roles = {patient_column: "group", assigned[-1]: "split", label_column: "target"}
    listed.attrs = {
        "patient_column": patient_column,
        "roles": {name: roles.get(name, "excluded") for name in sheet.columns},
        "questions": questions,
    }
    return listed


def _find_label_columns(table: LabelTable) -> list[str]:
    columns = table.sheet.columns
    if columns == ["column_1", "column_2"]:
        return [name for name in columns if name != table.file_column]
    return [name for name in columns if name in LABEL_COLUMNS]


def _read_labels(table: LabelTable, column: str | None, others: list[str]) -> pd.Series:
    candidates = [column] if column else _find_label_columns(table)
    if len(candidates) != 1:
        listed = ", ".join(candidates or others or table.sheet.columns)
        raise InputError(f"Which column of {table.path} is the class: {listed}? Give «target».")
    labels = table.sheet.get_column(candidates[0])
    if labels.isna().any():
        raise InputError(
            f"{table.path}, line {labels.isna().idxmax()}: the {labels.name} is missing."
        )
    return labels.groupby(normalize_values(labels)).transform("first")  # "Covid" is "covid".


def _check_directories_are_classes(
    table: LabelTable, directories: pd.Series, others: list[str]
) -> None:
    """The directories may be classes, or only batches."""
    if label_columns := _find_label_columns(table):
        name = label_columns[0]
        labels = normalize_values(table.sheet.get_column(name))
        pairs = pd.DataFrame({"label": labels, "directory": directories}).drop_duplicates()
        if any(pairs[side].duplicated().any() for side in pairs):
            raise InputError(
                f"The {name} in {table.path} disagrees with the directories. "
                f"Give {format_argument('target', name)} to use it."
            )
    elif others and table.path.stem.lower() != "manifest":
        raise InputError(
            f"Are the classes the directories, or a column of {table.path} ({', '.join(others)})? "
            "Call it manifest.csv for the directories, or give «target»."
        )


def _detect_patients(table: LabelTable, labels: pd.Series, names: list[str]) -> str | None:
    cells = {name: table.sheet.get_column(name) for name in names}
    columns = {name: encode_categories(column) for name, column in cells.items()}
    candidates = [name for name in names if not is_date_column(cells[name].dropna().unique())]
    columns = {"": encode_categories(labels.astype("str")), **columns}
    return detect_patient_column(columns, candidates, has_duplicates=False)
