"""Checks of constructor arguments and of stored records."""

from numbers import Integral, Real

# The time and memory of each proposal grow with these sizes.
MAX_SIZES = dict.fromkeys(["n_children", "n_parents", "population_size", "tournament_size"], 10_000)


def validate_minimum(minimum: int, **settings: object) -> None:
    for name, value in settings.items():
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
            raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
        if int(value) > MAX_SIZES.get(name, int(value)):
            raise ValueError(f"{name} is {value:,}, over the limit of {MAX_SIZES[name]:,}.")


def validate_range(low: float, high: float, **settings: object) -> None:
    for name, value in settings.items():
        if not isinstance(value, Real) or not low <= float(value) <= high:
            raise ValueError(f"{name} must be between {low:g} and {high:g}, not {value!r}.")


def validate_format_version(version: int, supported_version: int, description: str) -> None:
    if version > supported_version:
        raise ValueError(f"A newer evohpo saved {description}. Upgrade evohpo.")
