"""Selecting the samples given to `predict` that the model was not trained on."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from evohpo.objectives.base import Integers, Samples
from evohpo.objectives.readers.groups import assign_groups

SIGNIFICANCE_LEVEL = 0.001


def select_unseen_samples(members: pd.DataFrame, samples: Samples) -> tuple[Integers, Integers]:
    """Return the indices of the labelled samples to score, and their groups.

    `members` has the split, group, key and patient key of each of the study's samples.
    """
    held_out_split = "test" if (members["split"] == "test").any() else "validation"
    is_held_out = members["split"] == held_out_split
    # pandas's `isin` is ten times slower on its own string type.
    members = members.astype({"key": object, "patient": object})
    rows = pd.DataFrame({"key": samples.keys, "patient": samples.patient_keys}, dtype=object)
    rows = rows[samples.is_labelled]
    has_patient = rows["patient"] != ""
    is_trained_patient = has_patient & rows["patient"].isin(members["patient"][~is_held_out])
    # Equal rows are interchangeable, so the first of them represent the held-out ones.
    occurrence = rows.groupby("key").cumcount()
    held_out_count = _count_matches(rows["key"], members["key"][is_held_out])
    is_test_sample = occurrence < held_out_count
    if lacks_patient_ids(members, samples):
        is_scored = is_test_sample
    elif not samples.has_chance_duplicates:
        is_new = ~rows["key"].isin(members["key"]) & ~is_trained_patient
        is_scored = is_test_sample | is_new
    elif has_patient.any() and (members["patient"] != "").any():
        is_scored = ~is_trained_patient
    elif len(members) and _includes_study_rows(members["key"], rows["key"]):
        study_count = _count_matches(rows["key"], members["key"])
        is_scored = is_test_sample | (occurrence >= study_count)
    else:
        is_scored = pd.Series(True, rows.index)
    indices = rows.index[is_scored].to_numpy()
    if not len(indices):
        return indices, indices
    # Copies of one sample are one group, as they were in the study.
    stored = members[["key", "group"]].drop_duplicates().drop_duplicates("key", keep=False)
    stored_groups = rows["key"][indices].map(stored.set_index("key")["group"])
    return indices, assign_groups(stored_groups.to_numpy(), samples.groups[indices])


def lacks_patient_ids(members: pd.DataFrame, samples: Samples) -> bool:
    """Whether any sample could be a later visit, since the study's patients have several."""
    patients = members["patient"][members["patient"] != ""]
    return bool(samples.absent_patient_column and patients.duplicated().any())


def _count_matches(keys: pd.Series, study_keys: pd.Series) -> Any:
    return study_keys.value_counts().reindex(keys, fill_value=0).to_numpy()


def _includes_study_rows(study_keys: pd.Series, new_keys: pd.Series) -> bool:
    """Whether more rows match the study's than the equal rows of new patients would explain."""
    study_counts = study_keys.value_counts()
    new_counts = new_keys.value_counts()
    count_differences = new_counts.sub(study_counts, fill_value=0)
    # A file with all of the study's rows, or with nothing else, is treated as its data.
    if (count_differences >= 0).all() or (count_differences <= 0).all():
        return True
    # Good-Turing: a new row is unseen about as often as one of the study's rows is unique.
    match_probability = 1 - np.sum(study_counts == 1) / len(study_keys)
    match_count = new_keys.isin(study_counts.index).sum()
    p_value = stats.binom.sf(match_count - 1, len(new_keys), match_probability)
    return bool(p_value < SIGNIFICANCE_LEVEL)
