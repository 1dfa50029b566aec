"""A trial: a short training on small images, scored on perturbed validation images."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from evohpo.objectives.base import EpochCallback, Params
from evohpo.objectives.evaluation.class_metrics import compute_balanced_log_loss
from evohpo.objectives.xray import training
from evohpo.objectives.xray.network import build_network
from evohpo.objectives.xray.recipes import Recipe
from evohpo.objectives.xray.training import DeviceDataset, Schedule

# In a trial, only ResNet's last stage trains, on the cached outputs of the others.
FROZEN_STAGE_COUNT = 3
# The standardisation and the frozen stages.
CACHED_LAYER_COUNT = 2


class TrialTrainer:
    def __init__(
        self,
        training_data: DeviceDataset,
        validation_data: DeviceDataset,
        schedule: Schedule,
        recipe: Recipe,
        backbone_weights: dict[str, Tensor] | None,
    ) -> None:
        self._recipe, self._backbone_weights = recipe, backbone_weights
        self._n_classes = int(training_data.labels.max()) + 1
        self._scores_accuracy = recipe.score == "accuracy"
        # Unperturbed validation images are so similar to the training images that scores saturate.
        if not self._scores_accuracy:
            validation_data = perturb_dataset(validation_data, schedule)
        if backbone_weights:
            frozen = self._build_network({"dropout": 0})[:CACHED_LAYER_COUNT].to(
                training_data.images.device
            )
            order = torch.randperm(len(training_data.labels))[
                : schedule.epochs * schedule.images_per_epoch
            ]
            # The first image of each class keeps the class weights finite.
            first_class_indices = np.unique(training_data.labels.cpu(), return_index=True)[1]
            order = torch.from_numpy(np.union1d(order, first_class_indices))
            subset = DeviceDataset(training_data.images[order], training_data.labels[order])
            training_data, validation_data = (
                replace(data, images=training.apply_network(frozen, data.images, batched=True))
                for data in (perturb_dataset(subset, schedule), validation_data)
            )
            schedule = replace(schedule, augment=None)
        self._training_data, self._validation_data, self._schedule = (
            training_data,
            validation_data,
            schedule,
        )

    def train(self, params: Params, on_epoch_end: EpochCallback) -> tuple[float, nn.Module]:
        """Return the last epoch's score."""
        params = {**self._recipe.fixed_params, **params}
        network = self._build_network(params)
        if self._backbone_weights:
            network = network[CACHED_LAYER_COUNT:]
        score = math.inf
        for epoch in training.train_epochs(network, params, self._training_data, self._schedule):
            if epoch == self._schedule.epochs or not self._scores_accuracy:
                score = self._score_network(network)
            on_epoch_end(epoch, score)
            if math.isnan(score):
                break
        return score, network

    def _build_network(self, params: Params) -> nn.Sequential:
        architecture = self._recipe.architecture
        return build_network(
            architecture, params, self._n_classes, self._backbone_weights, FROZEN_STAGE_COUNT
        )

    def _score_network(self, network: nn.Module) -> float:
        probabilities = training.predict_probabilities(
            network, self._validation_data.images, batched=True
        )
        labels = self._validation_data.labels.cpu().numpy()
        if np.isnan(probabilities).any():
            return math.nan
        if self._scores_accuracy:
            return float(np.mean(probabilities.argmax(axis=1) == labels))
        return compute_balanced_log_loss(labels, probabilities)


def perturb_dataset(data: DeviceDataset, schedule: Schedule) -> DeviceDataset:
    if not schedule.augment:
        return data
    batches = map(training.preprocess_images, torch.split(data.images, training.BATCH_SIZE))
    images = [(schedule.augment(batch)[:, 0] * 255).round().to(torch.uint8) for batch in batches]
    return replace(data, images=torch.cat(images))
