"""Assigning images to patients, from a labels table or from their file names."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.dicom import read_patient_id
from evohpo.objectives.readers.file_names import StemRule, infer_patients, match_group_pattern
from evohpo.objectives.readers.given_splits import TEST, get_directory_split
from evohpo.objectives.readers.images import ImageListing
from evohpo.objectives.readers.patients import has_repeats
from evohpo.objectives.readers.pixels import PILLOW_SUFFIXES, Pixels

# A rank test on fewer stems than this cannot show that they are different people.
MIN_COMPARED_STEMS, MAX_COMPARED_STEMS, CONTROL_COUNT = 10, 300, 30
MIN_Z_SCORE = 3.0


@dataclass(frozen=True)
class PatientRule:
    """How a study derives patient ids. The study stores it, so that predict reuses it."""

    column: str | None = None
    pattern: str | None = None
    stem_rule: StemRule | None = None
    # Whether the given test split numbers its patients separately.
    is_split_local: bool = False
    is_dicom: bool = False
    # Format 2 hashed each DICOM id with its issuer and with this.
    dicom_salt: str | None = None

    def extract_patients(self, listing: ImageListing, classes: list[str]) -> pd.Series:
        records = listing.records
        names = [record.name for record in records]
        if self.pattern:
            return pd.Series(
                match_group_pattern(self.pattern, names, is_required=False), dtype="str"
            )
        if self.is_dicom:
            return _read_dicom_ids(listing)["id"]
        if self.dicom_salt:
            ids = _read_dicom_ids(listing)
            texts = self.dicom_salt + ids["issuer"].fillna("") + "/" + ids["id"]
            return texts.map(lambda t: hashlib.sha256(t.encode()).hexdigest(), na_action="ignore")
        if not self.stem_rule:
            return pd.Series([record.patient for record in records], dtype="str")
        stems = pd.Series(self.stem_rule.extract_patients(names, classes), dtype="str")
        if not self.is_split_local:
            return stems
        # The data may be the test directory itself, or a class directory inside it.
        paths = (Path(*Path(listing.source, name).absolute().parts[-3:]) for name in names)
        return _scope_stems(stems, [get_directory_split(path) == TEST for path in paths])

    def to_public_json(self) -> dict[str, Any]:
        """For a model file. A stem rule holds parts of the samples' file names."""
        return PatientRule(self.column, self.pattern).to_json()

    def to_json(self) -> dict[str, Any]:
        return {
            "column": self.column,
            "pattern": self.pattern,
            "stem_rule": self.stem_rule and self.stem_rule.to_json(),
            "is_split_local": self.is_split_local,
            "is_dicom": self.is_dicom,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "PatientRule":
        stem_rule = record["stem_rule"] and StemRule.from_json(record["stem_rule"])
        return cls(
            record["column"],
            record["pattern"],
            stem_rule,
            record["is_split_local"],
            record.get("is_dicom", False),
            record.get("dicom_salt"),
        )


def assign_patients(
    listing: ImageListing, pixels: Pixels, group: str | None, pattern: str | None, notes: list[str]
) -> tuple[pd.Series, PatientRule]:
    records = pd.DataFrame(
        map(vars, listing.records), columns=["name", "label", "patient", "split"]
    )
    names = list(records["name"])
    if pattern:
        if group:
            raise InputError("Give only one of «group» and «group_pattern».")
        patients = pd.Series(match_group_pattern(pattern, names), dtype="str")
        return patients, PatientRule(pattern=pattern)
    patients = records["patient"].astype("str")
    has_files = isinstance(listing.records[0].image, Path)
    if group or not has_files or has_repeats(patients):
        return patients, PatientRule(listing.patient_column)
    dicom_ids = _resolve_issuers(_read_dicom_ids(listing))
    # An anonymiser may give every file one id, or one for each class.
    has_dicom_ids = dicom_ids.nunique() > records["label"].nunique()
    if has_dicom_ids and has_repeats(dicom_ids):
        notes.append("Patients are those of DICOM's PatientID. «group='none'» changes that.")
        return dicom_ids, PatientRule(is_dicom=True)
    stem_rule, stems = infer_patients(names, list(records["label"]))
    if listing.patient_column and not has_repeats(stems):
        return patients, PatientRule(listing.patient_column)
    if has_dicom_ids and not has_repeats(stems):
        return dicom_ids, PatientRule(is_dicom=True)
    if has_repeats(stems):
        examples = records["name"][stems == stems[stems.notna() & stems.duplicated()].iloc[0]]
        notes.append(
            f"Images whose paths share a stem, such as {' and '.join(examples[:2])}, count as one "
            "patient. «group_pattern=REGEX» or «group='none'» changes that."
        )
    is_test = records["split"] == TEST
    is_split_local = _are_different_patients(records.assign(stem=stems), is_test, pixels)
    if is_split_local:
        notes.append(
            "Some stems recur in the given test split, but those images are no more alike than "
            "any others, so they count as other patients."
        )
        stems = _scope_stems(stems, is_test)
    return stems, PatientRule(stem_rule=stem_rule, is_split_local=is_split_local)


def _read_dicom_ids(listing: ImageListing) -> pd.DataFrame:
    ids = [
        read_patient_id(image)
        if isinstance(image, Path) and image.suffix.lower() not in PILLOW_SUFFIXES
        else (None, None)
        for image in (record.image for record in listing.records)
    ]
    return pd.DataFrame(ids, columns=["id", "issuer"], dtype="str")


def _resolve_issuers(ids: pd.DataFrame) -> pd.Series:
    """Issuers distinguish the patients of one id only if every file of that id names its issuer."""
    is_complete = ids["issuer"].notna().groupby(ids["id"].fillna("")).transform("all")
    return ids["issuer"].where(is_complete, "") + "/" + ids["id"]


def _scope_stems(stems: pd.Series, is_test: Any) -> pd.Series:
    return stems.mask(np.asarray(is_test), f"{TEST}/" + stems)


def _are_different_patients(records: pd.DataFrame, is_test: pd.Series, pixels: Pixels) -> bool:
    """Whether images that share a stem are alike within the training split, but not across."""
    records = records.dropna(subset="stem").rename_axis("row").reset_index()
    is_test = is_test[records["row"]].to_numpy()
    training, test = records[~is_test], records[is_test]
    first_images = training.drop_duplicates(["stem", "label"])
    within, across = (
        _measure_similarity(others.merge(first_images, on=["stem", "label"]), training, pixels)
        for others in (training.drop(first_images.index), test)
    )
    if min(len(within), len(across)) < MIN_COMPARED_STEMS:
        return False
    # Each rank is uniform on [0, 1] by chance, with variance 1 / 12.
    z_score = (across.mean() - 0.5) * np.sqrt(12 * len(across))
    return bool(z_score < MIN_Z_SCORE and across.mean() - 0.5 < (within.mean() - 0.5) / 2)


def _measure_similarity(pairs: pd.DataFrame, controls: pd.DataFrame, pixels: Pixels) -> np.ndarray:
    """For each stem, the fraction of same-class controls that are further than its partner."""
    rng = np.random.default_rng(0)
    rows_by_label = {label: rows.to_numpy() for label, rows in controls.groupby("label")["row"]}
    ranks = []
    for pair in pairs.drop_duplicates("stem").head(MAX_COMPARED_STEMS).itertuples():
        rows = [pair.row_x, pair.row_y, *rng.choice(rows_by_label[pair.label], CONTROL_COUNT)]
        images = pixels[rows].reshape(len(rows), -1).astype(np.float32)
        partner, *others = np.abs(images[1:] - images[0]).mean(axis=1)
        ranks.append(np.mean(np.array(others) > partner))
    return np.array(ranks)
