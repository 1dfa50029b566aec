"""The networks: the paper's CNN (section 3 and figure 1), or ResNet-18."""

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


def build_network(
    params: Params,
    n_classes: int,
    backbone_weights: dict[str, Tensor] | None = None,
    frozen_stage_count: int = 1,
) -> nn.Sequential:
    """Takes one grey channel in [0, 1] and returns logits."""
    layers: list[nn.Module] = [Standardize()] if params.get("standardize") else []
    if "backbone" in params:
        layers += build_resnet_layers(
            params["dropout"], n_classes, backbone_weights, frozen_stage_count
        )
    else:
        layers += _build_paper_layers(params, n_classes)
    return nn.Sequential(*layers)


def _build_paper_layers(params: Params, n_classes: int) -> list[nn.Module]:
    params = {"channels_1": 32, "kernel_1": 3, "pooled_size": 5, **params}
    layers: list[nn.Module] = []
    width = 1
    for block in (1, 2, 3, 4):
        channels, kernel = params[f"channels_{block}"], params[f"kernel_{block}"]
        stride = params.get(f"stride_{block}", 1)
        layers.append(nn.Conv2d(width, channels, kernel, stride, padding=kernel // 2, bias=False))
        layers.append(nn.BatchNorm2d(channels, momentum=BATCH_NORM_MOMENTUM))
        # All activations are increasing, so pooling first is equivalent, at a quarter of the cost.
        if block in POOLED_BLOCKS:
            layers.append(nn.MaxPool2d(2, ceil_mode="stride_1" in params))
        layers.append(ACTIVATIONS[params[f"activation_{block}"]]())
        width = channels
    layers += [nn.AdaptiveAvgPool2d(params["pooled_size"]), nn.Flatten()]
    width *= params["pooled_size"] ** 2
    for dense_number in (1, 2):
        output_width = params[f"width_{dense_number}"]
        layers.append(nn.Linear(width, output_width))
        width = output_width
        layers.append(ACTIVATIONS[params[f"activation_{dense_number + 4}"]]())
        layers.append(nn.Dropout(params[f"dropout_{dense_number}"]))
    return [*layers, nn.Linear(width, n_classes)]
