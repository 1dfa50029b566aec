"""Draw the curves that trials_saved.py has measured, into docs/images."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from trials_saved import SUITES, compute_speedup, load_curves

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
COLOURS = {"evo": "#d62728", "tpe": "#1f77b4", "cmaes": "#2ca02c", "nsga2": "#9467bd"}


def plot_suite(axes, suite, title):
    curves = {name: load_curves(suite, name)["all"] for name in ("evo", *SUITES[suite].baselines)}
    for name, curve in curves.items():
        axes.plot(np.arange(len(curve)) + 1, curve, color=COLOURS.get(name, "grey"), label=name)
    evo_curve, tpe_curve = curves["evo"], curves["tpe"]
    if (speedup := compute_speedup(evo_curve, tpe_curve)) > 1:
        axes.plot(
            [len(tpe_curve) / speedup, len(tpe_curve)],
            [tpe_curve[-1]] * 2,
            "k:",
            label=f"{speedup:.1f}x sooner",
        )
    y_max = max(tpe_curve[5], evo_curve[5])
    axes.set(title=title, xlabel="trials", ylabel="log10 regret", ylim=(None, y_max))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)


if __name__ == "__main__":
    IMAGE_DIRECTORY.mkdir(exist_ok=True)
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    plot_suite(axes, "tables", "15 real tuning tables (lower is better)")
    figure.savefig(IMAGE_DIRECTORY / "headline.png", dpi=110)
    figure, grid = plt.subplots(2, 3, figsize=(12, 6.5), layout="constrained")
    for axes, suite in zip(grid.flat, SUITES, strict=True):
        plot_suite(axes, suite, suite)
    figure.savefig(IMAGE_DIRECTORY / "curves.png", dpi=90)
