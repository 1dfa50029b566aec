"""Linear models on thumbnails, which measure the score attainable without anatomical detail."""

import numpy as np
from sklearn.preprocessing import StandardScaler

from evohpo.objectives.evaluation.baselines import BaselineSetup, fit_linear_baseline
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.readers.pixels import Pixels, decode_images

THUMBNAIL_SIZE, BORDER_WIDTH = 16, 1


def fit_thumbnail_baselines(pixels: Pixels, setup: BaselineSetup) -> tuple[Predicted, Predicted]:
    """Return the baseline on the whole thumbnail, and that on its border alone."""
    thumbnails = decode_images(list(pixels), THUMBNAIL_SIZE).reshape(len(pixels), -1)
    features = StandardScaler().fit(thumbnails[setup.development]).transform(thumbnails)
    is_border = np.ones((THUMBNAIL_SIZE, THUMBNAIL_SIZE), bool)
    is_border[BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH] = False
    # Neighbouring pixels are highly correlated, so a sparse model gains nothing.
    whole, border = (
        fit_linear_baseline(setup, columns, may_be_sparse=False)
        for columns in (features, features[:, is_border.ravel()])
    )
    return whole, border
