"""Listing a directory's images, and reading classes and splits from its layout."""

import os
import re
from pathlib import Path, PurePath

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.given_splits import TEST, parse_split_name
from evohpo.objectives.readers.pixels import is_image

HIDDEN_PREFIXES = (".", "__MACOSX", "~$", "evohpo-results")
MASK_SUFFIX = re.compile(r"(?i)[ _.-](mask|seg|segmentation|dose)([_-]?\d+)?$")


def list_entries(directory: Path) -> list[Path]:
    visible = (entry for entry in directory.iterdir() if not entry.name.startswith(HIDDEN_PREFIXES))
    # Segmentation masks are often in the same directory as the images.
    return sorted(entry for entry in visible if entry.name.lower() != "masks")


def list_images(directory: Path) -> list[Path]:
    images = []
    for entry in list_entries(directory):
        if entry.is_dir():
            images += list_images(entry)
        elif is_image(entry):
            images.append(entry)
    return images


def separate_masks(files: list[Path]) -> tuple[list[Path], list[Path]]:
    """Return the images, and the masks, such as 7_mask.png beside 7.png."""
    stems = {(file.parent, file.stem) for file in files}
    masks = {
        file
        for file in files
        if MASK_SUFFIX.search(file.stem) and (file.parent, MASK_SUFFIX.sub("", file.stem)) in stems
    }
    return [file for file in files if file not in masks], sorted(masks)


def format_relative_path(path: Path, root: Path) -> str:
    """Bytes that are not UTF-8 become escapes, so that the name can be stored and printed."""
    return os.fsencode(path.relative_to(root).as_posix()).decode(errors="backslashreplace")


def get_class_directory(name: str) -> str | None:
    return next((part for part in PurePath(name).parts[:-1] if not parse_split_name(part)), None)


def select_classified_images(root: Path, images: list[Path]) -> list[Path]:
    """Return the images in class directories, under the split directories if there are any."""
    parents = [entry for entry in _list_directories(root) if parse_split_name(entry.name)]
    directories = {directory for image in images for directory in image.parents}
    class_directories = set()
    for parent in parents or [root]:
        children = _list_directories(parent)
        if not children and (parent == root or parse_split_name(parent.name) != TEST):
            raise InputError(
                f"{parent} has no class directories, and no labels table lists its images."
            )
        if empty := [child for child in children if child not in directories]:
            raise InputError(f"The class directory {empty[0]} is empty: it has no images.")
        class_directories.update(children)
    return [image for image in images if not class_directories.isdisjoint(image.parents)]


def _list_directories(directory: Path) -> list[Path]:
    return [entry for entry in list_entries(directory) if entry.is_dir()]
