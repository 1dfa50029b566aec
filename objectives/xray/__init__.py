"""The chest X-ray CNN of Zhou, in PyTorch. A research tool, not a diagnostic one."""

import os

from evohpo.objectives.errors import require_extra

require_extra(
    "xray", "torch", "torchvision", "pandas", "sklearn", "pydicom", "safetensors", "pooch"
)

# oneDNN would otherwise cache every trial's shapes, at about 5 MB a trial.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
os.environ.setdefault("LRU_CACHE_CAPACITY", "64")
# Spinning threads are many times slower beside any other busy process.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")

from evohpo.objectives.xray.objective import XrayObjective  # noqa: E402
from evohpo.objectives.xray.spaces import increasing_channels  # noqa: E402

__all__ = ["XrayObjective", "increasing_channels"]
