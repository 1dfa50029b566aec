"""The search space and training schedule of each protocol and backbone."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from torch import Tensor

from evohpo.objectives.base import Params, Space
from evohpo.objectives.readers.pixels import DEFAULT_IMAGE_SIZE
from evohpo.objectives.xray import augmentation
from evohpo.objectives.xray.network import ACTIVATIONS, Architecture
from evohpo.objectives.xray.training import PAPER_BATCH_SIZE, PAPER_LEARNING_RATE

CHANNEL_PARAMS = ["channels_2", "channels_3", "channels_4"]


def _build_space(channel_range: tuple[int, int], width_range: tuple[int, int]) -> Space:
    return {
        **{name: IntDistribution(*channel_range, log=True) for name in CHANNEL_PARAMS},
        **{f"kernel_{block}": IntDistribution(3, 7, step=2) for block in (2, 3, 4)},
        **{f"activation_{n}": CategoricalDistribution(list(ACTIVATIONS)) for n in range(1, 7)},
        **{f"width_{layer}": IntDistribution(*width_range, log=True) for layer in (1, 2)},
        **{f"dropout_{layer}": FloatDistribution(0.1, 0.5, step=0.1) for layer in (1, 2)},
    }


PAPER_SPACE = _build_space(channel_range=(32, 256), width_range=(128, 512))
OPTIMIZER_SPACE: Space = {
    "learning_rate": FloatDistribution(1e-3, 1e-2, log=True),
    "weight_decay": FloatDistribution(0.01, 0.3, log=True),
}
# A space file may also name the parameters that the default space fixes.
ALLOWED_SPACE = _build_space(channel_range=(32, 80), width_range=(64, 256)) | OPTIMIZER_SPACE
FIXED_PARAMS = {
    **{f"kernel_{block}": 3 for block in (2, 3, 4)},
    **{f"activation_{layer}": "relu" for layer in range(1, 7)},
    **{"width_2": 64, "dropout_2": 0.1},
}
DEFAULT_SPACE = {name: d for name, d in ALLOWED_SPACE.items() if name not in FIXED_PARAMS}
RESNET_SPACE: Space = OPTIMIZER_SPACE | {
    # A trial is so short that it favours higher rates than suit the final training.
    "learning_rate": FloatDistribution(5e-4, 1.5e-3, log=True),
    "dropout": FloatDistribution(0.0, 0.4),
}


def increasing_channels(params: Params) -> dict[str, Any]:
    """The paper's rule, as a `repair` for LevelwiseGASampler: sort the three channel counts."""
    channel_counts = sorted(params[name] for name in CHANNEL_PARAMS)
    return {**params, **dict(zip(CHANNEL_PARAMS, channel_counts, strict=True))}


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    space: Space
    trial_count: int
    image_size: int
    # A trial's images are smaller than the final model's by this factor.
    search_divisor: int
    epochs: int
    # A trial's score: "accuracy" after its last epoch, or "log-loss" on perturbed images.
    score: Literal["accuracy", "log-loss"] = "log-loss"
    # Fields of Schedule that differ from its defaults.
    schedule_settings: dict[str, Any] = field(default_factory=dict)
    augment: Callable[[Tensor], Tensor] = augmentation.augment_strongly
    is_augmented_by_default: bool = True
    has_test_split: bool = True
    # These limits keep a trial's cost independent of the dataset's size. None is all images.
    images_per_epoch: int | None = None
    validation_size: int | None = None
    # A final network trains on this many images, or each image MAX_FINAL_EPOCHS times.
    final_image_count: int = 0
    # Defaults for every network of the recipe, unless a parameter overrides them.
    fixed_params: Params = field(default_factory=dict)
    # The recipe without a search. None where the final model is only the trial again.
    untuned_params: Params | None = None
    # Its untuned network joins the final ensemble: another architecture makes other errors.
    secondary_recipe: "Recipe | None" = None
    levelwise_settings: dict[str, Any] = field(
        default_factory=lambda: {"population_size": 12, "n_children": 4}
    )


PAPER_RECIPE = Recipe(
    architecture=Architecture(),
    space=PAPER_SPACE,
    # A population of 50, and 100 generations of 10.
    trial_count=1050,
    image_size=256,
    search_divisor=1,
    epochs=20,
    score="accuracy",
    schedule_settings={
        "batch_size": PAPER_BATCH_SIZE,
        "is_one_cycle": False,
        "has_equal_batches": False,
    },
    augment=augmentation.augment_mildly,
    is_augmented_by_default=False,
    has_test_split=False,
    fixed_params={"learning_rate": PAPER_LEARNING_RATE, "weight_decay": 0},
    levelwise_settings={"population_size": 50, "n_children": 10, "patience": None},
)
DEFAULT_RECIPE = Recipe(
    architecture=Architecture(
        standardizes_inputs=True, first_stride=2, pools_partial_windows=True, pooled_size=3
    ),
    space=DEFAULT_SPACE,
    trial_count=20,
    image_size=DEFAULT_IMAGE_SIZE,
    search_divisor=2,
    epochs=8,
    images_per_epoch=512,
    validation_size=512,
    final_image_count=70_000,
    fixed_params=FIXED_PARAMS,
    untuned_params={
        **{"channels_2": 32, "channels_3": 48, "channels_4": 64, "width_1": 128, "dropout_1": 0.2},
        **{"learning_rate": 3e-3, "weight_decay": 0.05},
    },
)
RESNET_RECIPE = Recipe(
    architecture=Architecture(backbone="resnet18", standardizes_inputs=True),
    space=RESNET_SPACE,
    trial_count=8,
    image_size=DEFAULT_IMAGE_SIZE,
    search_divisor=1,
    epochs=2,
    images_per_epoch=512,
    validation_size=384,
    final_image_count=14_500,
    untuned_params={"learning_rate": 1e-3, "weight_decay": 0.05, "dropout": 0.1},
    secondary_recipe=DEFAULT_RECIPE,
)
