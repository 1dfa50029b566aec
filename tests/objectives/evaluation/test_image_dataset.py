"""Image sets that would cause leakage or wrong classes if they were read naively."""

import hashlib

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.file_names import infer_patients
from evohpo.objectives.readers.image_dataset import load_images
from evohpo.objectives.readers.image_sources import list_dataset
from evohpo.objectives.readers.pixels import decode_image

CLASSES = ["normal", "effusion"]


def write_image(path, appearance=None):
    """Images with the same `appearance` differ only by noise."""
    base, noise = (
        np.random.default_rng(list(str(seed).encode())).integers(128, size=(16, 16))
        for seed in (appearance or path, path)
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((base + noise // 8).astype(np.uint8)).save(path)


def load_dataset(data, target=None, group=None, **options):
    return load_images(list_dataset(data, target, group), 16, group=group, **options)


@pytest.fixture
def label_table(tmp_path):
    """Forty images in two batches, of twenty patients."""
    files = [f"batch{index // 20}/x{index}.png" for index in range(40)]
    for file in files:
        write_image(tmp_path / file)
    patients = np.arange(40) % 20
    return pd.DataFrame({"file": files, "label": CLASSES * 20, "patient_id": patients})


@pytest.mark.parametrize(
    "template",
    [
        "{label}/case{patient}_scan{scan}.png",
        "{label}/SERIES2-CR-{patient:04}-{scan:04}.jpeg",
        "{label}/{patient:08}_{scan:03}.png",
        "{label}/{label}-{patient} ({scan}).png",
        "{label}/P{patient}{letter}.png",
        "{label}/view{scan}_id{patient}.png",
        "{label}/{digest}_{letter}.dcm",
        "{label}/2020-0{site}-1{scan}_K{patient}.png",
        "{label}/site{site}_sub{patient:03}_{scan}.png",
        "{label}/p1{site}/p1{site}00{patient:04}/s{scan}/{digest}.png",
        "{label}/Patient{patient}Slice{scan}Axial.png",
        "{label}/1000{patient:04}{side}.png",
        "train/{label}/{digest}/study{scan}/frontal.png",
    ],
)
def test_patients_are_inferred_from_paths(template):
    fields = [
        {
            "label": CLASSES[patient % 2],
            "patient": patient,
            "scan": scan,
            "site": 1 + patient % 9,
            "side": "LRX"[scan],
            "letter": "abc"[scan],
            "digest": hashlib.sha256(b"%d" % patient).hexdigest()[:12],
        }
        for patient in range(50)
        for scan in range(3)
    ]
    _, patients = infer_patients(
        [template.format(**f) for f in fields], [f["label"] for f in fields]
    )
    assert pd.factorize(patients)[0].tolist() == [f["patient"] for f in fields]


@pytest.mark.parametrize("template", ["{0}/{1}.png", "{0}/{0}-{1}.png", "{0}/{0[0]}_{1}.png"])
def test_counters_are_not_patient_ids(template):
    classes = CLASSES * 50
    names = [template.format(label, index // 2) for index, label in enumerate(classes)]
    assert infer_patients(names, classes)[1].isna().all()


def test_group_pattern_and_group_none_override_inference(tmp_path):
    for index in range(60):
        write_image(tmp_path / CLASSES[index // 30] / f"{index}_of_{index // 2}_{index}.png")
    assert load_dataset(tmp_path, group_pattern=r"of_(\d+)").summary.group_count == 30
    assert load_dataset(tmp_path, group="none").summary.group_count == 60
    with pytest.raises(InputError, match="does not match the image"):
        load_dataset(tmp_path, group_pattern="patient")


@pytest.mark.parametrize(("are_same_patients", "expected_count"), [(True, 100), (False, 140)])
def test_stems_shared_with_test_split_are_resolved_by_image_similarity(
    tmp_path, are_same_patients, expected_count
):
    for patient in range(60):
        label = CLASSES[patient % 2]
        for scan in range(2):
            write_image(tmp_path / f"train/{label}/p{patient}_{scan}.png", f"p{patient}")
        if patient < 20:
            appearance = f"p{patient}" if are_same_patients else None
            write_image(tmp_path / f"test/{label}/p{patient}_9.png", appearance)
    assert load_dataset(tmp_path).summary.rows == expected_count


@pytest.mark.parametrize("prefix", ["", "/mnt/export/", "C:\\scans\\", "./"])
def test_paths_match_by_their_suffixes(tmp_path, label_table, prefix):
    label_table.assign(file=prefix + label_table["file"]).to_csv(tmp_path / "list.csv", index=False)
    summary = load_dataset(tmp_path / "list.csv").summary
    assert (summary.rows, summary.classes, summary.group_count) == (40, CLASSES, 20)


def test_table_matching_no_image_is_rejected(tmp_path, label_table):
    label_table.assign(file=label_table["file"].str.replace("x", "y")).to_csv(
        tmp_path / "list.csv", index=False
    )
    with pytest.raises(InputError, match="No column of"):
        load_dataset(tmp_path)


def test_unlisted_images_are_counted(tmp_path, label_table):
    label_table[:33].to_csv(tmp_path / "list.csv", index=False)
    assert (
        "Left out 7 images that have no label." in load_dataset(tmp_path / "list.csv").summary.notes
    )


def test_table_without_header_is_read(tmp_path, label_table):
    label_table[["file", "label"]].to_csv(tmp_path / "list.csv", index=False, header=False)
    assert load_dataset(tmp_path / "list.csv").summary.rows == 40


def test_unrecognised_label_column_requires_target(tmp_path, label_table):
    label_table[["file"]].assign(view=["AP", "PA"] * 20).to_csv(tmp_path / "list.csv", index=False)
    with pytest.raises(InputError, match="«target"):
        load_dataset(tmp_path / "list.csv")
    assert load_dataset(tmp_path / "list.csv", "view", positive="ap").summary.classes == [
        "PA",
        "AP",
    ]


def test_the_patient_column_can_name_the_images(tmp_path, label_table):
    table = pd.DataFrame(
        {"who": [f"x{index}" for index in range(40)], "label": label_table["label"]}
    )
    table.to_csv(tmp_path / "list.csv", index=False)
    assert all(load_dataset(tmp_path / "list.csv", group="who").samples.patient_keys)


def test_manifest_assigns_splits_to_class_directories(tmp_path):
    files = [f"{CLASSES[index % 2]}/{index}.png" for index in range(30)]
    for file in files:
        write_image(tmp_path / file)
    table = pd.DataFrame({"file": files, "Subset": ["Train"] * 22 + ["TEST"] * 8})
    table.to_csv(tmp_path / "manifest.csv", index=False)
    images = load_dataset(tmp_path)
    assert set(np.array(images.samples.names)[images.given_splits == "test"]) == set(files[22:])


@pytest.mark.parametrize("side", [9_000, 14_000])
def test_image_over_pixel_limit_is_rejected(tmp_path, side):
    Image.new("1", (side, side)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="limit of 80,000,000 pixels"):
        decode_image(tmp_path / "huge.png", 16)


def test_mask_files_are_excluded_from_samples(tmp_path):
    for index in range(20):
        for suffix in ("", "_mask"):
            write_image(tmp_path / CLASSES[index % 2] / f"scan ({index}){suffix}.png")
    summary = load_dataset(tmp_path).summary
    assert (summary.rows, summary.notes[0][:17]) == (20, "Left out 20 masks")
