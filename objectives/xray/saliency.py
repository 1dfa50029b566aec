"""Grad-CAM (Selvaraju et al. 2017): where in an image the evidence for a class lies."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.readers.pixels import Pixels
from evohpo.objectives.xray.saved_model import Ensemble
from evohpo.objectives.xray.training import preprocess_images

IMAGES_PER_ROW, TILE_SIZE = 4, 192
HEAT_COLOR, MAX_OPACITY = np.array([255, 80, 0]), 0.6


def save_saliency_maps(
    directory: Path,
    ensemble: Ensemble,
    pixels: Pixels,
    labels: Integers,
    predicted: Integers,
    probabilities: Probabilities,
) -> list[dict[str, Any]]:
    """Draw the most confident correct and incorrect predictions. Return file names and metadata."""
    confidences = probabilities[np.arange(len(labels)), predicted]
    order = np.argsort(-confidences, kind="stable")
    # The classes alternate, or one would fill the row.
    ranks = pd.Series(order).groupby([predicted[order], (labels == predicted)[order]]).cumcount()
    order = order[np.argsort(ranks.to_numpy(), kind="stable")]
    is_correct = (labels == predicted)[order]
    records = []
    for number, index in enumerate(
        [*order[is_correct][:IMAGES_PER_ROW], *order[~is_correct][:IMAGES_PER_ROW]]
    ):
        name = f"saliency-{number}.jpg"
        heat = compute_grad_cam(ensemble, torch.from_numpy(pixels[[index]]), int(predicted[index]))
        _draw_overlay(pixels[index], heat).save(directory / name, quality=85)
        facts = {
            "label": labels[index],
            "predicted": predicted[index],
            "probability": confidences[index],
        }
        records.append({"file": name, **{key: value.item() for key, value in facts.items()}})
    return records


def compute_grad_cam(ensemble: Ensemble, image: Tensor, label: int) -> Any:
    """The members' mean map, from 0 to 1, at TILE_SIZE."""
    inputs = preprocess_images(image.to(ensemble.scale.device))
    heat = torch.zeros(TILE_SIZE, TILE_SIZE)
    for member in ensemble.eval().members:
        assert isinstance(member, nn.Sequential)
        split = next(i for i, layer in enumerate(member) if isinstance(layer, nn.AdaptiveAvgPool2d))
        features = member[:split](inputs).detach().requires_grad_()
        logits = member[split:](features)[0]
        (gradients,) = torch.autograd.grad(logits[label] - logits.mean(), features)
        # Each position keeps its own gradient (HiResCAM), as the dense layers weigh positions.
        evidence = (gradients * features).sum(dim=1, keepdim=True).relu().detach().cpu()
        heat += functional.interpolate(evidence, TILE_SIZE, mode="bilinear")[0, 0]
    return (heat / heat.max().clamp_min(1e-12)).numpy()


def _draw_overlay(pixels: Pixels, heat: Any) -> Image.Image:
    grey = np.asarray(Image.fromarray(pixels).resize((TILE_SIZE, TILE_SIZE)).convert("RGB"))
    opacity = MAX_OPACITY * heat[..., None]
    return Image.fromarray((grey * (1 - opacity) + HEAT_COLOR * opacity).astype(np.uint8))
