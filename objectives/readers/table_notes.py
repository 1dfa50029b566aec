"""The notes that tell the user how a table's columns and groups were read."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from evohpo.objectives.readers.missing_values import format_numbers
from evohpo.objectives.readers.patients import has_repeats
from evohpo.objectives.readers.table_inference import PATIENT_REASON, InferredColumns

MAX_LISTED_COLUMNS = 20


def describe_columns(columns: InferredColumns) -> Iterator[str]:
    inputs = columns.inputs
    lists = {
        "Left out columns": [f"{name} ({reason})" for name, reason in columns.exclusions.items()],
        "Read as categories": [i.name for i in inputs if i.is_categorical],
        "Rare categories count as one in": [
            f"{i.name} ({i.pooled_fraction:.0%} of the rows)" for i in inputs if i.pooled_fraction
        ],
        "Read both as numbers and as categories": [
            i.column for i in inputs if i.kind == "code_value" or (i.levels and i.kind == "number")
        ],
        "Read as a number, with an indicator of bounds such as <5": [
            i.column for i in inputs if i.kind == "bound"
        ],
        "Read as two numbers": [i.column for i in inputs if i.kind == "first"],
        "These values may be codes for unknown, so each has its own indicator": [
            f"{i.name} of {' or '.join(format_numbers(i.suspected_codes))}"
            for i in inputs
            if i.suspected_codes
        ],
    }
    for title, items in lists.items():
        shown = items if title == "Left out columns" else items[:MAX_LISTED_COLUMNS]
        suffix = f", and {len(items) - len(shown)} more" if len(shown) < len(items) else ""
        yield from [f"{title}: {', '.join(shown)}{suffix}."] if items else []
    first_inputs = {entry.column: columns.values[entry.name] for entry in reversed(inputs)}
    if missing_count := sum(np.isnan(values).sum() for values in first_inputs.values()):
        yield f"{missing_count} missing values are imputed without the test split."


def describe_groups(
    patients: pd.Series, copies: pd.Series, exclusions: dict[str, str]
) -> Iterator[str]:
    if has_repeats(patients):
        noun = "patients" if exclusions[patients.name] == PATIENT_REASON else "groups"
        yield f"Split by {patients.name} ({patients.nunique()} {noun})."
    if copy_count := copies.dropna().duplicated().sum():
        yield (
            f"Rows that repeat another's values ({copy_count}) are kept, on the same side of every "
            "split."
        )
