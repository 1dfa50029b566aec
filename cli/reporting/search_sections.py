"""The report's sections on the search: its history, its front, its importances and its lineage."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial

from evohpo.cli.common.directions import get_loss_sign, get_metric_names
from evohpo.cli.reporting.page import Block, Callout, Chart, Table
from evohpo.cli.reporting.summary import format_count, format_params, spread_evenly
from evohpo.cli.studies.selection import rank_trials
from evohpo.cli.studies.summary import StudySummary
from evosampler import lineage, plots
from evosampler.analysis import estimate_importances, predict_pruned_trials
from evosampler.plots import BLUE, GREY, RED, Figure, build_figure, build_trace, escape_label

MAX_FRONT_ROWS, MAX_FRONT_CHARTS, MAX_PLOTTED_TRIALS, MAX_HOVER_PARAMS, MAX_BARS = (
    60,
    6,
    2000,
    12,
    20,
)
MIN_GENERATIONS, MIN_CHILDREN = 3, 5
MAX_NAME_LENGTH = 30


def build_front(study: optuna.Study, summary: StudySummary) -> Iterator[Block]:
    front = summary.front
    yield Callout(
        "No single trial is best on every objective. For each of these "
        f"{format_count(len(front), 'trial')}, the Pareto front, a gain in one objective costs "
        "another."
    )
    if len(front) > MAX_FRONT_ROWS:
        yield f"{MAX_FRONT_ROWS} of them are listed, from end to end. `evohpo recommend` gives all."
    rows = [
        [
            str(entry.trial),
            *(f"{value:.5g}" for value in entry.value),
            format_params(entry.params),
        ]
        for entry in spread_evenly(front, MAX_FRONT_ROWS)
    ]
    yield Table([["trial", *_label_objectives(study), "settings"], *rows])


def build_search(study: optuna.Study, summary: StudySummary) -> Iterator[Block]:
    trials = sorted(rank_trials(study), key=lambda trial: trial.number)
    labels = list(map(escape_label, _label_objectives(study)))
    if len(trials) < 2:
        yield "With fewer than two results, there is no history to plot."
    elif summary.recommended and len(labels) == 1:
        yield _build_history(study, trials, summary.recommended.trial, labels[0])
    else:
        front_numbers = {entry.trial for entry in summary.front}
        front = [trial for trial in trials if trial.number in front_numbers]
        for x, y in islice(combinations(range(len(labels)), 2), MAX_FRONT_CHARTS):
            traces = [
                _plot_trials(trials, x, y, "other trials", GREY),
                _plot_trials(front, x, y, "Pareto front", RED),
            ]
            yield Chart(
                build_figure(traces, "Pareto front", labels[x], labels[y]),
                "Each point is a trial. No other trial beats a red one on every objective.",
            )


def build_importances(study: optuna.Study) -> Iterator[Block]:
    trials = study.get_trials(deepcopy=False)
    trials = [*trials, *predict_pruned_trials(trials, study.directions)]
    for index, name in enumerate(get_metric_names(study)):
        shares, ranges, is_reliable = estimate_importances(trials, lambda t, n=index: t.values[n])  # type: ignore[misc]
        if not is_reliable:
            yield f"The trials are too few, or too noisy, to tell which settings matter for {name}."
            continue
        bars = {
            n: (share, *ranges[n]) for n, share in islice(shares.items(), MAX_BARS) if n in ranges
        }
        yield Chart(
            build_bar_figure(
                bars, "Hyperparameter importances", f"share of the variation in {name}"
            ),
            "A longer bar means that the setting changes the result more, over its whole range. "
            "Whiskers show how far the estimate moves when a fifth of the trials is left out.",
        )


def build_evolution(study: optuna.Study, summary: StudySummary) -> Iterator[Block]:
    if not summary.recommended or not (records := lineage(study)):
        return
    if len({record.generation for record in records.values()}) < MIN_GENERATIONS:
        yield "The search has run too few generations to plot them."
    else:
        for index in range(len(study.directions)):
            yield Chart(
                plots.build_generations_figure(study, index),
                "Each generation of trials is bred from the best so far. Where the line is flat, "
                "a generation found nothing better.",
            )
    if sum(bool(record.parents) for record in records.values()) >= MIN_CHILDREN:
        yield Chart(
            plots.build_sigma_figure(study),
            "Sigma is the size of a mutation, as a share of each setting's range. It grows while "
            "over a fifth of the children beat their parents, and shrinks as the search closes "
            "in.",
        )
    number = summary.recommended.trial
    if len(ancestors := plots.list_ancestors(study, number)) < 2:
        yield f"Trial {number} has no parents: it was not bred from other trials."
        return
    yield Chart(
        plots.build_family_tree_figure(study, number),
        "The recommended trial is red. Lines lead down from parents to their child, and two "
        "lines join where settings were combined.",
    )
    rows = [
        [
            str(a.trial.number),
            ", ".join(f"{v:.5g}" for v in a.trial.values or ()),
            " and ".join(map(str, a.parents)),
            ", ".join(a.changes),
        ]
        for a in ancestors
    ]
    yield Table([["trial", summary.metric, "parents", "what changed"], *rows])


def build_bar_figure(bars: dict[str, Any], title: str, axis_title: str) -> Figure:
    """Each bar is a value, and the ends of its whisker."""
    values, lows, highs = np.array(list(bars.values())).T
    whiskers = {
        "array": (highs - values).tolist(),
        "arrayminus": (values - lows).tolist(),
        "thickness": 1,
    }
    trace = {
        **{"type": "bar", "orientation": "h", "x": values.tolist(), "y": list(range(len(bars)))},
        **{
            "error_x": whiskers,
            "marker": {"color": BLUE},
            "hovertext": list(map(escape_label, bars)),
        },
        "hovertemplate": "%{hovertext}: %{x:.3g}<extra></extra>",
    }
    labels = [
        escape_label(n if len(n) <= MAX_NAME_LENGTH else f"{n[: MAX_NAME_LENGTH - 1]}…")
        for n in bars
    ]
    figure = build_figure([trace], title, escape_label(axis_title), "")
    figure["layout"]["yaxis"] |= {
        "tickvals": trace["y"],
        "ticktext": labels,
        "autorange": "reversed",
        "zeroline": False,
    }
    figure["layout"]["height"] = 150 + 24 * len(bars)
    return figure


def _label_objectives(study: optuna.Study) -> list[str]:
    adjectives = [
        "lower" if get_loss_sign(direction) > 0 else "higher" for direction in study.directions
    ]
    return [
        f"{name} ({a} is better)"
        for name, a in zip(get_metric_names(study), adjectives, strict=True)
    ]


def _build_history(
    study: optuna.Study, trials: list[FrozenTrial], recommended_number: int, label: str
) -> Chart:
    sign, values = get_loss_sign(study.direction), np.array([trial.value for trial in trials])
    running_best = sign * np.minimum.accumulate(sign * values)
    steps = [0, *np.flatnonzero(np.diff(running_best)) + 1, len(trials) - 1]
    recommended = [trial for trial in trials if trial.number == recommended_number]
    traces = [
        _plot_trials(trials, None, 0, "trial", GREY),
        build_trace(
            [trials[i].number for i in steps],
            running_best[steps].tolist(),
            "best so far",
            line={"color": BLUE, "shape": "hv"},
            hoverinfo="skip",
        ),
        _plot_trials(recommended, None, 0, "recommended", RED),
    ]
    figure = build_figure(traces, "Every trial's result", "trial", label)
    figure["layout"]["xaxis"]["dtick"] = 1 if trials[-1].number < 10 else None
    if values.min() > 0 and values.max() > 100 * values.min():
        figure["layout"]["yaxis"] |= {"type": "log", "exponentformat": "power"}
    return Chart(
        figure,
        "Each point is a complete trial; point at one for its settings. If the line still moves "
        "at the right, more trials may help.",
    )


def _plot_trials(
    trials: Sequence[FrozenTrial], x: int | None, y: int, name: str, color: str
) -> dict[str, Any]:
    """`x` and `y` are the indices of objectives. Without `x`, it is the trial's number."""
    trials = spread_evenly(trials, MAX_PLOTTED_TRIALS)
    texts = [
        [
            f"trial {t.number}: {', '.join(f'{v:.5g}' for v in t.values)}",
            *islice(plots.format_settings(t.params), MAX_HOVER_PARAMS),
        ]
        for t in trials
    ]
    return build_trace(
        [trial.number if x is None else trial.values[x] for trial in trials],
        [trial.values[y] for trial in trials],
        name,
        "markers",
        marker={"color": color, "size": 9 if color == RED else 6},
        hovertext=[escape_label("\n".join(lines)) for lines in texts],
        hoverinfo="text",
    )
