"""Finding the table that lists a directory's images, and matching its rows to them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.image_directories import format_relative_path, list_entries
from evohpo.objectives.readers.patients import PATIENT_COLUMN
from evohpo.objectives.readers.pixels import IMAGE_SUFFIXES
from evohpo.objectives.readers.sheets import Sheet, read_sheet
from evohpo.objectives.readers.text import normalize_text

TABLE_SUFFIXES = {".csv", ".tsv", ".xlsx"}
LABEL_COLUMNS = ["label", "labels", "class", "target", "diagnosis", "infection"]
# A smaller file cannot list enough images, so its errors are not reported.
MIN_TABLE_BYTES = 60
PREDICTIONS_HEADER = ["sample", "label", "predicted"]
IMAGE_SUFFIX = re.compile(f"({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES)))})$", re.IGNORECASE)


@dataclass(frozen=True)
class LabelTable:
    path: Path
    sheet: Sheet
    file_column: str
    # One for each row.
    images: list[Path]


class ImageIndex:
    """Images by each suffix of their paths, with and without the extension."""

    def __init__(self, root: Path, images: list[Path]) -> None:
        self.root = root
        self._images: dict[str, set[Path]] = defaultdict(set)
        for image in images:
            for suffix in _list_path_suffixes(format_relative_path(image, root)):
                self._images[suffix].add(image)
                self._images[IMAGE_SUFFIX.sub("", suffix)].add(image)

    def match(self, name: str) -> set[Path]:
        """Return the images that share the longest path suffix with `name`."""
        for suffix in _list_path_suffixes(name):
            # A table often keeps the extension that its images had before a conversion.
            if images := self._images.get(suffix) or self._images.get(IMAGE_SUFFIX.sub("", suffix)):
                return images
        return set()


def find_label_table(index: ImageIndex) -> LabelTable | None:
    """Return the table in the root directory that lists images. An unrelated one is ignored."""
    paths = [path for path in list_entries(index.root) if path.suffix.lower() in TABLE_SUFFIXES]
    # The paper's Kaggle set also has a sample submission.
    if named := [path for path in paths if path.stem.lower() in ("manifest", "y_train")]:
        return read_label_table(named[0], index)
    paths = [p for p in paths if p.stat().st_size > MIN_TABLE_BYTES or "label" in p.stem.lower()]
    sheets = {path: read_sheet(path) for path in paths}
    sheets = {path: s for path, s in sheets.items() if s.columns[:3] != PREDICTIONS_HEADER}
    listings = [path for path, sheet in sheets.items() if _find_file_column(sheet, index)]
    listings = listings or list(_find_text_listings(index))
    # A table of labels that matches no image is reported, not ignored.
    listings = listings or [path for path, sheet in sheets.items() if _describes_samples(sheet)]
    if len(listings) > 1:
        names = ", ".join(path.name for path in listings)
        raise InputError(f"Several tables list the images ({names}). Give one of them as «data».")
    return read_label_table(listings[0], index) if listings else None


def read_label_table(path: Path, index: ImageIndex) -> LabelTable:
    sheet = read_sheet(path)
    column = _find_file_column(sheet, index)
    if column is None:
        raise InputError(
            f"No column of {path} names the images under {index.root}. Correct its paths, or "
            "move the table away if it is unrelated."
        )
    images = []
    names: dict[Path, str] = {}
    for line, name in sheet.get_column(column).fillna("").items():
        matches = index.match(name)
        if len(matches) > 1:  # y_train.csv means train/7.png, not test/7.png.
            matches = {m for m in matches if m.parent.name.lower() in path.stem.lower()} or matches
        if len(matches) != 1:
            raise InputError(f"{path}, line {line}: {len(matches)} images are called {name!r}.")
        (image,) = matches
        if names.setdefault(image, name).casefold() != name.casefold():
            raise InputError(
                f"{path}, line {line}: {name!r} and {names[image]!r} both match only {image}."
            )
        images.append(image)
    return LabelTable(path, sheet, column, images)


def _find_text_listings(index: ImageIndex) -> Iterator[Path]:
    """Most .txt files are prose, so one that is not a table is ignored."""
    for path in list_entries(index.root):
        with suppress(InputError):
            if path.suffix.lower() == ".txt" and _find_file_column(read_sheet(path), index):
                yield path


def _list_path_suffixes(name: str) -> list[str]:
    parts = normalize_text(name).casefold().replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _describes_samples(sheet: Sheet) -> bool:
    """Whether a table has a column of image files, or many rows of labels or patients."""
    head = sheet.get_head(100)
    cells = (cell for name in head.columns for cell in head.get_column(name).dropna())
    has_sample_column = any(n in LABEL_COLUMNS or PATIENT_COLUMN.fullmatch(n) for n in head.columns)
    return any(map(IMAGE_SUFFIX.search, cells)) or (has_sample_column and len(sheet) >= 20)


def _find_file_column(sheet: Sheet, index: ImageIndex) -> str | None:
    """The column that names most images.

    A row counter can match their stems by accident. So names with an extension win a tie, and
    an unnamed column loses it.
    """
    ranks = {}
    for name in sheet.columns:
        values = sheet.get_column(name).dropna().unique()
        match_count = sum(bool(index.match(value)) for value in values)
        has_extension = any(map(IMAGE_SUFFIX.search, values))
        if match_count > len(sheet) / 2 or (match_count and has_extension):
            ranks[name] = match_count, has_extension, not name.startswith("unnamed_")
    tied = [name for name in ranks if ranks[name] == max(ranks.values())]
    matches = {
        tuple(frozenset(index.match(value)) for value in sheet.get_column(name).fillna(""))
        for name in (tied if len(tied) > 1 else [])
    }
    if len(matches) > 1:
        raise InputError(f"The columns {' and '.join(tied)} both name images. Keep only one.")
    return next(iter(tied), None)
