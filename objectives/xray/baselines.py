"""Linear models on thumbnails, which show what can be had without seeing any anatomy."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.readers.pixels import Pixels, decode_images

THUMBNAIL_SIZE, BORDER_WIDTH = 16, 1


def predict_with_thumbnails(
    pixels: Pixels, labels: Integers, fit_indices: Integers, indices: Integers, is_weighted: bool
) -> tuple[Probabilities, Probabilities]:
    """Return the probabilities from the whole thumbnail, and from its border alone."""
    thumbnails = decode_images(list(pixels), THUMBNAIL_SIZE)
    is_border = np.ones(thumbnails.shape[1:], bool)
    is_border[BORDER_WIDTH:-BORDER_WIDTH, BORDER_WIDTH:-BORDER_WIDTH] = False

    def predict(features: Any) -> Probabilities:
        classifier = LogisticRegression(
            C=0.1, class_weight="balanced" if is_weighted else None, max_iter=1000
        )
        model = make_pipeline(StandardScaler(), classifier).fit(
            features[fit_indices], labels[fit_indices]
        )
        probabilities: Probabilities = model.predict_proba(features[indices])
        return probabilities

    return predict(thumbnails.reshape(len(pixels), -1)), predict(thumbnails[:, is_border])
