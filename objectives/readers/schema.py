"""How a table becomes a model's inputs. The schema is stored inside the model file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from zipfile import ZipFile

import numpy as np
import pandas as pd

from evohpo.objectives.base import DEFAULT_THRESHOLD, MODEL_FORMAT
from evohpo.objectives.errors import InputError, check_format, convert_model_errors
from evohpo.objectives.readers.columns import NumberReader, expand_values
from evohpo.objectives.readers.drift import check_categories, check_range
from evohpo.objectives.readers.missing_values import mask_missing_values
from evohpo.objectives.readers.numbers import split_bounds
from evohpo.objectives.readers.sheets import Sheet
from evohpo.objectives.readers.target import TargetEncoding

# Keras ignores the entries of its archive that it does not know.
ARCHIVE_ENTRY = "evohpo.json"
MAX_ENCODED_CELLS = 100_000_000

Kind = Literal["number", "code", "category", "bound", "first", "second", "code_value", "word"]


@dataclass(frozen=True)
class Input:
    """One number of the model's input row.

    Its `kind` says what that number is:
        number: The cell's number.
        code: The cell's number, which only names a category.
        category: The cell's index in `categories`, or their count for a pooled value.
        bound: -1 for a cell such as <0.01, 1 for >60 or 90+, and otherwise 0.
        first, second: That number of a cell such as 120/80.
        code_value: The number that a code such as 038.9 spells, or NaN.
        word: For a cell such as ND among numbers, its index in `categories`, and otherwise NaN.
    """

    name: str
    column: str
    kind: Kind = "number"
    categories: list[str] = field(default_factory=list)
    # The fraction of the rows whose rare categories count as one.
    pooled_fraction: float = 0.0
    # The few values that the number takes. Each has an indicator.
    levels: list[float] = field(default_factory=list)
    # Each has an indicator, and is left out of the number's scale.
    suspected_codes: list[float] = field(default_factory=list)
    # The number's scale, which determines whether a new 1.020 is 1.02 or 1020.
    median: float = 0.0
    unit: str = ""
    # Cells that have no number, and are the categories of a second input.
    words: list[str] = field(default_factory=list)

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("category", "code", "word")

    @property
    def encoded_width(self) -> int:
        return 1 + len(self.categories) + len(self.levels) + len(self.suspected_codes)

    def name_level(self, value: float) -> str:
        if not self.categories:
            return f"{value:g}"
        return [*self.categories, "a rare value"][int(value)]

    def read_values(self, cells: pd.Series, reader: NumberReader) -> Any:
        if self.kind in ("number", "code"):
            numbers = cells.mask(cells.str.casefold().isin(self.words)) if self.words else cells
            return reader.read_numbers(numbers, "number", self.median, self.unit)
        if self.kind in ("first", "second"):
            return reader.read_numbers(cells, self.kind, self.median)
        codes, distinct = cells.factorize()
        if self.kind == "bound":
            return expand_values(split_bounds(distinct)[1], codes)
        if self.kind == "code_value":
            return expand_values(pd.to_numeric(distinct, errors="coerce"), codes)
        indices = self.find_categories(distinct)
        return expand_values(
            indices.fillna(len(self.categories)) if self.pooled_fraction else indices, codes
        )

    def find_categories(self, cells: pd.Index) -> pd.Series:
        """Return each cell's index in `categories`, or NaN."""
        known = pd.Series(range(len(self.categories)), pd.Index(self.categories, dtype="str"))
        # pandas saves 3 as 3.0 beside a missing value.
        spellings = [
            cells,
            cells.str.casefold(),
            cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True),
        ]
        indices = pd.Series(np.nan, range(len(cells)))
        for spelling in spellings:
            indices = indices.fillna(pd.Series(spelling).map(known))
        # A spreadsheet saves 038.90 as 38.9. Among pooled codes, that could be another one.
        known.index = pd.to_numeric(known.index, errors="coerce")
        known = known[known.index.notna() & ~known.index.duplicated(keep=False)]
        if indices.isna().any() and len(known) and not self.pooled_fraction:
            return indices.fillna(pd.Series(pd.to_numeric(cells, errors="coerce")).map(known))
        return indices


