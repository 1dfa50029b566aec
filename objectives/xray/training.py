"""Training on images that stay on the device. One code path serves CPU and GPU."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from evohpo.objectives.base import Integers, Params, Probabilities
from evohpo.objectives.readers.pixels import Pixels
from evohpo.objectives.xray.augmentation import to_channels_last
from evohpo.objectives.xray.devices import configure_kernels, has_bfloat16

PAPER_BATCH_SIZE, PAPER_LEARNING_RATE = 16, 5e-4
BATCH_SIZE = 32
WARM_UP_FRACTION = 0.2
PIXELS_PER_EVALUATION_BATCH = 2**18


@dataclass(frozen=True)
class DeviceDataset:
    # Bytes, or the cached outputs of frozen layers.
    images: Tensor
    labels: Tensor

    @classmethod
    def from_arrays(cls, device: torch.device, pixels: Pixels, labels: Integers) -> "DeviceDataset":
        return cls(torch.from_numpy(pixels).to(device), torch.from_numpy(labels).to(device))

    def compute_class_weights(self) -> Tensor:
        """N / (classes x m): the paper's equation 1, for any number of classes."""
        counts = torch.bincount(self.labels)
        return len(self.labels) / (len(counts) * counts)


@dataclass(frozen=True)
class Schedule:
    epochs: int
    images_per_epoch: int
    augment: Callable[[Tensor], Tensor] | None
    batch_size: int = BATCH_SIZE
    # Otherwise the learning rate is constant.
    is_one_cycle: bool = True
    # Batch norm would learn noise from a last batch of two or three images.
    has_equal_batches: bool = True


def preprocess_images(images: Tensor) -> Tensor:
    return to_channels_last(images / 255) if images.dtype == torch.uint8 else images


def train_epochs(
    network: nn.Module, params: Params, data: DeviceDataset, schedule: Schedule
) -> Iterator[int]:
    """Yield each epoch's number."""
    device = data.images.device
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    batch_size, peak_rate = schedule.batch_size, params["learning_rate"]
    trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        trainable, peak_rate, weight_decay=params["weight_decay"], fused=True
    )
    weights, use_bfloat16 = data.compute_class_weights(), has_bfloat16(device)
    step, step_count = 0, schedule.epochs * math.ceil(schedule.images_per_epoch / batch_size)
    for epoch, indices in enumerate(_draw_epochs(data, schedule), start=1):
        network.train()
        equal_batches = indices.tensor_split(math.ceil(len(indices) / batch_size))
        for batch in (
            equal_batches if schedule.has_equal_batches else torch.split(indices, batch_size)
        ):
            step += 1
            if schedule.is_one_cycle:
                factor = _get_one_cycle_factor(step / (step_count + 1))
                optimizer.param_groups[0]["lr"] = peak_rate * factor
            inputs = preprocess_images(data.images[batch])
            if schedule.augment:
                inputs = schedule.augment(inputs)
            with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
                loss: Any = functional.cross_entropy(network(inputs), data.labels[batch], weights)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        yield epoch


def _draw_epochs(data: DeviceDataset, schedule: Schedule) -> Iterator[Tensor]:
    """Every image is drawn once before any is drawn again."""
    device, count = data.images.device, schedule.images_per_epoch
    pending = torch.empty(0, dtype=torch.long, device=device)
    for _ in range(schedule.epochs):
        while len(pending) < count:
            pending = torch.cat([pending, torch.randperm(len(data.labels)).to(device)])
        indices, pending = pending[:count], pending[count:]
        yield indices


def _get_one_cycle_factor(progress: float) -> float:
    if progress < WARM_UP_FRACTION:
        return progress / WARM_UP_FRACTION
    return (1 + math.cos(math.pi * (progress - WARM_UP_FRACTION) / (1 - WARM_UP_FRACTION))) / 2


@torch.no_grad()
def apply_network(network: nn.Module, images: Tensor, batched: bool = False) -> Tensor:
    """Unless `batched`, predict each image alone in float32, so that order affects no result.

    The images reach the network's device one batch at a time.
    """
    device = next(network.eval().parameters()).device
    batch_size = max(BATCH_SIZE, PIXELS_PER_EVALUATION_BATCH // images[0].numel()) if batched else 1
    with (
        torch.autocast(device.type, torch.bfloat16, enabled=batched and has_bfloat16(device)),
        configure_kernels(device, is_exact=not batched),
    ):
        batches = torch.split(images, batch_size)
        return torch.cat(
            [network(preprocess_images(batch.to(device))).float() for batch in batches]
        )


def predict_probabilities(
    network: nn.Module, images: Tensor, batched: bool = False
) -> Probabilities:
    return apply_network(network, images, batched).double().softmax(dim=1).cpu().numpy()
