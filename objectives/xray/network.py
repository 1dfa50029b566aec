"""The networks: the paper's CNN (section 3 and figure 1), or ResNet-18."""

from dataclasses import dataclass

from torch import Tensor, nn

from evohpo.objectives.base import Params
from evohpo.objectives.xray.resnet import build_resnet_layers

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "leaky_relu": nn.LeakyReLU}
POOLED_BLOCKS = (1, 3, 4)
# At PyTorch's default 0.1, the running statistics lag for several epochs and mislead the pruner.
BATCH_NORM_MOMENTUM = 0.25


class Standardize(nn.Module):
    """Gives each image a mean of 0 and a deviation of 1, whatever its exposure."""

    def forward(self, inputs: Tensor) -> Tensor:
        centred = inputs - inputs.mean(dim=(2, 3), keepdim=True)
        return centred * (centred.square().mean(dim=(2, 3), keepdim=True) + 1e-5).rsqrt()


@dataclass(frozen=True)
class Architecture:
    """Network settings that are not hyperparameters. The defaults are the paper's."""

    backbone: str | None = None
    standardizes_inputs: bool = False
    first_stride: int = 1
    # Whether a pooling layer keeps an odd last row and column.
    pools_partial_windows: bool = False
    pooled_size: int = 5


def build_network(
    architecture: Architecture,
    params: Params,
    n_classes: int,
    backbone_weights: dict[str, Tensor] | None = None,
    frozen_stage_count: int = 1,
) -> nn.Sequential:
    """Takes one grey channel in [0, 1] and returns logits."""
    layers: list[nn.Module] = [Standardize()] if architecture.standardizes_inputs else []
    if architecture.backbone:
        layers += build_resnet_layers(
            params["dropout"], n_classes, backbone_weights, frozen_stage_count
        )
    else:
        layers += _build_paper_layers(architecture, params, n_classes)
    return nn.Sequential(*layers)


def _build_paper_layers(
    architecture: Architecture, params: Params, n_classes: int
) -> list[nn.Module]:
    params = {"channels_1": 32, "kernel_1": 3, **params}
    layers: list[nn.Module] = []
    width = 1
    for block in (1, 2, 3, 4):
        channels, kernel = params[f"channels_{block}"], params[f"kernel_{block}"]
        stride = architecture.first_stride if block == 1 else 1
        layers.append(nn.Conv2d(width, channels, kernel, stride, padding=kernel // 2, bias=False))
        layers.append(nn.BatchNorm2d(channels, momentum=BATCH_NORM_MOMENTUM))
        # All activations are increasing, so pooling first is equivalent, at a quarter of the cost.
        if block in POOLED_BLOCKS:
            layers.append(nn.MaxPool2d(2, ceil_mode=architecture.pools_partial_windows))
        layers.append(ACTIVATIONS[params[f"activation_{block}"]]())
        width = channels
    layers += [nn.AdaptiveAvgPool2d(architecture.pooled_size), nn.Flatten()]
    width *= architecture.pooled_size**2
    for dense_number in (1, 2):
        output_width = params[f"width_{dense_number}"]
        layers.append(nn.Linear(width, output_width))
        width = output_width
        layers.append(ACTIVATIONS[params[f"activation_{dense_number + 4}"]]())
        layers.append(nn.Dropout(params[f"dropout_{dense_number}"]))
    return [*layers, nn.Linear(width, n_classes)]
