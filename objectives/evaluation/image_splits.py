"""An image set's training, validation and test splits."""

from pathlib import Path

import numpy as np

from evohpo.objectives.base import DataSummary, Integers
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation import splits
from evohpo.objectives.readers.given_splits import TEST, VALIDATION
from evohpo.objectives.readers.image_dataset import ImageDataset, load_images
from evohpo.objectives.readers.image_sources import list_dataset
from evohpo.objectives.readers.pixels import DEFAULT_IMAGE_SIZE


def split_images(
    images: ImageDataset, seed: int, draws_test: bool = True
) -> tuple[Integers, Integers, Integers]:
    """Return training, validation and test indices, and add to the notes of `images.summary`."""
    given_splits, summary = images.given_splits, images.summary
    labels, groups = images.samples.labels, images.samples.groups
    indices, test = np.flatnonzero(given_splits != TEST), np.flatnonzero(given_splits == TEST)
    for name, count in summary.class_counts.items():
        if count < splits.FOLD_COUNT and not (given_splits == VALIDATION).any():
            example = images.samples.names[int(np.argmax(labels == summary.classes.index(name)))]
            raise InputError(
                f"Too little data: the class {name!r} has {count} images, such as {example}. "
                "Correct their label, or remove them."
            )
    if draws_test:
        indices, test = splits.split_test(given_splits, labels, groups, seed)
    given_split = splits.get_given_validation(indices, given_splits, labels, groups, summary.notes)
    if not given_split:  # A few images in a directory of their own are seldom a class.
        splits.check_class_sizes(indices, labels, groups, len(summary.classes))
    training, validation = given_split or splits.split_holdout(indices, labels, groups, seed)
    return training, validation, test


def inspect_images(
    *,
    data: str | Path | None = None,
    target: str | None = None,
    positive: str | None = None,
    group: str | None = None,
    group_pattern: str | None = None,
) -> DataSummary:
    """How a study with the default protocol reads the images."""
    listing = list_dataset(data, target, group)
    images = load_images(listing, DEFAULT_IMAGE_SIZE, positive, group, group_pattern)
    split_images(images, seed=0)
    return images.summary
