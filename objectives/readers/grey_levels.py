"""The range of an image's values, where its file declares no window."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PIXELS_PER_OUTLIER = 2000


def estimate_value_range(values: NDArray[Any]) -> tuple[float, float]:
    """A 16-bit file often holds 10, 12 or 14 bits, without declaring the bit depth."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values.ravel()
    # A few hot or dead pixels must not set the whole image's brightness.
    outlier_count = min(1 + len(finite) // PIXELS_PER_OUTLIER, (len(finite) - 1) // 2)
    ranks = [outlier_count, len(finite) - 1 - outlier_count]
    low, high = map(float, np.partition(finite, ranks)[ranks])
    if values.dtype.kind in "ui" and low >= 0:
        return 0, next(2**bits - 1 for bits in range(8, 66, 2) if high < 2**bits)
    return low, high
