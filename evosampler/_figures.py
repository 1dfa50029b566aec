"""The figures of the evolution history as Plotly JSON, which needs no import of Plotly."""

import html
from collections import defaultdict
from itertools import accumulate
from typing import Any, NamedTuple

from optuna.study import Study, StudyDirection
from optuna.trial import FrozenTrial

from evosampler._core.ranking import Individual, RankClass, is_improvement
from evosampler._optuna.lineage import Lineage, lineage, trial_lineage
from evosampler._optuna.private import get_all_trials
from evosampler._optuna.trials import build_individual, is_counted_trial
from evosampler._recommendation import select_best_trials

Figure = dict[str, Any]

BLUE, RED, GREY = "#1f77b4", "#d62728", "#9aa0a6"
SUCCESS_WINDOW = 20
MAX_TREE_SIZE = 40
MIN_LANE_COUNT = 5


def build_generations_figure(study: Study, objective: int = 0) -> Figure:
    lineages, individuals = _load_history(study)
    sign = -1 if study.directions[objective] is StudyDirection.MAXIMIZE else 1
    losses = defaultdict(list)
    for number, record in lineages.items():
        if number in individuals and individuals[number].rank_class is RankClass.FEASIBLE:
            losses[record.generation].append(individuals[number].losses[objective])
    generations = sorted(losses)
    best_losses = [min(losses[generation]) for generation in generations]
    default_name = "value" if len(study.directions) == 1 else f"value {objective}"
    name = study.metric_names[objective] if study.metric_names else default_name
    running_best = [sign * loss for loss in accumulate(best_losses, min)]
    traces = [
        build_trace(
            generations,
            [sign * loss for loss in best_losses],
            "in the generation",
            "markers",
            marker={"color": GREY},
        ),
        build_trace(generations, running_best, "so far", line={"color": BLUE, "shape": "hv"}),
    ]
    figure = build_figure(traces, "Best value by generation", "generation", escape_label(name))
    figure["layout"]["xaxis"]["dtick"] = 1 if len(generations) < 10 else None
    return figure


def build_sigma_figure(study: Study) -> Figure:
    lineages, individuals = _load_history(study)
    children = {n: record for n, record in lineages.items() if record.parents and n in individuals}
    successes = []
    for number, record in children.items():
        parents = [individuals[p] for p in record.parents if p in individuals]
        successes.append(is_improvement(individuals[number], parents))
    windows = [
        successes[max(0, end - SUCCESS_WINDOW) : end] for end in range(1, len(successes) + 1)
    ]
    rates = [sum(window) / len(window) for window in windows]
    sigmas = [record.sigma for record in children.values()]
    rate_name = f"success rate (last {SUCCESS_WINDOW})"
    traces = [
        build_trace(list(children), sigmas, "sigma", line={"color": BLUE}),
        build_trace(list(children), rates, rate_name, line={"color": RED}, yaxis="y2"),
    ]
    figure = build_figure(traces, "Sigma and success rate", "trial", "sigma")
    figure["layout"]["yaxis"]["type"] = "log"
    figure["layout"]["yaxis2"] = {
        "title": {"text": "success rate"},
        "range": [0, 1],
        "showgrid": False,
        "tickformat": ".0%",
        "tickmode": "auto",
        "overlaying": "y",
        "side": "right",
    }
    return figure


class Ancestor(NamedTuple):
    trial: FrozenTrial
    parents: list[int]
    # The settings that none of its parents had.
    changes: list[str]


def list_ancestors(study: Study, number: int) -> list[Ancestor]:
    """Trial `number` and its nearest ancestors, oldest first."""
    trials = {trial.number: trial for trial in get_all_trials(study)}
    parents: dict[int, list[int]] = {}
    family = [number]
    for member in family:
        record = trial_lineage(trials[member])
        parents[member] = [p for p in record.parents if p in trials] if record else []
        family += [parent for parent in parents[member] if parent not in family]
        del family[MAX_TREE_SIZE:]
    return [
        Ancestor(trials[n], parents[n], _format_changes(trials[n], [trials[p] for p in parents[n]]))
        for n in sorted(family)
    ]


