"""The lowest and highest value that a sampler may propose for a numeric parameter."""

import math

import numpy as np
from optuna.distributions import FloatDistribution, IntDistribution

# As a fraction of the range, on its own scale.
MARGIN = 1e-6
FLOAT32 = np.finfo(np.float32)


def get_proposal_bounds(
    distribution: FloatDistribution | IntDistribution, is_open: bool
) -> tuple[float, float]:
    """With `is_open`, continuous bounds are exclusive, as they effectively are in Optuna."""
    low, high = distribution.low, distribution.high
    if isinstance(distribution, IntDistribution):
        # Optuna stores integers as floats, which round 2**63 - 1 up.
        return _round_inward(low, math.inf), _round_inward(high, -math.inf)
    if distribution.step or not is_open:
        return low, high
    if distribution.log:
        factor = math.exp(MARGIN * (math.log(high) - math.log(low)))
        inset_bounds = low * factor, high / factor
    else:
        margin = MARGIN * high - MARGIN * low
        inset_bounds = low + margin, high - margin
    for dtype in (np.float32, np.float64):
        inner_low = max(inset_bounds[0], _get_next_value(low, math.inf, dtype))
        inner_high = min(inset_bounds[1], _get_next_value(high, -math.inf, dtype))
        if inner_low < inner_high:
            return inner_low, inner_high
    return low, high


def _round_inward(bound: float, direction: float) -> float:
    rounded = float(bound)
    is_outside = rounded < bound if direction > 0 else rounded > bound
    return math.nextafter(rounded, direction) if is_outside else rounded


def _get_next_value(bound: float, direction: float, dtype: type[np.floating]) -> float:
    """The value after `bound` in `dtype`, or in float64 if `bound` is beyond float32's range."""
    if not float(FLOAT32.tiny) < abs(bound) < float(FLOAT32.max):
        dtype = np.float64
    return float(np.nextafter(dtype(bound), dtype(direction)))
