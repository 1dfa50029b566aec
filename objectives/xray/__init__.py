"""The chest X-ray CNN of Zhou, in PyTorch. A research tool, not a diagnostic one."""

from evohpo.objectives.errors import require_extra

require_extra(
    "xray", "torch", "torchvision", "pandas", "sklearn", "pydicom", "safetensors", "pooch"
)

from evohpo.objectives.xray.objective import XrayObjective  # noqa: E402
from evohpo.objectives.xray.recipes import increasing_channels  # noqa: E402

__all__ = ["XrayObjective", "increasing_channels"]
