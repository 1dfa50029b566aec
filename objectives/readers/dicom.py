"""DICOM files: which are images, their patients, and their pixels as a viewer shows them."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels.processing import (
    apply_color_lut,
    apply_modality_lut,
    apply_windowing,
)

from evohpo.objectives.errors import require_extra
from evohpo.objectives.readers.grey_levels import estimate_value_range

SUFFIXES = {".dcm", ".dicom"}
# Without its preamble, a file starts with a low element of group 2 or 8.
BARE_HEADERS = (b"\x02\x00\x00\x00", b"\x02\x00\x01\x00", b"\x08\x00")
# By whether the encoding is implicit, and little-endian.
TRANSFER_SYNTAXES = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
OPTIONAL_KEYWORDS = [
    "RescaleSlope",
    "RescaleIntercept",
    "WindowCenter",
    "WindowWidth",
    "VOILUTFunction",
]
# These have pixel data, but it is a mask or a map of a quantity.
NON_IMAGE_MODALITIES, NON_IMAGE_CLASSES = (
    ("SEG", "RTDOSE"),
    ("Segmentation", "RT Dose", "Map Storage"),
)
# An enhanced image keeps its window and its rescaling in these macros (PS3.3 C.7.6.16).
FUNCTIONAL_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
GREY_LEVEL_MACROS = ("PixelValueTransformationSequence", "FrameVOILUTSequence")


def is_dicom_image(path: Path) -> bool:
    """A dose report or a presentation state is not. A corrupt file is, so that it is reported."""
    has_suffix = path.suffix.lower() in SUFFIXES
    with path.open("rb") as file:
        head = file.read(132)
    is_declared = has_suffix or head[128:] == b"DICM"
    if not is_declared and not head.startswith(BARE_HEADERS):
        return False
    header = _read_header(path, ["Rows", "SOPClassUID", "Modality"])
    class_name = getattr(header.get("SOPClassUID"), "name", "")
    is_map = any(name in class_name for name in NON_IMAGE_CLASSES)
    if is_map or header.get("Modality") in NON_IMAGE_MODALITIES:
        return False
    return "Rows" in header or (is_declared and (not class_name or "Image Storage" in class_name))


def read_patient_id(path: Path) -> tuple[str | None, str | None]:
    """Return the id and its issuer. Both are optional."""
    keywords = ["PatientID", "IssuerOfPatientID"]
    header = _read_header(path, keywords)
    patient_id, issuer = (str(header.get(keyword) or "").strip() or None for keyword in keywords)
    return patient_id, issuer


def _read_header(path: Path, keywords: list[Any]) -> pydicom.Dataset:
    try:
        with warnings.catch_warnings(action="ignore"):
            return pydicom.dcmread(
                path, stop_before_pixels=True, force=True, specific_tags=keywords
            )
    except Exception:  # Decoding the pixels reports the error.
        return pydicom.Dataset()


def read_dataset(path: Path) -> pydicom.Dataset:
    dataset = pydicom.dcmread(path, defer_size="1 MB", force=True)
    if "Rows" not in dataset:
        raise ValueError("it has no DICOM image")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise ValueError("it has several frames")
    if "TransferSyntaxUID" not in dataset.file_meta:
        encoding: Any = dataset.original_encoding
        dataset.file_meta.TransferSyntaxUID = TRANSFER_SYNTAXES[encoding]
    is_jpeg = dataset.file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit
    if is_jpeg and dataset.BitsStored > 8:
        require_extra("jpeg12", "libjpeg")
    return dataset


def render_pixels(dataset: pydicom.Dataset, is_version2: bool) -> NDArray[Any]:
    """Grey or RGB from 0 to 1, by PS3.4 N.2: the modality LUT, the VOI LUT, then polarity.

    Models of format 2 trained without the functional groups, a signed table, or the range that
    the values really use, and their predictions must not change.
    """
    stored = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        colors = apply_color_lut(stored, dataset)[..., :3]
        return np.asarray(colors / (255 if colors.max() < 256 else 65535))
    if stored.ndim == 3:
        return np.asarray(stored[..., :3] / (2**dataset.BitsStored - 1))
    if not is_version2:
        _copy_functional_groups(dataset)
    _remove_unusable_elements(dataset)
    is_padding = _find_padding(dataset, stored)
    values = apply_modality_lut(stored, dataset)
    if dataset.get("VOILUTSequence"):
        low, high = _get_table_range(dataset.VOILUTSequence[0])
        # pydicom's `apply_voi` would wrap the index of a long 8-bit table.
        entries, first_value = (
            _read_entries(dataset.VOILUTSequence[0]),
            dataset.VOILUTSequence[0].LUTDescriptor[1],
        )
        # Under implicit VR, nothing but the input's range says that this value is signed.
        if not is_version2 and first_value >= 2**15 and _get_declared_range(dataset, stored)[0] < 0:
            first_value -= 2**16
        values = entries.take(np.rint(values).astype(np.int64) - first_value, mode="clip")
    elif "WindowWidth" in dataset:
        low, high = apply_windowing(np.array([-1e30, 1e30]), dataset)
        values = apply_windowing(values, dataset)
    elif is_version2 or dataset.get("ModalityLUTSequence") or np.all(is_padding):
        low, high = _get_declared_range(dataset, stored)
    else:  # BitsStored is only an upper bound.
        extremes = np.array(estimate_value_range(stored[~is_padding]))
        low, high = sorted(apply_modality_lut(extremes, dataset))
    grey = (values.astype(np.float32) - low) / ((high - low) or 1)
    # MONOCHROME1 and INVERSE both specify the same inversion.
    if (
        dataset.PhotometricInterpretation == "MONOCHROME1"
        or dataset.get("PresentationLUTShape") == "INVERSE"
    ):
        grey = 1 - grey
    return np.where(is_padding, 0, grey)


def _copy_functional_groups(dataset: pydicom.Dataset) -> None:
    """Make the one frame's window and rescaling those of the dataset."""
    for group in (item for keyword in FUNCTIONAL_GROUPS for item in dataset.get(keyword) or []):
        for macro in (item for keyword in GREY_LEVEL_MACROS for item in group.get(keyword) or []):
            for element in macro:
                dataset.add(element)


