"""Random changes of geometry and contrast, on a batch. No flips: a chest is asymmetric."""

import math

import torch
from torch import Tensor
from torch.nn import functional

MAX_RADIANS, MAX_SHIFT, MAX_GAMMA = 0.2, 0.075, 1.65
# The side of the region that is shown, as a fraction of the image's.
MIN_ZOOM, MAX_ZOOM = 0.65, 1.15


def augment_strongly(inputs: Tensor) -> Tensor:
    draws = torch.rand(6, len(inputs), device=inputs.device)
    zooms = MIN_ZOOM + (MAX_ZOOM - MIN_ZOOM) * draws[:2]
    angles, shifts, gammas = (2 * draws[2:] - 1).split([1, 2, 1])  # type: ignore[no-untyped-call]
    moved = _transform(inputs, MAX_RADIANS * angles[0], zooms, MAX_SHIFT * shifts)
    exponents = torch.exp(math.log(MAX_GAMMA) * gammas).view(-1, 1, 1, 1)
    # Several times faster than `pow` with a tensor of exponents.
    return moved.clamp_min_(1e-6).log_().mul_(exponents).exp_()


def augment_mildly(inputs: Tensor) -> Tensor:
    """For the paper's protocol: up to 10 degrees, 10% of scale and 5% of the side."""
    draws = torch.rand(4, len(inputs), device=inputs.device) * 2 - 1
    return _transform(
        inputs, 0.175 * draws[0], (1 + 0.1 * draws[1]).expand(2, -1), 0.05 * draws[2:]
    )


def _transform(inputs: Tensor, radians: Tensor, zooms: Tensor, shifts: Tensor) -> Tensor:
    cosine, sine = torch.cos(radians), torch.sin(radians)
    # The grid spans two units.
    rows = [
        zooms[0] * cosine,
        -zooms[1] * sine,
        2 * shifts[0],
        zooms[0] * sine,
        zooms[1] * cosine,
        2 * shifts[1],
    ]
    matrices = torch.stack(rows, dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(inputs.shape), align_corners=False)
    moved = functional.grid_sample(inputs, grid, padding_mode="border", align_corners=False)
    return to_channels_last(moved[:, 0])


def to_channels_last(images: Tensor) -> Tensor:
    # With one channel, only the strides tell PyTorch that the layout is channels-last.
    return images.unsqueeze(3).permute(0, 3, 1, 2)
