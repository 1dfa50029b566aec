"""The paper's baseline: frozen VGG16 from ImageNet, with a new output layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import vgg16
from torchvision.transforms.functional import normalize

from evohpo.objectives.base import Probabilities
from evohpo.objectives.xray.resnet import load_weights
from evohpo.objectives.xray.training import (
    PAPER_BATCH_SIZE,
    PAPER_LEARNING_RATE,
    DeviceDataset,
    preprocess_images,
)

REPOSITORY = "timm/vgg16.tv_in1k"
EPOCHS = 20
MIN_IMAGE_SIZE = 32
IMAGENET_MEAN, IMAGENET_STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TIMM_TO_TORCHVISION_NAMES = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3"}


def load_backbone(source: str) -> nn.Module:
    """`source` is "hub", or a file with timm's or torchvision's names for the weights."""
    with torch.device("meta"):
        backbone: nn.Module = vgg16()
    backbone.get_submodule("classifier").add_module("6", nn.Identity())
    file = "" if source == "hub" else source
    weights = load_weights(
        file, REPOSITORY, "«vgg16»", backbone.state_dict(), TIMM_TO_TORCHVISION_NAMES
    )
    backbone.load_state_dict(weights, assign=True)
    return backbone.eval()


def predict_vgg_probabilities(
    backbone: nn.Module, training_data: DeviceDataset, images: Tensor
) -> Probabilities:
    backbone.to(training_data.images.device)
    features, weights = (
        _extract_features(backbone, training_data.images),
        training_data.compute_class_weights(),
    )
    head = nn.Linear(features.shape[1], len(weights)).to(features.device)
    optimizer = torch.optim.Adam(head.parameters(), PAPER_LEARNING_RATE)
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(features)), PAPER_BATCH_SIZE):
            optimizer.zero_grad()
            loss = functional.cross_entropy(
                head(features[batch]), training_data.labels[batch], weights
            )
            torch.autograd.backward(loss)
            optimizer.step()
    logits: Tensor = head(_extract_features(backbone, images.to(features.device))).detach()
    return logits.double().softmax(dim=1).cpu().numpy()


@torch.no_grad()
def _extract_features(backbone: nn.Module, images: Tensor) -> Tensor:
    image_size = max(images.shape[1], MIN_IMAGE_SIZE)
    features = []
    for batch in torch.split(images, PAPER_BATCH_SIZE):
        resized = functional.interpolate(preprocess_images(batch), image_size, mode="bilinear")
        rgb = resized.expand(-1, 3, -1, -1)
        features.append(backbone(normalize(rgb, IMAGENET_MEAN, IMAGENET_STD)))
    return torch.cat(features)
