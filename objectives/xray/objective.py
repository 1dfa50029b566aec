"""The chest X-ray objective under its two protocols."""

import hashlib
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch

from evohpo.objectives.base import EpochCallback, Integers, Params, Probabilities, Space
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation import splits
from evohpo.objectives.evaluation.assessment import Predictions, compare_predictions
from evohpo.objectives.evaluation.baselines import BaselineSetup
from evohpo.objectives.evaluation.classification import MulticlassTask
from evohpo.objectives.evaluation.image_splits import split_images
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.objective import Objective
from evohpo.objectives.readers.groups import subsample_indices
from evohpo.objectives.readers.image_dataset import ImageDataset, load_images
from evohpo.objectives.readers.image_sources import list_dataset
from evohpo.objectives.readers.pixels import decode_images
from evohpo.objectives.xray import devices, final_model, recipes
from evohpo.objectives.xray.baselines import fit_thumbnail_baselines
from evohpo.objectives.xray.resnet import load_backbone_weights
from evohpo.objectives.xray.saliency import save_saliency_maps
from evohpo.objectives.xray.saved_model import Ensemble, ModelContents
from evohpo.objectives.xray.search import TrialTrainer
from evohpo.objectives.xray.training import DeviceDataset, Schedule, predict_probabilities

MIN_IMAGE_SIZE, MAX_IMAGE_SIZE, MIN_SEARCH_SIZE = 16, 1024, 48
BASELINE_NAME = "linear on thumbnails"

# From this AUC on, the image's border alone shows that the classes differ by their source.
MAX_BORDER_AUC = 0.85
# PyTorch's random generators are global.
_generator_lock = threading.RLock()


