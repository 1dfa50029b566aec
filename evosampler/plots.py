"""Plotly figures of the evolution history, for any study that used these samplers.

Example:
    >>> import optuna
    >>> from evosampler import NPlusMSampler, plots
    >>> study = optuna.create_study(sampler=NPlusMSampler(seed=0))
    >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=40)
    >>> figure = plots.plot_generations(study)
    >>> len(figure.data[0].x)
    10
"""

import plotly.graph_objects as go
from optuna.study import Study

from evosampler import _figures

__all__ = ["plot_family_tree", "plot_generations", "plot_sigma"]


def plot_generations(study: Study, objective: int = 0) -> go.Figure:
    """The best feasible value of each generation, and the best so far."""
    return _build_figure(_figures.build_generations_figure(study, objective))


def plot_sigma(study: Study) -> go.Figure:
    """The step size, and the fraction of recent children that improved on all their parents."""
    return _build_figure(_figures.build_sigma_figure(study))


def plot_family_tree(study: Study, number: int | None = None) -> go.Figure:
    """A trial's nearest ancestors. Each one's hover text has what changed from its parents.

    Args:
        number: The trial; by default the best, or the latest if none is feasible.
    """
    return _build_figure(_figures.build_family_tree_figure(study, number))


def _build_figure(figure: _figures.Figure) -> go.Figure:
    return go.Figure(figure["data"], {**figure["layout"], "template": "none"})
