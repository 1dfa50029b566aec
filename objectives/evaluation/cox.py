"""Cox's proportional-hazards model with a penalty, the baseline for a time to an event."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from evohpo.objectives.evaluation.elastic_net import LinearWeights, fit_elastic_net

MAX_LOG_HAZARD_RATIO = 30


@dataclass
class CoxModel:
    """With Breslow's treatment of ties, and his estimate of the baseline hazard."""

    l1: float = 0.0
    l2: float = 0.0
    # A later fit starts from these.
    weights: LinearWeights | None = None

    def fit(self, features: Any, labels: Any) -> None:
        self._times, codes = np.unique(labels[:, 0], return_inverse=True)
        events = labels[:, 1]
        event_counts = np.bincount(codes, events)

        def sum_at_risk(ratios: Any) -> Any:
            return np.bincount(codes, ratios)[::-1].cumsum()[::-1]

        def compute_loss(logits: Any) -> tuple[float, Any]:
            ratios = _compute_ratios(logits)
            totals = sum_at_risk(ratios)
            errors = ratios * np.cumsum(event_counts / totals)[codes] - events
            return event_counts @ np.log(totals) - events @ np.log(ratios), errors[:, None]

        start = self.weights or LinearWeights(np.zeros((features.shape[1], 1)), np.zeros(1))
        self.weights = fit_elastic_net(features, compute_loss, start, self.l1, self.l2)
        totals = sum_at_risk(_compute_ratios(self.weights.predict_logits(features)))
        self._cumulative_hazards = np.append(0, np.cumsum(event_counts / totals))

    def predict_risks(self, features: Any, times: Any) -> Any:
        assert self.weights
        hazards = self._cumulative_hazards[np.searchsorted(self._times, times, side="right")]
        return -np.expm1(-np.outer(_compute_ratios(self.weights.predict_logits(features)), hazards))


def _compute_ratios(logits: Any) -> Any:
    return np.exp(logits[:, 0].clip(-MAX_LOG_HAZARD_RATIO, MAX_LOG_HAZARD_RATIO))