@dataclass(frozen=True)
class Schema:
    inputs: list[Input]
    target: TargetEncoding
    # Whether the columns allow so few combinations that equal rows can be different patients.
    has_chance_duplicates: bool = False
    # By column, the values that mean unknown.
    missing_values: dict[str, list[str]] = field(default_factory=dict)
    patient_column: str | None = None
    is_patient_stem: bool = False
    id_columns: list[str] = field(default_factory=list)
    # The rest is known once the model is trained.
    threshold: float = DEFAULT_THRESHOLD
    ranges: dict[str, list[float]] = field(default_factory=dict)
    network_count: int = 1
    # The linear model's share of the ensemble, and its terms if it is the whole model.
    linear_share: float = 0.0
    effects: list[dict[str, Any]] = field(default_factory=list)
    # The indices of the inputs that the model reads, if screening has left out others.
    used_inputs: list[int] | None = None
    format: int = MODEL_FORMAT
    # Only format 2 has these: by split, the hashes of the study's samples.
    sample_keys: dict[str, list[str]] = field(default_factory=dict)

    @property
    def columns(self) -> list[str]:
        """The table's columns that the inputs come from."""
        return list(dict.fromkeys(entry.column for entry in self.inputs))

    def read_features(self, sheet: Sheet) -> tuple[pd.DataFrame, list[str]]:
        """Return the model's inputs for new data, and warnings. An unseen category is missing."""
        if absent := [name for name in self.columns if name not in sheet]:
            raise InputError(f"The model needs these columns too: {', '.join(absent)}.")
        reader, features, warnings = NumberReader(sheet, self.format), {}, []
        for entry in self.inputs:
            is_dash_value = "-" in entry.categories if entry.kind == "category" else None
            cells = sheet.get_column(entry.column, is_dash_value)
            features[entry.name] = values = read_input(entry, cells, reader, self.missing_values)
            warnings += self._check_values(entry, cells, values)
        return pd.DataFrame(features, sheet.lines, copy=False), warnings

    def _check_values(self, entry: Input, cells: pd.Series, values: Any) -> list[str]:
        if np.isnan(values).all() and cells.isna().all():
            return [f"The column {entry.name!r} is empty, so all its values are imputed."]
        if entry.kind == "category":
            is_unseen = (
                values == len(entry.categories) if entry.pooled_fraction else np.isnan(values)
            )
            return check_categories(cells, is_unseen & cells.notna(), entry.pooled_fraction)
        if entry.kind == "code":
            return check_categories(cells, ~np.isnan(values) & ~np.isin(values, entry.levels), 0)
        values = np.where(np.isin(values, entry.suspected_codes), np.nan, values)
        warnings = check_range(entry.name, values, self.ranges.get(entry.name, []))
        is_exact = not any(i.kind == "bound" and i.column == entry.column for i in self.inputs)
        if entry.kind == "number" and is_exact and cells.str.contains(r"^[<>≤≥]|\+$").any():
            warnings.append(f"Bounds such as <5 in {entry.name!r} count as their numbers.")
        return warnings

    def get_fingerprint_text(self) -> str:
        """The exact text that format 1 hashed. A change would rename every stored study."""
        record, target = self.to_json(), self.target
        columns, text_values, codes = (record[key] for key in ("columns", "text_values", "codes"))
        suffix = json.dumps(record["suspected_codes"]) if record["suspected_codes"] else ""
        if len(target.class_values) != 2:
            items = [columns, text_values, codes, target.column, target.class_values]
            return json.dumps(items) + suffix
        negative, positive = target.class_values
        return (
            f"Schema(columns={columns}, text_values={text_values}, codes={codes}, "
            f"outcome=Outcome(column={target.column!r}, negative={negative}, "
            f"positive={positive}), coarse={self.has_chance_duplicates}){suffix}"
        )

    def to_json(self) -> dict[str, Any]:
        target, inputs = self.target, self.inputs
        return {
            "format": MODEL_FORMAT,
            "columns": [i.name for i in inputs],
            "derived": {i.name: [i.column, i.kind] for i in inputs if i.name != i.column},
            "text_values": {i.name: i.categories for i in inputs if i.kind in ("category", "word")},
            "pooled": {i.name: i.pooled_fraction for i in inputs if i.pooled_fraction},
            "codes": {i.name: i.levels for i in inputs if i.kind == "code"},
            "levels": {i.name: i.levels for i in inputs if i.levels and i.kind != "code"},
            "suspected_codes": {i.name: i.suspected_codes for i in inputs if i.suspected_codes},
            "words": {i.name: i.words for i in inputs if i.words},
            "units": {i.name: i.unit for i in inputs if i.unit},
            "medians": {i.name: i.median for i in inputs if i.median},
            "outcome": {
                "column": target.column,
                "classes": target.class_values,
                "spellings": target.spellings,
                "label_separator": target.label_separator,
                "time_column": target.time_column,
                "times": target.times,
            },
            "coarse": self.has_chance_duplicates,
            "missing_values": self.missing_values,
            "patient_column": self.patient_column,
            "is_patient_stem": self.is_patient_stem,
            "id_columns": self.id_columns,
            "decision_threshold": self.threshold,
            "ranges": self.ranges,
            "network_count": self.network_count,
            "linear_share": self.linear_share,
            "effects": self.effects,
            "used_inputs": self.used_inputs,
        }

    def save(self, model_path: Path) -> None:
        with ZipFile(model_path, "a") as archive:
            archive.writestr(ARCHIVE_ENTRY, json.dumps(self.to_json()))

    @classmethod
    def load(cls, model_path: Path) -> "Schema":
        with convert_model_errors(model_path):
            with ZipFile(model_path) as archive:
                record = json.loads(archive.read(ARCHIVE_ENTRY))
            check_format(record["format"], MODEL_FORMAT, model_path)
            target = record["outcome"]
            is_format1 = record["format"] == 1
            return cls(
                inputs=[_load_input(name, record) for name in record["columns"]],
                target=TargetEncoding(
                    target["column"],
                    [target["negative"], target["positive"]] if is_format1 else target["classes"],
                    target.get("spellings", {}),
                    target.get("label_separator"),
                    target.get("time_column"),
                    target.get("times", []),
                ),
                has_chance_duplicates=record["coarse"],
                missing_values=record.get("missing_values", {}),
                patient_column=record.get("patient_column"),
                is_patient_stem=record.get("is_patient_stem", False),
                id_columns=record.get("id_columns", []),
                threshold=record.get("decision_threshold", DEFAULT_THRESHOLD),
                ranges=record.get("ranges", {}),
                network_count=record.get("network_count", 1),
                linear_share=record.get("linear_share", 0.0),
                effects=record.get("effects", []),
                used_inputs=record.get("used_inputs"),
                format=record["format"],
                sample_keys=record.get("sample_keys", {}),
            )


def read_input(
    entry: Input, cells: pd.Series, reader: NumberReader, missing_values: dict[str, list[str]]
) -> Any:
    """Convert cells to an input's values. Both a study and `predict` use this function."""
    values = entry.read_values(cells, reader)
    if entry.kind in ("number", "code"):  # 99.90 is not the text 99.9, but is that number.
        return mask_missing_values(values, missing_values.get(entry.column, []))
    return values


def _load_input(name: str, record: dict[str, Any]) -> Input:
    def get_entry(key: str, default: Any) -> Any:
        return record.get(key, {}).get(name, default)

    is_code = name in record["codes"]
    kind = "category" if name in record["text_values"] else "code" if is_code else "number"
    source = get_entry("derived", [name, kind])
    return Input(
        name,
        column=source[0],
        kind=source[1],
        categories=get_entry("text_values", []),
        pooled_fraction=get_entry("pooled", 0.0),
        levels=get_entry("codes" if is_code else "levels", []),
        suspected_codes=get_entry("suspected_codes", []),
        median=get_entry("medians", 0.0),
        unit=get_entry("units", ""),
        words=get_entry("words", []),
    )
