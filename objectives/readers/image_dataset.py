"""A decoded set of images, with its labels and groups."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.base import DataSummary, Integers, Samples, name_task
from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.classes import order_classes
from evohpo.objectives.readers.given_splits import TEST, VALIDATION
from evohpo.objectives.readers.groups import assign_groups, find_split_overlap
from evohpo.objectives.readers.image_patients import PatientRule, assign_patients
from evohpo.objectives.readers.images import ImageListing
from evohpo.objectives.readers.patients import has_repeats, hash_patient_ids
from evohpo.objectives.readers.pixels import Pixels, decode_images
from evohpo.objectives.readers.questions import Questions


@dataclass(frozen=True)
class ImageDataset:
    pixels: Pixels
    samples: Samples
    # The split that the data assigns to each image, or an empty string.
    given_splits: np.ndarray
    patient_rule: PatientRule
    summary: DataSummary

    @property
    def class_labels(self) -> list[str]:
        return self.summary.classes

    @property
    def private_record(self) -> dict[str, Any]:
        return {"patient_rule": self.patient_rule.to_json()}


def hash_images(pixels: Pixels, labels: Integers) -> list[str]:
    return [
        hashlib.sha256(b"%d" % label + image.tobytes()).hexdigest()[:16]
        for image, label in zip(pixels, labels, strict=True)
    ]


def load_images(
    listing: ImageListing,
    size: int,
    positive: str | None = None,
    group: str | None = None,
    group_pattern: str | None = None,
) -> ImageDataset:
    records, notes = listing.records, list(listing.notes)
    names = {record.label for record in records}
    if len(names) < 2:
        raise InputError(f"{listing.source} needs two classes or more, but has: {', '.join(names)}")
    classes, questions = sorted(names), Questions()
    with questions.collect():
        classes = order_classes(names, positive)
    for text in listing.questions:
        questions.add(text)
    questions.raise_if_any()
    pixels = decode_images([record.image for record in records], size)
    patients, patient_rule = assign_patients(listing, pixels, group, group_pattern, notes)
    # These columns, as CSV, are the fingerprint.
    rows = pd.DataFrame(
        {
            "content": hash_images(pixels, np.zeros(len(pixels), np.intp)),
            "label": [classes.index(record.label) for record in records],
            "split": [record.split or "" for record in records],
        }
    )
    rows["group"] = assign_groups(rows["content"], patients)
    rows = _drop_split_overlap(rows, notes)
    # `predict` may get only some of an id's files, so a DICOM patient's key has no issuer.
    ids = patient_rule.extract_patients(listing, classes) if patient_rule.is_dicom else patients
    patients = patients[rows.index]
    counts = Counter(rows["label"])
    notes.append("Classes: " + ", ".join(f"{c} ({counts[n]})" for n, c in enumerate(classes)) + ".")
    for label, name in enumerate(classes):
        if label not in rows["label"][rows["split"] != TEST].to_numpy():
            raise InputError(f"The class {name!r} has no distinct images to train on.")
    group_count = rows["group"].nunique()
    if has_repeats(patients):
        notes.append(f"Split by patient ({group_count} patients).")
    pixels, labels = pixels[rows.index], rows["label"].to_numpy(np.intp)
    samples = Samples(
        names=[records[index].name for index in rows.index],
        keys=hash_images(pixels, labels),
        labels=labels,
        is_labelled=np.ones(len(labels), bool),
        groups=rows["group"].to_numpy(np.intp),
        patient_keys=hash_patient_ids(ids[rows.index]),
    )
    fingerprint = hashlib.sha256(rows.to_csv(index=False).encode()).hexdigest()[:16]
    summary = DataSummary(
        source=listing.source,
        rows=len(rows),
        fingerprint=fingerprint,
        task=name_task(len(classes)),
        classes=classes,
        group_count=group_count,
        notes=notes,
        class_counts={name: counts[label] for label, name in enumerate(classes)},
        roles=listing.roles,
    )
    return ImageDataset(pixels, samples, rows["split"].to_numpy(str), patient_rule, summary)


def _drop_split_overlap(rows: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Keep duplicates in one group. Drop only images that would leak into a given split."""
    precedence = rows["split"].map({TEST: 2, VALIDATION: 1}).fillna(0).to_numpy()
    is_overlapping = find_split_overlap(precedence, rows["group"].to_numpy())
    if count := is_overlapping.sum():
        notes.append(
            f"Left out {count} images whose patient or contents are also in a held-out split."
        )
    rows = rows[~is_overlapping]
    if count := rows.duplicated("content").sum():
        notes.append(
            f"{count} images are copies of another. All are kept, on one side of every split."
        )
    if count := (rows.groupby("content")["label"].transform("nunique") > 1).sum():
        notes.append(f"{count} images appear under two classes. Check their labels.")
    return rows
