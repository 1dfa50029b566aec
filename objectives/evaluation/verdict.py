"""Whether a model is better than its baseline, and than knowing nothing."""

from typing import Any

import numpy as np

# The baseline would do as well if the model's gain is at most this fraction of the baseline's
# loss, and at most this much AUC, at the interval's far end.
MAX_EQUIVALENT_LOSS_FRACTION, MAX_EQUIVALENT_AUC = 0.05, 0.02


def get_loss_key(difference: dict[str, Any]) -> str:
    return "log_loss" if "log_loss" in difference else "squared_error"


def decide_paired_verdict(difference: dict[str, Any], baseline_loss: float) -> dict[str, Any]:
    """The loss decides, since it says the most, unless the model clearly ranks worse."""
    loss_key = get_loss_key(difference)
    low, high = _get_interval(difference, loss_key)
    auc_high = _get_interval(difference, "auc")[1] if "auc" in difference else 0.0
    if low > 0 or auc_high < 0:
        return {"verdict": "worse", "metric": loss_key if low > 0 else "auc"}
    if high < 0:
        return {"verdict": "better", "metric": loss_key}
    is_narrow = (
        -low <= MAX_EQUIVALENT_LOSS_FRACTION * baseline_loss and auc_high <= MAX_EQUIVALENT_AUC
    )
    return {"verdict": "within noise", "metric": loss_key, "is_equivalent": bool(is_narrow)}


def decide_verdict(
    against_baseline: dict[str, Any],
    against_constant: dict[str, Any],
    baseline_against_constant: dict[str, Any],
) -> dict[str, Any]:
    """Each argument is a paired difference. The constant is the prevalence or the mean."""
    loss_key, verdict = get_loss_key(against_baseline), against_baseline["verdict"]
    has_lower_loss = _get_interval(against_constant, loss_key)[1] < 0
    # A model can rank well and still be miscalibrated, as on another population.
    has_signal = has_lower_loss or _get_interval(against_constant, "auc")[0] > 0
    is_beaten = verdict == "worse" and baseline_against_constant["verdict"] == "better"
    result = against_baseline | {"against_constant": against_constant[loss_key]}
    if not has_signal and not is_beaten:
        return result | {"verdict": "chance", "metric": loss_key, "is_equivalent": False}
    if verdict == "better" and not has_lower_loss:
        return result | {"verdict": "within noise", "is_equivalent": False}
    return result


def _get_interval(difference: dict[str, Any], key: str) -> tuple[float, float]:
    low, high = difference.get(key, {}).get("interval") or (-np.inf, np.inf)
    return low, high
