"""ResNet-18 for grey images, and loading pretrained weights."""

from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from evohpo.objectives.errors import InputError

REPOSITORY = "timm/resnet18.a1_in1k"
FEATURE_COUNT = 512


def load_weights(
    source: str,
    repository: str,
    flag: str,
    expected: dict[str, Tensor],
    renames: dict[str, str] | None = None,
) -> dict[str, Tensor]:
    """Return tensors like `expected`, from `source` if it is a file, and else from the hub."""
    import huggingface_hub

    try:
        path = source or huggingface_hub.hf_hub_download(repository, "model.safetensors")
        is_safetensors = Path(path).suffix == ".safetensors"
        weights = load_file(path) if is_safetensors else torch.load(path, "cpu", weights_only=True)
        for old, new in (renames or {}).items():
            weights = {name.replace(old, new): tensor for name, tensor in weights.items()}
        return {name: weights[name].reshape(t.shape).to(t.dtype) for name, t in expected.items()}
    # The hub and the two file formats each raise their own exception types.
    except Exception as error:
        raise InputError(
            f"Cannot get {flag} from {source or 'the hub'} ({type(error).__name__}). "
            f"Give it the model.safetensors of {repository}."
        ) from None


def load_backbone_weights(source: str) -> dict[str, Tensor]:
    with torch.device("meta"):
        expected = _build_backbone(channel_count=3).state_dict()
    expected = {name: tensor for name, tensor in expected.items() if tensor.is_floating_point()}
    weights = load_weights(
        "" if source == "resnet18" else source, REPOSITORY, "«backbone»", expected
    )
    # A grey image has three equal channels.
    return weights | {"conv1.weight": weights["conv1.weight"].sum(dim=1, keepdim=True)}


class FrozenLayers(nn.Sequential):
    """They take no gradient, and their batch norm keeps its pretrained statistics."""

    def train(self, mode: bool = True) -> "FrozenLayers":
        return super().train(False).requires_grad_(False)


def build_resnet_layers(
    dropout: float, n_classes: int, weights: dict[str, Tensor] | None, frozen_stage_count: int
) -> list[nn.Module]:
    backbone = _build_backbone(channel_count=1)
    if weights:
        backbone.load_state_dict(weights, strict=False)
    *layers, pooling, _ = backbone.children()
    stem_size = 4
    frozen, trained = (
        layers[: stem_size + frozen_stage_count],
        layers[stem_size + frozen_stage_count :],
    )
    head = [nn.Flatten(), nn.Dropout(dropout), nn.Linear(FEATURE_COUNT, n_classes)]
    return [FrozenLayers(*frozen).eval(), *trained, pooling, *head]


def _build_backbone(channel_count: int) -> nn.Module:
    from torchvision.models import resnet18  # A slow import.

    backbone: nn.Module = resnet18()
    backbone.conv1 = nn.Conv2d(channel_count, 64, 7, stride=2, padding=3, bias=False)
    backbone.fc = nn.Identity()
    return backbone
