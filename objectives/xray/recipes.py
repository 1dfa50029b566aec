"""What each protocol and backbone searches, and how long it trains."""

from dataclasses import dataclass, field
from typing import Any

from evohpo.objectives.base import Params, Space
from evohpo.objectives.readers.pixels import DEFAULT_IMAGE_SIZE
from evohpo.objectives.xray import spaces


@dataclass(frozen=True)
class Recipe:
    space: Space
    trial_count: int
    image_size: int
    # A trial's images are smaller than the final model's by this factor.
    search_divisor: int
    epochs: int
    # These limits keep a trial's cost independent of the dataset's size. None is all images.
    images_per_epoch: int | None = None
    validation_size: int | None = None
    # A final network sees this many images, or each image MAX_FINAL_EPOCHS times.
    final_image_count: int = 0
    # What every network of the recipe has, unless a parameter says otherwise.
    fixed_params: Params = field(default_factory=dict)
    # The recipe without a search. None where the final model is only the trial again.
    untuned_params: Params | None = None
    # Its untuned network joins the final ensemble: another architecture makes other errors.
    companion: "Recipe | None" = None
    levelwise_settings: dict[str, Any] = field(
        default_factory=lambda: {"population_size": 12, "n_children": 4}
    )


PAPER_RECIPE = Recipe(
    space=spaces.PAPER_SPACE,
    # A population of 50, and 100 generations of 10.
    trial_count=1050,
    image_size=256,
    search_divisor=1,
    epochs=20,
    levelwise_settings={"population_size": 50, "n_children": 10, "patience": None},
)
DEFAULT_RECIPE = Recipe(
    space=spaces.DEFAULT_SPACE,
    trial_count=20,
    image_size=DEFAULT_IMAGE_SIZE,
    search_divisor=2,
    epochs=8,
    images_per_epoch=512,
    validation_size=512,
    final_image_count=70_000,
    fixed_params={**spaces.FIXED_PARAMS, "stride_1": 2, "pooled_size": 3, "standardize": True},
    untuned_params={
        **{"channels_2": 32, "channels_3": 48, "channels_4": 64, "width_1": 128, "dropout_1": 0.2},
        **{"learning_rate": 3e-3, "weight_decay": 0.05},
    },
)
RESNET_RECIPE = Recipe(
    space=spaces.RESNET_SPACE,
    trial_count=8,
    image_size=DEFAULT_IMAGE_SIZE,
    search_divisor=1,
    epochs=2,
    images_per_epoch=512,
    validation_size=384,
    final_image_count=14_500,
    fixed_params={"backbone": "resnet18", "standardize": True},
    untuned_params={"learning_rate": 1e-3, "weight_decay": 0.05, "dropout": 0.1},
    companion=DEFAULT_RECIPE,
)
