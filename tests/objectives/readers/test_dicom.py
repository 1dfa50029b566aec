"""Grey levels and patients of DICOM and deep TIFF files."""

import sys
from pathlib import Path

import gdcm
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pydicom.data import get_testdata_file

from evohpo import InputError
from evohpo.objectives.readers.image_dataset import load_images
from evohpo.objectives.readers.image_sources import list_dataset
from evohpo.objectives.readers.pixels import decode_image, is_image

RAMP = np.linspace(0, 1000, 256).reshape(16, 16).round().astype(np.uint16)
# Without a window, the range is that of the 10 bits that the values use.
GREY, TABLE_GREY = RAMP / 1023 * 255, RAMP / 4095 * 255


def write_dicom(path, values=RAMP, has_preamble=True, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if values is not None:
        dataset.set_pixel_data(values, "MONOCHROME2", 12)
    dataset.SOPInstanceUID = uid.generate_uid()
    dataset.update(elements)
    if not has_preamble:
        del dataset.file_meta
    dataset.save_as(path, implicit_vr=not has_preamble, enforce_file_format=has_preamble)
    return path


def build_inverting_table(bit_count=16):
    table = pydicom.Dataset()
    table.LUTDescriptor = [4096, 0, bit_count]
    table.add_new("LUTData", "US", [n >> max(12 - bit_count, 0) for n in range(4095, -1, -1)])
    return [table]


def build_window_group():
    group, window = pydicom.Dataset(), pydicom.Dataset()
    window.WindowCenter, window.WindowWidth = 1000, 2000
    group.FrameVOILUTSequence = [window]
    return [group]


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ({}, GREY),
        ({"has_preamble": False}, GREY),
        ({"BitsStored": 16, "HighBit": 15}, GREY),
        ({"SharedFunctionalGroupsSequence": build_window_group()}, RAMP / 2000 * 255),
        ({"PerFrameFunctionalGroupsSequence": build_window_group()}, RAMP / 2000 * 255),
        ({"WindowCenter": 500, "WindowWidth": 0}, GREY),
        ({"RescaleSlope": None, "RescaleIntercept": None, "WindowWidth": None}, GREY),
        ({"WindowCenter": 1000, "WindowWidth": 2000}, RAMP / 2000 * 255),
        ({"RescaleSlope": -2, "RescaleIntercept": 0}, 255 - GREY),
        ({"ModalityLUTSequence": build_inverting_table()}, 255 - TABLE_GREY),
        ({"VOILUTSequence": build_inverting_table()}, 255 - TABLE_GREY),
        ({"PresentationLUTShape": "INVERSE"}, 255 - GREY),
        (
            {
                "RescaleSlope": -1,
                "RescaleIntercept": 4095,
                "WindowCenter": 2048,
                "WindowWidth": 4096,
            },
            255 - TABLE_GREY,
        ),
        ({"VOILUTSequence": build_inverting_table(bit_count=8)}, 255 - TABLE_GREY),
        (
            {"PresentationLUTShape": "INVERSE", "PhotometricInterpretation": "MONOCHROME1"},
            255 - GREY,
        ),
    ],
)
def test_dicom_rendering_conforms_to_standard(tmp_path, elements, expected):
    path = write_dicom(tmp_path / "1", **elements)
    assert is_image(path)
    np.testing.assert_allclose(decode_image(path, 16), expected, atol=1.1)


def test_padding_is_black_at_either_polarity(tmp_path):
    path = write_dicom(tmp_path / "a.dcm", PhotometricInterpretation="MONOCHROME1")
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "US", 0)
    dataset.save_as(path)
    assert decode_image(path, 16)[0, :2].tolist() == [0, 254]


@pytest.mark.parametrize(
    ("dtype", "outlier"), [("uint16", 65535), ("float32", np.nan), ("float32", 1e9)]
)
def test_outlier_pixel_does_not_affect_other_pixels(dtype, outlier):
    values = RAMP.astype(dtype)
    values[8, 8] = outlier
    differences = decode_image(values, 16).astype(int) - decode_image(RAMP.astype(dtype), 16)
    assert np.sum(np.abs(differences) > 2) <= 1


