"""Training the final ensemble, and calibrating it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from evohpo.objectives.base import Integers, Params, Probabilities
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.calibration import fit_calibration
from evohpo.objectives.xray import training
from evohpo.objectives.xray.network import Architecture, build_network
from evohpo.objectives.xray.recipes import Recipe
from evohpo.objectives.xray.saved_model import Ensemble
from evohpo.objectives.xray.search import perturb_dataset
from evohpo.objectives.xray.training import DeviceDataset, Schedule

MAX_FINAL_EPOCHS = 60
# With `epochs`, the final model trains this many times as long as a trial.
FINAL_EPOCH_FACTOR = 3
# The validation images held out from the final training, and the minimum per class.
CALIBRATION_SIZE, MIN_CALIBRATION_CLASS_SIZE = 500, 20


def select_calibration_images(
    validation: Integers, labels: Integers, groups: Integers, seed: int
) -> Integers:
    """Whole patients of the validation split. The rest of it joins the final training."""
    priorities = np.random.default_rng(seed).random(groups.max() + 1)[groups[validation]]
    shuffled = validation[np.argsort(priorities, kind="stable")]
    chosen = [
        shuffled[labels[shuffled] == label][:MIN_CALIBRATION_CLASS_SIZE]
        for label in np.unique(labels)
    ]
    chosen_groups = groups[np.concatenate([shuffled[:CALIBRATION_SIZE], *chosen])]
    return validation[np.isin(groups[validation], chosen_groups)]


class MemberPlan(NamedTuple):
    architecture: Architecture
    params: Params
    image_count: int


def plan_members(recipe: Recipe, params: Params) -> list[MemberPlan]:
    """The tuned network, the untuned one, and the untuned one of the secondary recipe."""
    tuned = MemberPlan(
        recipe.architecture, {**recipe.fixed_params, **params}, recipe.final_image_count
    )
    return [tuned, *(_plan_untuned_member(r) for r in (recipe, recipe.secondary_recipe) if r)]


def _plan_untuned_member(recipe: Recipe) -> MemberPlan:
    assert recipe.untuned_params
    return MemberPlan(
        recipe.architecture,
        {**recipe.fixed_params, **recipe.untuned_params},
        recipe.final_image_count,
    )


def train_ensemble(
    plans: Sequence[MemberPlan],
    data: DeviceDataset,
    schedule: Schedule,
    has_given_epochs: bool,
    backbone_weights: dict[str, Tensor] | None,
) -> Ensemble:
    """`schedule` is a trial's. If `has_given_epochs`, it overrides the plans' image counts."""
    n_classes, size = int(data.labels.max()) + 1, len(data.labels)
    members = [
        build_network(plan.architecture, plan.params, n_classes, backbone_weights) for plan in plans
    ]
    for member, plan in zip(members, plans, strict=True):
        epochs, images_per_epoch = FINAL_EPOCH_FACTOR * schedule.epochs, size
        if not has_given_epochs:
            total = min(plan.image_count, MAX_FINAL_EPOCHS * size)
            epochs = math.ceil(total / size)
            images_per_epoch = int(total / epochs)
        member_schedule = replace(schedule, epochs=epochs, images_per_epoch=images_per_epoch)
        for _ in training.train_epochs(member, plan.params, data, member_schedule):
            pass
    return Ensemble(members, n_classes).to(data.images.device)


def calibrate_ensemble(
    ensemble: Ensemble, held_out: DeviceDataset, training_data: DeviceDataset, schedule: Schedule
) -> tuple[Integers, Probabilities]:
    """Return the labels and the calibrated probabilities of `held_out`, plain and perturbed."""
    datasets = [held_out, perturb_dataset(held_out, schedule)][: 2 if schedule.augment else 1]
    logits = torch.cat(
        [training.apply_network(ensemble, data.images, batched=True) for data in datasets]
    )
    if not logits.isfinite().all():
        raise InputError("The final training diverged. Lower learning_rate in «space».")
    labels = torch.cat([data.labels for data in datasets]).cpu().numpy()
    # The class weights made the network's prior uniform.
    prior_biases = -training_data.compute_class_weights().log().cpu().numpy()
    scale, biases = fit_calibration(logits.double().cpu().numpy(), labels, prior_biases)
    ensemble.scale.fill_(scale)
    ensemble.biases.copy_(torch.from_numpy(biases))
    return labels, (logits * ensemble.scale + ensemble.biases).double().softmax(dim=1).cpu().numpy()
