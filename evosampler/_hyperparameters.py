"""KerasTuner's hyperparameters as Optuna parameters."""

import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from keras_tuner.engine import hyperparameters as keras_hyperparameters
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from evosampler._optuna.private import contains

# Optuna's databases take names of up to 512 characters.
MAX_VALUE_LIST_LENGTH = 100


class RecordingHyperParameters(keras_hyperparameters.HyperParameters):  # type: ignore[misc]
    """Records which names a build reads. In a loop over layers, later widths are not read."""

    def __init__(self) -> None:
        super().__init__()
        self.read_names: set[str] = set()

    @classmethod
    def from_plain(cls, hyperparameters: Any) -> Any:
        recording: Any = cls()
        vars(recording).update(vars(hyperparameters))
        return recording

    def get(self, name: str) -> Any:
        self.read_names.add(self._get_name(name))
        return super().get(name)

    def _retrieve(self, hyperparameter: Any) -> Any:
        self.read_names.add(hyperparameter.name)
        return super()._retrieve(hyperparameter)


def _identity(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class OptunaParameter:
    name: str
    distribution: BaseDistribution
    to_keras: Callable[[Any], Any] = _identity
    from_keras: Callable[[Any], Any] = _identity


def to_optuna_params(
    trial_hyperparameters: Any, search_space: Any
) -> tuple[dict[str, Any], dict[str, BaseDistribution]]:
    """Return the values that are in `search_space` as Optuna params and distributions."""
    params, distributions = {}, {}
    for hyperparameter in search_space.space:
        if (
            trial_hyperparameters.is_active(hyperparameter)
            and hyperparameter.name in trial_hyperparameters.values
        ):
            parameter = to_optuna_parameter(hyperparameter)
            value = parameter.from_keras(trial_hyperparameters.values[hyperparameter.name])
            if contains(parameter.distribution, value):  # A default may lie outside its range.
                params[parameter.name] = value
                distributions[parameter.name] = parameter.distribution
    return params, distributions


def to_optuna_parameter(hyperparameter: Any) -> OptunaParameter:
    # Two branches may use one name for different hyperparameters.
    scope = ", ".join(f"{c.name}={'|'.join(map(str, c.values))}" for c in hyperparameter.conditions)
    name = f"{hyperparameter.name} ({scope})" if scope else hyperparameter.name
    if not isinstance(hyperparameter, keras_hyperparameters.Int | keras_hyperparameters.Float):
        if getattr(hyperparameter, "ordered", False):
            return _build_index_parameter(name, hyperparameter.values)
        choices = list(dict.fromkeys(hyperparameter.values))
        return OptunaParameter(name, CategoricalDistribution(choices))
    low, high, step = hyperparameter.min_value, hyperparameter.max_value, hyperparameter.step
    is_int = isinstance(hyperparameter, keras_hyperparameters.Int)
    sampling = hyperparameter.sampling
    distribution_class: Any = IntDistribution if is_int else FloatDistribution
    if is_int and sampling == "linear":
        return OptunaParameter(name, IntDistribution(low, high - (high - low) % step, step=step))
    if step:
        values = list(map(int if is_int else float, hyperparameter.values))
        if sampling != "linear":
            return _build_index_parameter(name, values)
        # Rounded, or Optuna would find that the range is not divisible by the step.
        return OptunaParameter(
            name,
            FloatDistribution(low, round(values[-1], 12), step=step),
            lambda value: values[round((value - low) / step)],
            lambda value: max(round(value, 12), low),
        )
    if sampling == "reverse_log":

        def reflect(value: Any) -> Any:
            return min(max(low + high - value, low), high)

        return OptunaParameter(
            f"{low + high:.12g} - {name}", distribution_class(low, high, log=True), reflect, reflect
        )
    return OptunaParameter(name, distribution_class(low, high, log=sampling == "log"))


def _build_index_parameter(name: str, options: Iterable[Any]) -> OptunaParameter:
    """Ordered values that fit no Optuna distribution are searched by index."""
    values = sorted(set(options))

    def find_nearest_index(value: Any) -> int:
        return min(range(len(values)), key=lambda index: abs(values[index] - value))

    value_list = textwrap.shorten(
        ", ".join(f"{value:g}" for value in values), MAX_VALUE_LIST_LENGTH
    )
    indices = IntDistribution(0, len(values) - 1)
    return OptunaParameter(
        f"{name} (position in {value_list})", indices, values.__getitem__, find_nearest_index
    )
