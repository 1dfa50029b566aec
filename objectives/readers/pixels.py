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

from evohpo.objectives.base import MODEL_FORMAT
from evohpo.objectives.errors import InputError
from evohpo.objectives.readers import dicom, format1_pixels
from evohpo.objectives.readers.grey_levels import estimate_value_range

Pixels = NDArray[np.uint8]
PILLOW_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp"}
IMAGE_SUFFIXES = PILLOW_SUFFIXES | dicom.SUFFIXES
# Below the size at which Pillow warns of a decompression bomb.
MAX_PIXELS = 80_000_000
DEFAULT_IMAGE_SIZE = 96
TIFF_PHOTOMETRIC_TAG, WHITE_IS_ZERO = 262, 0


def is_image(path: Path) -> bool:
    if not path.is_file() or path.name == "DICOMDIR":
        return False
    # DICOM files often have a numeric name and no extension.
    return path.suffix.lower() in PILLOW_SUFFIXES or dicom.is_dicom_image(path)


def decode_images(images: list[Any], size: int, model_format: int = MODEL_FORMAT) -> Pixels:
    """Each image is a path or an array. An older model gets the grey levels that it trained on."""
    check_memory(len(images) * size * size, f"{len(images):,} images at {size} px")
    pixels = np.empty((len(images), size, size), dtype=np.uint8)
    pool = ThreadPoolExecutor(psutil.cpu_count())
    try:
        with warnings.catch_warnings(action="ignore"):
            for index, decoded in enumerate(
                pool.map(partial(decode_image, size=size, model_format=model_format), images)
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
            "«image_size»."
        )


def decode_image(source: Any, size: int, model_format: int = MODEL_FORMAT) -> Pixels:
    try:
        if not isinstance(source, Path):
            greyscale = _convert_to_greyscale(Image.fromarray(source), model_format)
        elif source.suffix.lower() in PILLOW_SUFFIXES:
            with Image.open(source) as image:
                _check_pixel_count(*image.size)
                # Pillow inverts such a TIFF only if it has 8 bits or fewer.
                is_inverted = (
                    getattr(image, "tag_v2", {}).get(TIFF_PHOTOMETRIC_TAG) == WHITE_IS_ZERO
                )
                greyscale = _convert_to_greyscale(
                    ImageOps.exif_transpose(image), model_format, is_inverted
                )
        else:
            greyscale = _read_dicom(source, model_format)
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
    image: Image.Image, model_format: int, is_inverted: bool = False
) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        if model_format == 1:
            return format1_pixels.scale_to_uint8(np.asarray(image))
        grey = _scale_to_unit_range(np.asarray(image))
        return _quantize(1 - grey if is_inverted else grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))
    return image.convert("L")


def _scale_to_unit_range(values: NDArray[Any]) -> NDArray[Any]:
    low, high = estimate_value_range(values)
    return (values.astype(np.float32) - low) / ((high - low) or 1)


def _quantize(values: NDArray[Any]) -> Image.Image:
    """NaN becomes black."""
    return Image.fromarray(
        np.rint(255 * np.nan_to_num(np.clip(values, 0, 1))).astype(np.uint8)
    ).convert("L")


def _read_dicom(path: Path, model_format: int) -> Image.Image:
    dataset = dicom.read_dataset(path)
    _check_pixel_count(dataset.Columns, dataset.Rows)
    return (
        format1_pixels.render_dicom(dataset)
        if model_format == 1
        else _quantize(dicom.render_pixels(dataset, is_version2=model_format == 2))
    )