def test_16_bit_tiff_supports_white_is_zero(tmp_path):
    Image.fromarray(RAMP).save(path := tmp_path / "a.tif", tiffinfo={262: 0})
    np.testing.assert_allclose(decode_image(path, 16), 255 - decode_image(RAMP, 16), atol=1)


def test_voi_table_with_a_negative_first_value_applies_under_implicit_vr(tmp_path):
    (table,) = build_inverting_table()
    table.LUTDescriptor = [4096, 2**16 - 1024, 16]
    elements = {"RescaleSlope": 1, "RescaleIntercept": -1024, "VOILUTSequence": [table]}
    path = write_dicom(tmp_path / "a.dcm", has_preamble=False, **elements)
    np.testing.assert_allclose(decode_image(path, 16), 255 - TABLE_GREY, atol=1.1)


@pytest.mark.parametrize(
    "codec", ["JPEGLosslessProcess14_1", "JPEGLSLossless", "JPEG2000Lossless", "RLELossless"]
)
def test_codec_decodes_without_the_gpl_decoder(tmp_path, monkeypatch, codec):
    reader, change, writer = (
        gdcm.ImageReader(),
        gdcm.ImageChangeTransferSyntax(),
        gdcm.ImageWriter(),
    )
    reader.SetFileName(str(write_dicom(tmp_path / "plain.dcm", RAMP.repeat(4, 0).repeat(4, 1))))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(getattr(gdcm.TransferSyntax, codec)))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path := tmp_path / "compressed.dcm"))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    decoder = pydicom.pixels.get_decoder(pydicom.dcmread(path).file_meta.TransferSyntaxUID)
    assert decoder.is_encapsulated
    monkeypatch.delitem(decoder._available, "pylibjpeg", raising=False)
    assert (decode_image(path, 64) == decode_image(tmp_path / "plain.dcm", 64)).all()


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_dcmtk.dcm", "JPGExtended.dcm"])
def test_lossy_jpeg_decodes(name):
    assert np.ptp(decode_image(Path(get_testdata_file(name, download=False)), 32)) > 50


def test_12_bit_jpeg_error_names_required_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "libjpeg", None)
    with pytest.raises(InputError, match=r"evohpo\[jpeg12\]"):
        decode_image(Path(get_testdata_file("JPGExtended.dcm", download=False)), 32)


@pytest.mark.parametrize("sop_class", [uid.SegmentationStorage, uid.RTDoseStorage])
def test_mask_or_dose_map_is_not_an_image(tmp_path, sop_class):
    assert not is_image(write_dicom(tmp_path / "a.dcm", SOPClassUID=sop_class))


@pytest.mark.parametrize(("issuers", "patient_count"), [(["A", None], 8), (["A", "B"], 16)])
def test_patient_id_is_split_only_by_distinct_explicit_issuers(tmp_path, issuers, patient_count):
    rng = np.random.default_rng(0)
    for index in range(32):
        (directory := tmp_path / ["normal", "ill"][index % 2]).mkdir(exist_ok=True)
        elements = {"PatientID": f"P{index % 8}", "IssuerOfPatientID": issuers[index // 16]}
        write_dicom(
            directory / f"{index}.dcm", rng.integers(4096, size=(16, 16), dtype="u2"), **elements
        )
    assert load_images(list_dataset(tmp_path, None, None), 16).summary.group_count == patient_count


def test_patient_ids_are_read_from_dicom_and_dose_report_is_ignored(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(24):
        directory = tmp_path / ["normal", "ill"][index % 2]
        directory.mkdir(exist_ok=True)
        values = rng.integers(4096, size=(16, 16), dtype=np.uint16)
        write_dicom(directory / f"{index}.dcm", values, PatientID=f"SECRET{index % 8}")
    write_dicom(directory / "dose.dcm", None, SOPClassUID=uid.XRayRadiationDoseSRStorage)
    images = load_images(list_dataset(tmp_path, None, None), 16)
    assert (images.summary.rows, images.summary.group_count) == (24, 8)
    assert "secret" not in repr(images).casefold()