class XrayObjective(Objective):
    """The validation score of a four-block CNN, or of a pretrained ResNet-18, on a set of images.

    Args:
        data: A directory, a labels table, a MedMNIST archive, or "phantom" for synthetic images.
            None downloads PneumoniaMNIST.
        target: The labels table's column of classes.
        positive: The class, of two, that is the event.
        group: The labels table's or manifest's column of patients, or "none".
        group_pattern: A regular expression whose match in a file name is the patient.
        protocol: "default" minimises class-balanced log-loss, and withholds a test
            split; "paper" maximises accuracy with the paper's settings.
        split_seed: The seed of the splits and the initial weights.
        epochs: A trial's passes over the training images. The final model makes three times
            as many.
        image_size: The final model's side in pixels, from 16 to 1024.
        device: "auto", "cpu", "cuda" or "cuda:N".
        augment: Whether to train on randomly rotated, scaled and shifted images. None is True,
            except under the paper's protocol.
        backbone: "resnet18", or a file of its weights, to fine-tune in place of the paper's CNN.
        decision_threshold: A probability, "balanced", or a rule such as "sensitivity=0.9".
        vgg16: "hub" or a weights file, to add the paper's VGG16 baseline to the test.

    Example:
        >>> import optuna
        >>> objective = XrayObjective(data="phantom", epochs=1)
        >>> study = optuna.create_study(direction=objective.direction)
        >>> study.optimize(objective, n_trials=1)
        >>> len(study.best_params)
        7
    """

    packages = ("torch", "scikit-learn")
    recipe_version = 2
    dataset: ImageDataset

    def __init__(
        self,
        *,
        data: str | Path | None = None,
        target: str | None = None,
        positive: str | None = None,
        group: str | None = None,
        group_pattern: str | None = None,
        protocol: str = "default",
        split_seed: int = 0,
        epochs: int | None = None,
        image_size: int | None = None,
        device: str = "auto",
        augment: bool | None = None,
        backbone: str | None = None,
        decision_threshold: str | float | None = None,
        vgg16: str | None = None,
    ) -> None:
        super().__init__(protocol, split_seed, epochs)
        if backbone and self.paper:
            raise InputError("«backbone» does not apply to «protocol='paper'».")
        default_recipe = recipes.RESNET_RECIPE if backbone else recipes.DEFAULT_RECIPE
        self.recipe = recipe = recipes.PAPER_RECIPE if self.paper else default_recipe
        self.epochs, self._has_given_epochs = epochs or recipe.epochs, epochs is not None
        self.image_size = recipe.image_size if image_size is None else image_size
        if not MIN_IMAGE_SIZE <= self.image_size <= MAX_IMAGE_SIZE:
            raise InputError(
                f"The image size must be {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE} pixels, "
                f"not {self.image_size}."
            )
        self._search_size = max(
            self.image_size // recipe.search_divisor, min(self.image_size, MIN_SEARCH_SIZE)
        )
        self._device = devices.select_device(device)
        self._backbone_weights = load_backbone_weights(backbone) if backbone else None
        self._vgg = None
        if vgg16:
            from evohpo.objectives.xray.vgg import load_backbone

            self._vgg = load_backbone(vgg16)

        listing = list_dataset(data, target, group)
        self.dataset = load_images(listing, self.image_size, positive, group, group_pattern)
        self._threshold_rule = self.task.parse_threshold_rule(decision_threshold, not self.paper)
        self.training_indices, self.validation_indices, self.test_indices = split_images(
            self.dataset, split_seed, draws_test=recipe.has_test_split
        )
        self.space, self.default_trials = dict(recipe.space), recipe.trial_count
        self.metric, self.direction = "balanced validation log-loss", "minimize"
        if recipe.score == "accuracy":
            self.metric, self.direction = "validation accuracy", "maximize"
        else:
            # Scores from the first third of training barely correlate with the final score.
            self.pruning_epochs = range(math.ceil(self.epochs / 3), self.epochs, 2)
        levelwise_settings = dict(recipe.levelwise_settings)
        if not backbone:
            levelwise_settings |= {
                "repair": recipes.increasing_channels,
                "search_space": self.space,
            }
        self.sampler_settings = {"ga-levelwise": levelwise_settings}
        self.schedule = self._build_schedule(
            recipe.is_augmented_by_default if augment is None else augment
        )
        self.settings |= {
            "image_size": self.image_size,
            "epochs": self.epochs,
            "images_per_epoch": self.schedule.images_per_epoch,
            "augment": self.schedule.augment is not None,
        }
        if self._backbone_weights:
            kernel = self._backbone_weights["layer4.1.conv2.weight"].numpy().tobytes()
            self.settings["backbone"] = f"resnet18 {hashlib.sha256(kernel).hexdigest()[:8]}"
        final_settings = {"decision_threshold": decision_threshold, "vgg16": bool(vgg16)}
        self.final_settings = {name: value for name, value in final_settings.items() if value}

    def _build_schedule(self, is_augmented: bool) -> Schedule:
        limit = None if self._has_given_epochs else self.recipe.images_per_epoch
        augment = self.recipe.augment if is_augmented else None
        images_per_epoch = min(len(self.training_indices), limit or len(self.training_indices))
        return Schedule(self.epochs, images_per_epoch, augment, **self.recipe.schedule_settings)

    @property
    def device(self) -> str:
        return torch.cuda.get_device_name(self._device) if self._device.type == "cuda" else "CPU"

    @property
    def allowed_space(self) -> Space:
        return recipes.ALLOWED_SPACE if self.recipe is recipes.DEFAULT_RECIPE else self.space

    @property
    def split_indices(self) -> dict[str, Integers]:
        return {
            "train": self.training_indices,
            "validation": self.validation_indices,
            "test": self.test_indices,
        }

    def evaluate_trial(self, params: Params, trial: optuna.Trial) -> float:
        try:
            return super().evaluate_trial(params, trial)
        except RuntimeError as error:
            if not devices.is_out_of_memory(error):
                raise
            trial.set_user_attr("error", f"Out of memory: {str(error).splitlines()[0]}")
        # The traceback references the tensors until the except block exits.
        torch.cuda.empty_cache()
        return math.nan

    def train_and_score(self, params: Params, on_epoch_end: EpochCallback, seed: int) -> float:
        trainer = self._trial_trainer
        with self._fork_seeded_rng(seed):
            return trainer.train(params, on_epoch_end)[0]

    def fit_final(
        self, params: Params, folder: Path, ensemble_candidates: Sequence[Params] = ()
    ) -> Path:
        recipe, classes, samples = self.recipe, self.dataset.summary.classes, self.dataset.samples
        with self._fork_seeded_rng(self.split_seed):
            if recipe.untuned_params is None:
                plans = [final_model.MemberPlan(recipe.architecture, params, 0)]
                labels = samples.labels[self.validation_indices]
                network = self._trial_trainer.train(params, lambda epoch, value: None)[1]
                ensemble = Ensemble([network], len(classes)).to(self._device)
                images = torch.from_numpy(self.dataset.pixels[self.validation_indices])
                probabilities = predict_probabilities(ensemble, images, batched=True)
            else:
                plans = final_model.plan_members(recipe, params)
                ensemble, labels, probabilities = self._train_final_ensemble(plans)
        model = ModelContents(
            ensemble,
            [plan.architecture for plan in plans],
            [plan.params for plan in plans],
            classes,
            self.image_size,
            self.dataset.patient_rule,
            self._threshold_rule.choose_threshold(labels, probabilities),
        )
        model.save(folder / "model.safetensors")
        return folder / "model.safetensors"

    def _train_final_ensemble(
        self, plans: list[final_model.MemberPlan]
    ) -> tuple[Ensemble, Integers, Probabilities]:
        samples = self.dataset.samples
        held_out = final_model.select_calibration_images(
            self.validation_indices, samples.labels, samples.groups, self.split_seed
        )
        data = self._load_dataset(
            np.setdiff1d(self._development_indices, held_out), self.image_size
        )
        ensemble = final_model.train_ensemble(
            plans, data, self.schedule, self._has_given_epochs, self._backbone_weights
        )
        held_out_data = self._load_dataset(held_out, self.image_size)
        return ensemble, *final_model.calibrate_ensemble(
            ensemble, held_out_data, data, self.schedule
        )

    def test(self, model: Path) -> Predictions:
        is_test_split = len(self.test_indices) > 0
        indices = self.test_indices if is_test_split else self.validation_indices
        fit_indices = np.setdiff1d(self._development_indices, indices)
        pixels, labels = self.dataset.pixels, self.dataset.samples.labels
        saved_model, images = ModelContents.load(model), torch.from_numpy(pixels[indices])
        ensemble, threshold = saved_model.network.to(self._device), saved_model.threshold
        probabilities = predict_probabilities(ensemble, images)
        folds = splits.split_folds_or_rows(
            fit_indices, labels, self.dataset.samples.groups, self.split_seed
        )
        task, groups = self.task, self.dataset.samples.groups[indices]
        assert isinstance(task, MulticlassTask)
        setup = BaselineSetup(task, labels, folds, indices, self._threshold_rule)
        baseline, border_baseline = fit_thumbnail_baselines(pixels, setup)
        border_auc = task.compute_metrics(labels[indices], border_baseline, groups)["auc"]
        details: dict[str, Any] = {
            "border": {"auc": border_auc, "reveals_class": (border_auc or 0) >= MAX_BORDER_AUC}
        }
        other_baselines, description = (
            {},
            "a pretrained ResNet-18" if self._backbone_weights else "a four-block CNN",
        )
        description += f" at {self.image_size} px"
        if self._vgg is not None:
            from evohpo.objectives.xray.vgg import predict_vgg_probabilities

            with self._fork_seeded_rng(self.split_seed):
                data = self._load_dataset(self.training_indices, self.image_size)
                other_baselines["VGG16"] = Predicted(
                    predict_vgg_probabilities(self._vgg, data, images)
                )
        if len(ensemble.members) > 1:
            tuned, untuned = (
                Predicted(predict_probabilities(ensemble.select_member(n), images, True), threshold)
                for n in (0, 1)
            )
            details["tuning_gain"] = compare_predictions(
                task, labels[indices], tuned, untuned, groups
            )
            description += ", averaged with the same recipe untuned"
            description += " and with a four-block CNN" if self.recipe.secondary_recipe else ""
        predicted = task.predict_classes(Predicted(probabilities, threshold))
        details["saliency"] = save_saliency_maps(
            model.parent, ensemble, pixels[indices], labels[indices], predicted, probabilities
        )
        return Predictions(
            rows=indices,
            model=probabilities,
            baselines={BASELINE_NAME: baseline},
            threshold=threshold,
            constant=setup.predict_constant(),
            other_baselines=other_baselines,
            is_test_split=is_test_split,
            details=details | {"model": description},
        )

    @property
    def _development_indices(self) -> Integers:
        return np.union1d(self.training_indices, self.validation_indices)

    @cached_property
    def _trial_trainer(self) -> TrialTrainer:
        scored = self.validation_indices
        if self.recipe.validation_size and not self._has_given_epochs:
            scored = subsample_indices(
                self.recipe.validation_size, scored, self.dataset.samples.labels, self.split_seed
            )
        datasets = [
            self._load_dataset(rows, self._search_size) for rows in (self.training_indices, scored)
        ]
        with self._fork_seeded_rng(self.split_seed):
            return TrialTrainer(
                datasets[0],
                datasets[1],
                self.schedule,
                self.recipe,
                self._backbone_weights,
            )

    def _load_dataset(self, indices: Integers, size: int) -> DeviceDataset:
        pixels = self.dataset.pixels[indices]
        pixels = pixels if size == self.image_size else decode_images(list(pixels), size)
        return DeviceDataset.from_arrays(self._device, pixels, self.dataset.samples.labels[indices])

    @contextmanager
    def _fork_seeded_rng(self, seed: int) -> Iterator[None]:
        gpus = [self._device] if self._device.type == "cuda" else []
        with _generator_lock, torch.random.fork_rng(gpus):
            torch.manual_seed(seed)
            yield
