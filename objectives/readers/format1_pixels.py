"""The grey levels on which format-1 models were trained. Their predictions must not change."""

from typing import Any

import numpy as np
import pydicom
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut, apply_voi_lut


def scale_to_uint8(values: NDArray[Any]) -> Image.Image:
    """A 16-bit file often holds 10, 12 or 14 bits, without declaring the bit depth."""
    low, high = float(values.min()), float(values.max())
    if values.dtype.kind in "ui" and low >= 0:
        bit_depth = next(bits for bits in range(8, 66, 2) if high < 2**bits)
        low, high = 0, 2**bit_depth - 1
    scaled = (values.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return Image.fromarray(np.rint(scaled).astype(np.uint8))


def render_dicom(dataset: pydicom.Dataset) -> Image.Image:
    values = dataset.pixel_array
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        values = apply_color_lut(values, dataset)
    if values.ndim == 3:
        return scale_to_uint8(values[..., :3]).convert("L")
    if "WindowCenter" in dataset or "VOILUTSequence" in dataset or dataset.get("RescaleIntercept"):
        rescaled = apply_modality_lut(values, dataset)
        values = apply_voi_lut(rescaled, dataset).astype(float)
    greyscale = scale_to_uint8(values)
    return (
        ImageOps.invert(greyscale)
        if dataset.PhotometricInterpretation == "MONOCHROME1"
        else greyscale
    )