def build_family_tree_figure(study: Study, number: int | None = None) -> Figure:
    if number is None:
        best_trials = select_best_trials(get_all_trials(study), study.directions)
        number = best_trials[0].number if best_trials else max(_load_history(study)[1])
    ancestors = list_ancestors(study, number)
    rows = {ancestor.trial.number: row for row, ancestor in enumerate(ancestors)}
    lanes = _assign_lanes(ancestors)
    edges = [
        [
            (lanes[parent], rows[parent]),
            (lanes[parent], rows[n] - 0.6),
            (lanes[n], rows[n]),
            (None, None),
        ]
        for n, ancestor in zip(rows, ancestors, strict=True)
        for parent in ancestor.parents
        if parent in rows
    ]
    x, y = ([point[axis] for edge in edges for point in edge] for axis in (0, 1))
    titles = [
        f"trial {a.trial.number}: {', '.join(map(_format_value, a.trial.values or ['-']))}"
        for a in ancestors
    ]
    marker = {"size": 11, "color": [RED if n == number else BLUE for n in rows]}
    texts = [
        escape_label("\n".join([title, *a.changes]))
        for title, a in zip(titles, ancestors, strict=True)
    ]
    traces = [
        build_trace(x, y, "parent", line={"color": GREY, "width": 1.5}, hoverinfo="skip"),
        build_trace(
            [lanes[n] for n in rows],
            list(rows.values()),
            "trial",
            "markers",
            marker=marker,
            hovertext=texts,
            hoverinfo="text",
        ),
    ]
    figure = build_figure(traces, f"Family tree of trial {number}", "", "")
    ticks = {"tickvals": list(rows.values()), "ticktext": titles, "zeroline": False}
    figure["layout"]["xaxis"] |= {
        "visible": False,
        "range": [-0.5, max(*lanes.values(), MIN_LANE_COUNT) + 0.5],
    }
    figure["layout"]["yaxis"] |= {"range": [len(rows) - 0.5, -0.5], **ticks}
    figure["layout"] |= {"showlegend": False, "height": 120 + 24 * len(rows)}
    return figure


def _assign_lanes(ancestors: list[Ancestor]) -> dict[int, int]:
    """As in a commit graph: a trial's lane holds nothing else until its last child's row."""
    last_children = {parent: a.trial.number for a in ancestors for parent in a.parents}
    lanes: dict[int, int] = {}
    for number in (ancestor.trial.number for ancestor in ancestors):
        occupied = {lane for other, lane in lanes.items() if last_children.get(other, -1) > number}
        lanes[number] = min(set(range(len(occupied) + 1)) - occupied)
    return lanes


def format_settings(params: dict[str, Any]) -> list[str]:
    return [f"{name} = {_format_value(value)}" for name, value in params.items()]


def escape_label(text: object) -> str:
    """Escape `text`, since Plotly interprets some HTML in labels."""
    return html.escape(str(text), quote=False).replace("\n", "<br>")


def _load_history(study: Study) -> tuple[dict[int, Lineage], dict[int, Individual]]:
    lineages = lineage(study)
    individuals = {
        t.number: build_individual(t, study.directions)
        for t in get_all_trials(study)
        if is_counted_trial(t)
    }
    if not lineages or not individuals:
        raise ValueError("The study has no finished trial from an evosampler sampler.")
    return lineages, individuals


def _format_changes(child: FrozenTrial, parents: list[FrozenTrial]) -> list[str]:
    if not parents:
        return ["a starting point, with no parent"]
    changes = []
    for name, value in child.params.items():
        old_values = [parent.params[name] for parent in parents if name in parent.params]
        if value not in old_values:
            old = f"{_format_value(old_values[0])} → " if old_values else ""
            changes.append(f"{name} {old}{_format_value(value)}")
    return changes or ["only its parents' settings, combined"]


def _format_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def build_trace(x: Any, y: Any, name: str, mode: str = "lines", **style: Any) -> dict[str, Any]:
    return {"type": "scatter", "x": x, "y": y, "name": name, "mode": mode, **style}


def build_figure(traces: list[dict[str, Any]], title: str, x_title: str, y_title: str) -> Figure:
    layout = {
        "title": {"text": title},
        "xaxis": {"title": {"text": x_title}, "automargin": True},
        "margin": {"t": 70, "b": 50, "r": 60},
        "yaxis": {"title": {"text": y_title}, "automargin": True},
        "legend": {"orientation": "h", "y": -0.2, "yanchor": "top"},
    }
    return {"data": traces, "layout": layout}
