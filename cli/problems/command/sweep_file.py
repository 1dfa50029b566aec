"""Translating a Weights & Biases sweep's YAML to the entries of a space file."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evohpo.objectives.errors import InputError

# By distribution: whether it is logarithmic, and whether its bounds are natural logarithms.
RANGE_DISTRIBUTIONS = {
    "uniform": (False, False),
    "int_uniform": (False, False),
    "q_uniform": (False, False),
    "log_uniform_values": (True, False),
    "q_log_uniform_values": (True, False),
    "log_uniform": (True, True),
}


def is_sweep(document: Any) -> bool:
    parameters = document.get("parameters") if isinstance(document, dict) else None
    return isinstance(parameters, dict) and all(isinstance(v, dict) for v in parameters.values())


def translate_parameters(
    path: Path, table: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for key, entry in table["parameters"].items():
        name = f"{prefix}{key}"
        if is_sweep(entry):
            yield from translate_parameters(path, entry, f"{name}.")
            continue
        try:
            yield name, _translate_entry(entry)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            reason = f"it lacks {error}." if isinstance(error, KeyError) else error
            raise InputError(f"{path}, {name}: {reason}") from None


def _translate_entry(entry: dict[str, Any]) -> Any:
    if "values" in entry or "value" in entry:
        return {"choices": entry["values"] if "values" in entry else [entry["value"]]}
    if (kind := entry.get("distribution")) is None:
        return {"low": entry["min"], "high": entry["max"]}
    if kind not in RANGE_DISTRIBUTIONS:
        raise ValueError(
            f"{kind} is not one of the distributions {', '.join(RANGE_DISTRIBUTIONS)}."
        )
    is_log, has_exponents = RANGE_DISTRIBUTIONS[kind]
    low, high = (math.exp(entry[k]) if has_exponents else float(entry[k]) for k in ("min", "max"))
    if not kind.startswith(("q_", "int_")):
        return {"low": low, "high": high, "log": is_log}
    step = entry.get("q", 1)
    first, last = round(low / step), round(high / step)
    if is_log and step != 1:  # Optuna has no step on a log scale.
        multiples = sorted({round(first * (last / first) ** (n / 31)) for n in range(32)})
        return {"choices": [multiple * step for multiple in multiples]}
    return {
        "low": first * step,
        "high": last * step,
        **({"log": True} if is_log else {"step": step}),
    }
