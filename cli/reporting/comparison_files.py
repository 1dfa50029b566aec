"""Writing a comparison as a page, as data or as a figure, by the file's suffix."""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from evohpo.cli.common.files import format_csv, format_json, write_atomic
from evohpo.cli.reporting.comparison import Comparison
from evohpo.cli.reporting.page import Chart, Section, Table, write_page
from evohpo.objectives.errors import InputError
from evosampler.plots import Figure, build_figure, build_trace, escape_label

FIGURE_SUFFIXES = (".svg", ".png", ".pdf")
SUFFIXES = (".html", ".htm", ".csv", ".json", *FIGURE_SUFFIXES)
COLORS = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#7f7f7f"]
BAND_OPACITY = 0.1
METHOD = (
    "Each sampler ran once for each seed, on the same budget. One is called worse only if a rank "
    "test (Mann-Whitney) makes chance an unlikely cause. Within noise means that these seeds "
    "cannot tell it from the best."
)


def check_comparison_suffix(path: Path) -> None:
    if path.suffix and path.suffix.lower() not in SUFFIXES:
        raise InputError(f"--output is {path}, but must end in one of: {', '.join(SUFFIXES)}.")


def write_comparison(comparison: Comparison, objective_name: str, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".json":
        curves = {name: values.tolist() for name, values in comparison.curves.items()}
        document = vars(comparison) | {"budgets": comparison.budgets.tolist(), "curves": curves}
        write_atomic(path, format_json(document) + "\n")
    elif suffix == ".csv":
        rows = list(_list_rows(comparison))
        header = list({key: None for row in rows for key in row})
        write_atomic(path, format_csv(header, (list(map(row.get, header)) for row in rows)))
    elif suffix in FIGURE_SUFFIXES:
        write_atomic(path, _draw_static_figure(comparison, suffix[1:]))
    else:
        chart = Chart(
            _build_convergence_figure(comparison),
            "Each line is the median over the seeds of the best result so far, and its band is "
            "their range.",
        )
        settings = [
            [name, v if isinstance(v, str) else json.dumps(v)]
            for name, v in comparison.settings.items()
        ]
        sections = [
            Section(comparison.title, [Table(comparison.table), METHOD, chart]),
            Section("Settings and versions", [Table([["setting", "value"], *settings])]),
        ]
        write_page(path, f"Samplers on {objective_name}", sections)


def _list_rows(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """A row for each point of each seed's curve. The last has the parameters and the test."""
    for name, entry in comparison.samplers.items():
        for index, seed in enumerate(comparison.settings["seeds"]):
            values, params = comparison.curves[name][index], entry["params"][index]
            rows = [
                {
                    "sampler": name,
                    "seed": seed,
                    comparison.budget_unit: budget,
                    "best": value if np.isfinite(value) else None,
                }
                for budget, value in zip(comparison.budgets.tolist(), values.tolist(), strict=True)
            ]
            rows[-1] |= (
                {f"param {k}": v for k, v in params.items()}
                if isinstance(params, dict)
                else {"front": json.dumps(params)}
            )
            rows[-1] |= (
                {f"test {k}": v for k, v in entry["test_scores"][index].items()}
                if "test" in entry
                else {}
            )
            yield from rows


def _list_bands(
    comparison: Comparison,
) -> Iterator[tuple[str, str, list[float], list[list[float]]]]:
    """Each sampler's name, color and budgets, and its lowest, median and highest values."""
    for index, (name, curves) in enumerate(comparison.curves.items()):
        is_finite = np.isfinite(curves).all(axis=0)
        quantiles = np.quantile(curves[:, is_finite], [0, 0.5, 1], axis=0).tolist()
        yield name, COLORS[index % len(COLORS)], comparison.budgets[is_finite].tolist(), quantiles


def _get_value_axis(comparison: Comparison) -> tuple[bool, list[float] | None]:
    """Whether it is logarithmic, or else a range that the first few trials do not flatten."""
    start = len(comparison.budgets) // 4
    values = np.concatenate([curves[:, start:].ravel() for curves in comparison.curves.values()])
    values = values[np.isfinite(values)]
    if values.min() > 0 and values.max() > 30 * values.min():
        return True, None
    margin = 0.2 * np.ptp(values)
    return False, [values.min() - margin, values.max() + margin] if margin else None


def _build_convergence_figure(comparison: Comparison) -> Figure:
    traces = []
    for name, color, budgets, (lows, medians, highs) in _list_bands(comparison):
        band = {
            "fill": "toself",
            "fillcolor": color,
            "opacity": BAND_OPACITY,
            "hoverinfo": "skip",
            "showlegend": False,
        }
        label = escape_label(name)
        traces.append(
            build_trace(
                budgets + budgets[::-1],
                lows + highs[::-1],
                label,
                "none",
                legendgroup=label,
                **band,
            )
        )
        traces.append(
            build_trace(budgets, medians, label, line={"color": color}, legendgroup=label)
        )
    figure = build_figure(
        traces, "Convergence", f"{comparison.budget_unit}s", escape_label(comparison.axis_title)
    )
    is_log, limits = _get_value_axis(comparison)
    figure["layout"]["yaxis"] |= (
        {"type": "log", "exponentformat": "power"} if is_log else {"range": limits}
    )
    return figure


def _draw_static_figure(comparison: Comparison, file_format: str) -> bytes:
    """Plotly would need a browser for this."""
    from matplotlib import figure, rc_context

    contents = io.BytesIO()
    with rc_context({"text.parse_math": False, "axes.formatter.use_mathtext": False}):
        axes = figure.Figure((7, 4.3), dpi=200, layout="constrained").subplots()
        for name, color, budgets, (lows, medians, highs) in _list_bands(comparison):
            axes.fill_between(budgets, lows, highs, color=color, alpha=BAND_OPACITY, linewidth=0)
            axes.plot(budgets, medians, color=color, label=name)
        is_log, limits = _get_value_axis(comparison)
        axes.set(
            xlabel=f"{comparison.budget_unit}s",
            ylabel=comparison.axis_title,
            yscale="log" if is_log else "linear",
            ylim=limits,
        )
        axes.yaxis.set_major_formatter("{x:g}")
        axes.legend(title="median and range of the seeds")
        axes.figure.savefig(contents, format=file_format)  # type: ignore[union-attr]
    return contents.getvalue()
