import hashlib
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import optuna
import pydicom
import pytest
from PIL import Image

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers import image_sources
from evohpo.objectives.readers.groups import subsample_indices
from evohpo.objectives.readers.pixels import decode_image, decode_images
from evohpo.objectives.xray import XrayObjective
from evohpo.objectives.xray.prediction import ImageModel

GRADIENT_IMAGE = (np.add.outer(np.arange(48) * 4, np.arange(64)) * 255 // 251).astype(np.uint8)


def write_dicom(path, values, photometric):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, 12)
    dataset.save_as(path, enforce_file_format=True)


def write_rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GRADIENT_IMAGE)).save(path, exif=exif, quality=98)


GRADIENT_12_BIT = GRADIENT_IMAGE.astype(np.uint16) * 16
WRITERS = {
    "sixteen.png": Image.fromarray(GRADIENT_IMAGE.astype(np.uint16) * 257).save,
    "twelve.TIF": Image.fromarray(GRADIENT_12_BIT).save,
    "float.tiff": Image.fromarray(GRADIENT_IMAGE.astype(np.float32) / 255).save,
    "rgba.PNG": Image.fromarray(GRADIENT_IMAGE).convert("RGBA").save,
    "palette.png": Image.fromarray(GRADIENT_IMAGE).convert("P").save,
    "cmyk.JPG": Image.fromarray(GRADIENT_IMAGE).convert("CMYK").save,
    "rotated.jpeg": write_rotated,
    "plain.dcm": partial(write_dicom, values=GRADIENT_12_BIT, photometric="MONOCHROME2"),
    "inverted.DCM": partial(write_dicom, values=4095 - GRADIENT_12_BIT, photometric="MONOCHROME1"),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_decodes_to_the_same_pixels(name, tmp_path):
    WRITERS[name](tmp_path / name)
    actual, expected = decode_image(tmp_path / name, 32), decode_image(GRADIENT_IMAGE, 32)
    assert np.abs(actual.astype(int) - expected).max() <= 3


def write_images(image_directory, names):
    image_directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        seed_text = f"{image_directory.parent.name}{image_directory.name}{name}"
        rng = np.random.default_rng(list(seed_text.encode()))
        pixels = rng.integers(256, size=(16, 16), dtype=np.uint8)
        Image.fromarray(pixels).save(image_directory / f"{name}.png")


@pytest.fixture
def image_directory(tmp_path):
    for label in ("ill", "well"):
        write_images(tmp_path / label, range(30))
    return tmp_path


def create_objective(data, **options):
    return XrayObjective(data=data, image_size=16, **options)


def get_names_by_split(objective):
    names = objective.dataset.samples.names
    return [[names[index] for index in indices] for indices in objective.split_indices.values()]


def test_non_image_files_are_ignored_and_duplicates_are_grouped(image_directory):
    expected = create_objective(image_directory)
    for extra_file in (".DS_Store", "ill/._0.png", "ill/Thumbs.db", "well/notes.txt"):
        (image_directory / extra_file).write_bytes(b"\0junk")
    with_extra_files = create_objective(image_directory)
    assert (with_extra_files.dataset.summary.rows, with_extra_files.dataset.summary.classes) == (
        60,
        ["well", "ill"],
    )
    assert get_names_by_split(with_extra_files) == get_names_by_split(expected)
    assert with_extra_files.dataset.summary.fingerprint == expected.dataset.summary.fingerprint
    shutil.copy(image_directory / "ill/3.png", image_directory / "ill/z_copy.png")
    with_copy = create_objective(image_directory).dataset.summary
    assert (with_copy.rows, with_copy.group_count) == (61, expected.dataset.summary.group_count)


@pytest.mark.parametrize(("column", "options"), [("Patient ID", {}), ("who", {"group": "who"})])
def test_no_patient_spans_two_splits(image_directory, column, options):
    patient_by_file = {
        f"{label}/{n}.png": f"{label}{n // 3}" for label in ("ill", "well") for n in range(30)
    }
    lines = [
        f"file;{column}",
        *(f"{file};{patient_id}" for file, patient_id in patient_by_file.items()),
    ]
    (image_directory / "manifest.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    patients_by_split = [
        {patient_by_file[name] for name in names}
        for names in get_names_by_split(create_objective(image_directory, **options))
    ]
    assert sum(map(len, patients_by_split)) == len(set.union(*patients_by_split)) == 20


def test_given_splits_are_kept_and_leaked_images_are_dropped(tmp_path):
    for split, count in [("Train", 12), ("valid", 4), ("test", 3)]:
        for label in "abc":
            write_images(tmp_path / split / label, range(count))
    shutil.copy(tmp_path / "test/a/0.png", tmp_path / "Train/a/leak.png")
    names_by_split = get_names_by_split(create_objective(tmp_path))
    assert [{name.split("/")[0] for name in names} for names in names_by_split] == [
        {"Train"},
        {"valid"},
        {"test"},
    ]
    assert list(map(len, names_by_split)) == [36, 12, 9]


def test_kaggle_layout_is_read(tmp_path):
    write_images(tmp_path / "train", range(40))
    write_images(tmp_path / "test", range(5))
    (tmp_path / "y_train.csv").write_text(
        "id,infection\n" + "".join(f"{n},{n % 2}\n" for n in range(40))
    )
    (tmp_path / "sample_submission.csv").write_text("id,infection\n0,0\n1,0\n")
    for data in (tmp_path, tmp_path / "y_train.csv"):
        images = create_objective(data).dataset.samples
        assert dict(zip(images.names, images.labels, strict=True)) == {
            f"train/{n}.png": n % 2 for n in range(40)
        }


def test_conflict_between_table_and_class_directories_requires_target(image_directory):
    rows = "".join(f"{label}/{n}.png,{n % 2}\n" for label in ("ill", "well") for n in range(30))
    for name, header, expected_message in [
        ("metadata", "sex", "Are the classes"),
        ("manifest", "label", "disagrees"),
    ]:
        (image_directory / f"{name}.csv").write_text(f"file,{header}\n{rows}")
        with pytest.raises(InputError, match=expected_message):
            create_objective(image_directory)
        assert create_objective(image_directory, target=header).dataset.summary.classes == [
            "0",
            "1",
        ]


def test_row_number_column_is_not_the_file_column(tmp_path):
    write_images(tmp_path, range(40))
    rows = "".join(f"{n},{39 - n}.png,{n % 2}\n" for n in range(40))
    (tmp_path / "labels.csv").write_text(f"number,filename,label\n{rows}")
    samples = create_objective(tmp_path).dataset.samples
    assert (samples.names[0], samples.labels[0]) == ("39.png", 0)


def write_medmnist(path):
    rng, arrays = np.random.default_rng(0), {}
    for split, count in [("train", 20), ("val", 6), ("test", 8)]:
        arrays[f"{split}_images"] = rng.integers(256, size=(count, 28, 28), dtype=np.uint8)
        arrays[f"{split}_labels"] = np.arange(count)[:, None] % 2
    np.savez_compressed(path, **arrays)


def test_default_data_is_cached_and_its_checksum_verified(tmp_path, monkeypatch):
    write_medmnist(tmp_path / "set.npz")
    monkeypatch.setattr(image_sources.pooch, "os_cache", lambda _: tmp_path / "cache")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(
            image_sources, "PNEUMONIA_URL", f"http://127.0.0.1:{server.server_port}/set.npz"
        )
        with pytest.raises(InputError, match="checksum"):
            create_objective(None)
        digest = hashlib.md5((tmp_path / "set.npz").read_bytes()).hexdigest()
        monkeypatch.setattr(image_sources, "PNEUMONIA_CHECKSUM", f"md5:{digest}")
        assert list(map(len, get_names_by_split(create_objective(None)))) == [20, 6, 8]
        server.shutdown()
    assert "not COVID-19" in create_objective(None).dataset.summary.source
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(InputError, match="«data='phantom'"):
        create_objective(None)


@pytest.mark.parametrize(
    ("corrupt", "expected_message"),
    [
        (
            lambda image_directory: (image_directory / "ill/7.png").write_bytes(b"\x89PNG cut"),
            r"7\.png",
        ),
        (lambda image_directory: (image_directory / "rare").mkdir(), "rare is empty"),
        (lambda image_directory: shutil.rmtree(image_directory / "ill"), "two classes"),
        (
            lambda image_directory: write_images(image_directory / "rare", range(3)),
            "Too little data",
        ),
        (
            lambda image_directory: (image_directory / "manifest.csv").write_text(
                "file,patient_id\nill/0.png,1\n"
            ),
            "ill/1.png",
        ),
    ],
)
def test_invalid_directory_raises_input_error(image_directory, corrupt, expected_message):
    corrupt(image_directory)
    with pytest.raises(InputError, match=expected_message):
        create_objective(image_directory)


def test_dataset_exceeding_memory_is_rejected_before_decoding():
    with pytest.raises(InputError, match="GB of memory"):
        decode_images([None] * 5_000_000, 1024)


def test_normal_class_is_negative(image_directory):
    (image_directory / "well").rename(image_directory / "normal")
    assert create_objective(image_directory).dataset.summary.classes == ["normal", "ill"]


def test_subsample_indices_preserves_rare_class():
    labels, rows = np.repeat([0, 1, 2], [500, 7, 500]), np.arange(3, 1007)
    sampled_indices = subsample_indices(107, rows, labels, seed=0)
    assert np.bincount(labels[sampled_indices]).tolist() == [50, 7, 50]
    assert set(sampled_indices) < set(rows)
    assert (subsample_indices(2000, rows, labels, seed=0) == rows).all()


def test_labels_are_case_insensitive(image_directory):
    rows = "".join(
        f"{label}/{n}.png,{label.upper() if n % 2 else label}\n"
        for label in ("ill", "well")
        for n in range(30)
    )
    (image_directory / "labels.csv").write_text(f"file,label\n{rows}")
    assert sorted(create_objective(image_directory / "labels.csv").dataset.summary.classes) == [
        "ill",
        "well",
    ]


def test_unknown_split_name_raises_input_error(image_directory):
    (image_directory / "labels.csv").write_text(
        "file,label,split\nill/0.png,a,train\nwell/0.png,b,later\n"
    )
    with pytest.raises(InputError, match="Line 3, column 'split': the split 'later'"):
        create_objective(image_directory / "labels.csv")


def test_predict_matches_classes_case_insensitively_and_in_default_archive(
    image_directory, tmp_path_factory
):
    output_directory = tmp_path_factory.mktemp("out")
    (image_directory / "well").rename(image_directory / "normal")
    (image_directory / "ill").rename(image_directory / "pneumonia")
    objective = create_objective(image_directory, epochs=1)
    model = objective.fit_final(optuna.create_study().ask(objective.space).params, output_directory)
    (image_directory / "pneumonia").rename(image_directory / "Pneumonia")
    result = ImageModel(model).predict(image_directory)
    assert result.samples.labels.tolist() == [1] * 30 + [0] * 30
    arrays = {"images": np.zeros((2, 16, 16), np.uint8), "labels": np.array([0, 1])}
    np.savez(
        output_directory / "set.npz",
        **{f"{s}_{n}": a for s in ("train", "val", "test") for n, a in arrays.items()},
    )
    result = ImageModel(model).predict(output_directory / "set.npz")
    assert result.samples.labels.tolist() == [0, 1] * 3
