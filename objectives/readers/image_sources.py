"""The image sets that are not directories: MedMNIST archives, and a synthetic phantom."""

from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pooch

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.images import ImageListing, ImageRecord, list_labelled_images
from evohpo.objectives.readers.patients import is_column_name
from evohpo.objectives.readers.pixels import check_memory

PNEUMONIA_URL = "https://zenodo.org/records/10519652/files/pneumoniamnist.npz?download=1"
PNEUMONIA_CHECKSUM = "md5:28209eda62fecd6e6a2d98b1501bb15f"
PNEUMONIA_CLASSES = {"0": "normal", "1": "pneumonia"}
PNEUMONIA_SOURCE = "PneumoniaMNIST (pneumonia, not COVID-19; Yang et al. 2023, CC BY 4.0)"


def validate_path(data: object) -> str | Path:
    if not isinstance(data, str | Path):
        raise InputError(f"data is a {type(data).__name__}, but images must be given as a path.")
    return data


def list_dataset(data: str | Path | None, target: str | None, group: str | None) -> ImageListing:
    """List the images of any value of `data`."""
    path = Path("" if data is None else validate_path(data))
    if data not in (None, "phantom"):
        if not path.exists():
            raise InputError(f"There is no file or directory at {path}.")
        if path.suffix.lower() != ".npz":
            return list_labelled_images(path, target, group)
    if target or is_column_name(group):
        raise InputError("«target» and «group» name columns, but this data has no table.")
    if data == "phantom":
        return ImageListing("synthetic phantom images", generate_phantom_images())
    if data is None:
        records = read_medmnist(download_pneumonia(), PNEUMONIA_CLASSES)
        return ImageListing(PNEUMONIA_SOURCE, records)
    return ImageListing(str(path), read_medmnist(path, {}))


def download_pneumonia() -> Path:
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=15)
    pooch.get_logger().setLevel("WARNING")
    try:
        file = pooch.retrieve(
            PNEUMONIA_URL,
            PNEUMONIA_CHECKSUM,
            "pneumoniamnist.npz",
            pooch.os_cache("evohpo"),
            downloader=downloader,
        )
    except (OSError, ValueError) as error:
        cause = "checksum mismatch" if type(error) is ValueError else type(error).__name__
        raise InputError(
            f"Cannot download PneumoniaMNIST ({cause}). Give «data» a directory of images or "
            "a MedMNIST .npz file, or try «data='phantom'»."
        ) from None
    return Path(file)


def read_medmnist(path: Path, class_names: dict[str, str]) -> list[ImageRecord]:
    records = []
    try:
        with ZipFile(path) as archive:
            byte_count = sum(entry.file_size for entry in archive.infolist())
        check_memory(byte_count, f"The arrays of {path}")
        with np.load(path, allow_pickle=False) as arrays:
            arrays_by_split = {
                split: (arrays[f"{split}_images"], arrays[f"{split}_labels"])
                for split in ("train", "val", "test")
            }
    except InputError:
        raise
    except (BadZipFile, KeyError, ValueError) as error:
        raise InputError(f"{path} is not a MedMNIST archive: {error}") from None
    for split, (images, labels) in arrays_by_split.items():
        if labels.size != len(images) or images.ndim < 3 or images.shape[3:] not in ((), (3,)):
            raise InputError(f"{path} must hold 2-D images with one label each.")
        for index, (image, label) in enumerate(
            zip(images, labels.ravel().astype(str), strict=True)
        ):
            class_name = class_names.get(label, label)
            records.append(ImageRecord(f"{split}/{index}", image, class_name, None, split))
    return records


def generate_phantom_images(count: int = 200, size: int = 64) -> list[ImageRecord]:
    """Two dark ovals on a bright body. In half of the images, one oval has a hazy patch."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]

    def draw_oval(centre_x: float, centre_y: float, width: float, height: float) -> np.ndarray:
        squared_radius = ((x - centre_x) / width) ** 2 + ((y - centre_y) / height) ** 2
        intensity: np.ndarray = np.exp(-(squared_radius**2))
        return intensity

    records = []
    for index in range(count):
        offset_x, offset_y = rng.uniform(0.35, 0.5), rng.uniform(-0.1, 0.1)
        ovals = draw_oval(-offset_x, offset_y, 0.3, 0.7) + draw_oval(offset_x, offset_y, 0.3, 0.7)
        image = rng.uniform(0.6, 0.8) - 0.5 * ovals
        if is_hazy := index % 2:
            image += 0.35 * draw_oval(
                rng.choice([-offset_x, offset_x]), rng.uniform(-0.4, 0.4), 0.14, 0.14
            )
        image += rng.normal(0, 0.04, x.shape)
        pixels = (255 * np.clip(image, 0, 1)).astype(np.uint8)
        records.append(ImageRecord(f"phantom/{index}", pixels, "hazy" if is_hazy else "clear"))
    return records