def _remove_unusable_elements(dataset: pydicom.Dataset) -> None:
    for keyword in OPTIONAL_KEYWORDS:
        if keyword in dataset and dataset[keyword].is_empty:
            del dataset[keyword]
    if "RescaleSlope" in dataset or "RescaleIntercept" in dataset:
        dataset.RescaleSlope = dataset.get("RescaleSlope") or 1
        dataset.RescaleIntercept = dataset.get("RescaleIntercept") or 0
    width = np.ravel(dataset.get("WindowWidth", 0))[0]
    if "WindowCenter" not in dataset or width <= 0:
        dataset.pop("WindowWidth", None)
    elif width < 1 and dataset.get("VOILUTFunction", "LINEAR") == "LINEAR":
        dataset.VOILUTFunction = "LINEAR_EXACT"


def _read_entries(item: pydicom.Dataset) -> NDArray[Any]:
    if not isinstance(item.LUTData, bytes):
        return np.array(item.LUTData)
    return np.frombuffer(
        item.LUTData, "u1" if len(item.LUTData) == item.LUTDescriptor[0] else "<u2"
    )


def _get_table_range(item: pydicom.Dataset) -> tuple[float, float]:
    """A table often declares 16 bits, and fills only 10 or 12 of them."""
    entries = _read_entries(item)
    return 0, 2 ** min(max(int(entries.max()).bit_length(), 8), item.LUTDescriptor[2]) - 1


def _get_declared_range(dataset: pydicom.Dataset, stored: NDArray[Any]) -> tuple[float, float]:
    if dataset.get("ModalityLUTSequence"):
        return _get_table_range(dataset.ModalityLUTSequence[0])
    if stored.dtype.kind == "f":
        extremes = np.array([np.nanmin(stored), np.nanmax(stored)])
    else:
        size = 2**dataset.BitsStored
        extremes = np.array([0, size - 1]) - (size // 2 if dataset.PixelRepresentation else 0)
    low, high = sorted(apply_modality_lut(extremes, dataset))
    return low, high


def _find_padding(dataset: pydicom.Dataset, stored: NDArray[Any]) -> Any:
    if (value := dataset.get("PixelPaddingValue")) is None:
        return np.zeros(stored.shape, bool)
    limit = dataset.get("PixelPaddingRangeLimit")
    # A signed value may have been written as an unsigned one.
    bounds = np.array([value, value if limit is None else limit]).astype(stored.dtype)
    return (stored >= bounds.min()) & (stored <= bounds.max())
