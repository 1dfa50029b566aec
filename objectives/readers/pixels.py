"""Decoding images to square 8-bit greyscale arrays."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray
from PIL import Image, ImageOps

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers import dicom, format1_pixels

Pixels = NDArray[np.uint8]
PILLOW_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
IMAGE_SUFFIXES = PILLOW_SUFFIXES | dicom.SUFFIXES
# Below the size at which Pillow warns of a decompression bomb.
MAX_PIXELS = 80_000_000
PIXELS_PER_OUTLIER = 2000
TIFF_PHOTOMETRIC_TAG, WHITE_IS_ZERO = 262, 0


def is_image(path: Path) -> bool:
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    # DICOM files often have a numeric name and no extension.
    return path.suffix.lower() in PILLOW_SUFFIXES or dicom.is_dicom_image(path)


def decode_images(images: list[Any], size: int, is_format1: bool = False) -> Pixels:
    """Each image is a path or an array."""
    check_memory(len(images) * size * size, f"{len(images):,} images at {size} px")
    pixels = np.empty((len(images), size, size), dtype=np.uint8)
    pool = ThreadPoolExecutor(psutil.cpu_count())
    try:
        with warnings.catch_warnings(action="ignore"):
            for index, decoded in enumerate(
                pool.map(partial(decode_image, size=size, is_format1=is_format1), images)
            ):
                pixels[index] = decoded
    finally:
        pool.shutdown(cancel_futures=True)
    return pixels


def check_memory(required_bytes: int, description: str) -> None:
    # Splitting copies the images, and training needs memory too.
    available_bytes = psutil.virtual_memory().available // 3
    if required_bytes > available_bytes:
        raise InputError(
            f"{description} need {required_bytes / 1e9:.1f} GB of memory, and "
            f"{available_bytes / 1e9:.1f} GB is available. Use fewer images, or a smaller "
            "--image-size."
        )


def decode_image(source: Any, size: int, is_format1: bool = False) -> Pixels:
    try:
        if not isinstance(source, Path):
            greyscale = _convert_to_greyscale(Image.fromarray(source), is_format1)
        elif source.suffix.lower() in PILLOW_SUFFIXES:
            with Image.open(source) as image:
                _check_pixel_count(*image.size)
                # Pillow inverts such a TIFF only if it has 8 bits or fewer.
                is_inverted = (
                    getattr(image, "tag_v2", {}).get(TIFF_PHOTOMETRIC_TAG) == WHITE_IS_ZERO
                )
                greyscale = _convert_to_greyscale(
                    ImageOps.exif_transpose(image), is_format1, is_inverted
                )
        else:
            greyscale = _read_dicom(source, is_format1)
    # Decoders report a corrupt file with many exception types.
    except Exception as error:
        name = source if isinstance(source, Path) else "an array"
        reason = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, Image.DecompressionBombError):
            reason = f"it is over the limit of {MAX_PIXELS:,} pixels"
        raise InputError(f"Cannot read {name} as an image: {reason}") from None
    return np.asarray(greyscale.resize((size, size), Image.Resampling.BILINEAR))


def _check_pixel_count(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over the limit of {MAX_PIXELS:,} pixels")


def _convert_to_greyscale(
    image: Image.Image, is_format1: bool, is_inverted: bool = False
) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        if is_format1:
            return format1_pixels.scale_to_uint8(np.asarray(image))
        grey = _scale_to_unit_range(np.asarray(image))
        return _quantize(1 - grey if is_inverted else grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("L")


def _scale_to_unit_range(values: NDArray[Any]) -> NDArray[Any]:
    """A 16-bit file often holds 10, 12 or 14 bits, without declaring the bit depth."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    # A few hot or dead pixels must not set the whole image's brightness.
    outlier_count = min(1 + len(finite) // PIXELS_PER_OUTLIER, (len(finite) - 1) // 2)
    ranks = [outlier_count, len(finite) - 1 - outlier_count]
    low, high = map(float, np.partition(finite, ranks)[ranks])
    if values.dtype.kind in "ui" and low >= 0:
        low, high = 0, next(2**bits - 1 for bits in range(8, 66, 2) if high < 2**bits)
    return (values.astype(np.float32) - low) / ((high - low) or 1)


def _quantize(values: NDArray[Any]) -> Image.Image:
    """NaN becomes black."""
    return Image.fromarray(
        np.rint(255 * np.nan_to_num(np.clip(values, 0, 1))).astype(np.uint8)
    ).convert("L")


def _read_dicom(path: Path, is_format1: bool) -> Image.Image:
    dataset = dicom.read_dataset(path)
    _check_pixel_count(dataset.Columns, dataset.Rows)
    return (
        format1_pixels.render_dicom(dataset)
        if is_format1
        else _quantize(dicom.render_pixels(dataset))
    )
