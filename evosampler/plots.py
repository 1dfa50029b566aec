"""Plotly figures of the evolution history, for any study that used these samplers.

Each `build_` function gives Plotly's JSON, and needs no import of Plotly.

Example:
    >>> import optuna
    >>> from evosampler import NPlusMSampler, plots
    >>> study = optuna.create_study(sampler=NPlusMSampler(seed=0))
    >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=40)
    >>> figure = plots.plot_generations(study)
    >>> len(figure.data[0].x)
    10
"""

from typing import TYPE_CHECKING

from optuna.study import Study

from evosampler._figures import (
    BLUE,
    GREY,
    RED,
    Figure,
    build_family_tree_figure,
    build_figure,
    build_generations_figure,
    build_sigma_figure,
    build_trace,
    escape_label,
    format_settings,
    list_ancestors,
)

if TYPE_CHECKING:
    import plotly.graph_objects as go

__all__ = [
    "BLUE",
    "GREY",
    "RED",
    "Figure",
    "build_family_tree_figure",
    "build_figure",
    "build_generations_figure",
    "build_sigma_figure",
    "build_trace",
    "escape_label",
    "format_settings",
    "list_ancestors",
    "plot_family_tree",
    "plot_generations",
    "plot_sigma",
]


def plot_generations(study: Study, objective: int = 0) -> "go.Figure":
    """The best feasible value of each generation, and the best so far."""
    return _convert_to_plotly(build_generations_figure(study, objective))


def plot_sigma(study: Study) -> "go.Figure":
    """The step size, and the fraction of recent children that improved on all their parents."""
    return _convert_to_plotly(build_sigma_figure(study))


def plot_family_tree(study: Study, number: int | None = None) -> "go.Figure":
    """A trial's nearest ancestors. Each one's hover text has what changed from its parents.

    Args:
        number: The trial; by default the best, or the latest if none is feasible.
    """
    return _convert_to_plotly(build_family_tree_figure(study, number))


def _convert_to_plotly(figure: Figure) -> "go.Figure":
    import plotly.graph_objects as go

    return go.Figure(figure["data"], {**figure["layout"], "template": "none"})
