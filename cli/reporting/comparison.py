"""Comparing samplers by their studies' best values at equal budgets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import optuna

from evohpo.cli.common.directions import get_loss_sign, get_metric_names
from evohpo.cli.reporting.convergence import Run, find_reference_point
from evohpo.cli.reporting.scores import METRICS
from evohpo.cli.reporting.significance import MAX_SUGGESTED_SEEDS, compare_with_best
from evohpo.cli.reporting.summary import TextTable, format_count, format_estimate
from evohpo.cli.studies.records import read_result, require_settings
from evohpo.objectives.evaluation.intervals import estimate_mean

TEST_METRICS = ("accuracy", "log_loss", "rmse")
TIME_POINT_COUNT = 200
MIN_DIGITS, MAX_DIGITS = 4, 17


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare_samplers`.

    Attributes:
        metric: The name of the objective's value, or "hypervolume" with several objectives.
        direction: "minimize" or "maximize".
        samplers: For each sampler, by seed: its `studies`, and their `trials`, best `values`,
            `params` and `test_scores`. Over the seeds: the `median`, the mean `best` with its
            interval, the `test` means, the `verdict`, and the `seeds_needed` to settle it.
        best_sampler: The one with the best median.
        budgets: The trial counts, or the seconds, at which the `curves` are sampled.
        budget_unit: "trial", "training" or "second".
        curves: For each sampler, the best value so far, by seed and budget.
        settings: The objective's settings, the seeds, and the packages' versions.
    """

    metric: str
    direction: str
    samplers: dict[str, dict[str, Any]]
    best_sampler: str
    budgets: Any
    budget_unit: str
    curves: dict[str, Any]
    settings: dict[str, Any]

    @property
    def axis_title(self) -> str:
        return f"{self.metric} ({'lower' if self.direction == 'minimize' else 'higher'} is better)"

    @property
    def title(self) -> str:
        budget = format_count(float(self.budgets[-1]), self.budget_unit)
        seeds = format_count(len(self.curves[self.best_sampler]), "seed")
        return f"Best {self.axis_title} after {budget}, over {seeds}"

    @property
    def table(self) -> TextTable:
        entries = self.samplers.values()
        test_keys = [key for key in TEST_METRICS if all(key in e.get("test", ()) for e in entries)]
        medians = {entry["median"] for entry in entries}
        # As many digits as tell the samplers apart.
        digits = next(
            n
            for n in range(MIN_DIGITS, MAX_DIGITS + 1)
            if len({f"{m:.{n}g}" for m in medians}) == len(medians)
        )
        header = ["sampler", "median (range)", f"against {self.best_sampler}"]
        rows = [
            [
                name,
                format_estimate(entry["median"], _get_range(entry["values"]), f".{digits}g"),
                _format_verdict(entry),
                *(format_estimate(**entry["test"][key]) for key in test_keys),
            ]
            for name, entry in self.samplers.items()
        ]
        return [[*header, *(f"mean test {METRICS[key].label}" for key in test_keys)], *rows]

    def __repr__(self) -> str:
        rows = [f"  {name}: {', '.join(cells)}" for name, *cells in self.table[1:]]
        return "\n".join([self.title, *rows])


def compare_studies(
    studies: dict[str, list[optuna.Study]],
    total: int,
    timeout: float | None,
    trainings: float | None = None,
) -> Comparison:
    """Compare at `trainings`, or else at `timeout` seconds, or else at `total` trials."""
    runs = {
        name: [Run.from_study(s, total, timeout, trainings) for s in group]
        for name, group in studies.items()
    }
    all_runs = [run for group in runs.values() for run in group]
    budgets: Any = np.arange(max(len(run.costs) for run in all_runs)) + 1
    if (limit := trainings or timeout) is not None:
        budgets = np.linspace(0, limit, TIME_POINT_COUNT + 1)[1:]
    reference_point, first_study = find_reference_point(all_runs), all_runs[0].study
    losses = {
        n: np.array([run.sample_losses(budgets, reference_point) for run in group])
        for n, group in runs.items()
    }
    finals = {name: curves[:, -1] for name, curves in losses.items()}
    best_sampler = min(finals, key=lambda name: (np.median(finals[name]), finals[name].mean()))
    sign = get_loss_sign(first_study.direction) if reference_point is None else -1
    comparisons = compare_with_best(list(finals.values()), list(finals).index(best_sampler))
    verdicts = dict(zip(finals, comparisons, strict=True))
    samplers = {}
    for name, group in runs.items():
        verdict, seeds_needed = verdicts[name]
        verdict = _get_leader_verdict(verdicts, name) if name == best_sampler else verdict
        samplers[name] = _summarize_runs(group, sign * finals[name]) | {
            "verdict": verdict,
            "seeds_needed": seeds_needed,
        }
    stored = require_settings(first_study)
    settings = {
        **stored.scoring,
        "pruner": stored.search.pruner,
        "seeds": [require_settings(run.study).search.seed for run in runs[best_sampler]],
        **{
            f"settings of {n}": require_settings(group[0].study).search.sampler_settings
            for n, group in runs.items()
        },
        **stored.versions,
    }
    if reference_point is not None:
        settings["reference_point"] = (
            reference_point * list(map(get_loss_sign, first_study.directions))
        ).tolist()
    return Comparison(
        metric=get_metric_names(first_study)[0] if reference_point is None else "hypervolume",
        direction="minimize" if sign > 0 else "maximize",
        samplers=samplers,
        best_sampler=best_sampler,
        budgets=budgets,
        budget_unit="training" if trainings else "trial" if timeout is None else "second",
        curves={name: sign * curves for name, curves in losses.items()},
        settings=settings,
    )


def _get_leader_verdict(comparisons: dict[str, tuple[str, int | None]], leader: str) -> str:
    verdicts = {verdict for name, (verdict, _) in comparisons.items() if name != leader}
    return verdicts.pop() if verdicts in ({"tie"}, {"cannot tell"}) else "best"


def _summarize_runs(runs: list[Run], values: Any) -> dict[str, Any]:
    is_single = len(runs[0].study.directions) == 1
    entry = {
        "studies": [run.study.study_name for run in runs],
        "trials": [len(run.costs) for run in runs],
        "values": values.tolist(),
        "params": [
            run.best_trials[0].params if is_single else [t.params for t in run.best_trials]
            for run in runs
        ],
        "median": float(np.median(values)),
        "best": _estimate_bounded_mean(values),
    }
    results = [result for run in runs if (result := read_result(run.study))]
    # A study that has run longer was tested with a model from a larger budget.
    if len(results) == len(runs) and all(
        result.trial <= max(t.number for t in run.trials)
        for result, run in zip(results, runs, strict=True)
    ):
        scores = [
            {key: r.test[key] for key in METRICS if r.test.get(key) is not None} for r in results
        ]
        entry["test_scores"] = scores
        entry["test"] = {
            key: _estimate_bounded_mean([s[key] for s in scores])
            for key in TEST_METRICS
            if key in scores[0]
        }
    return entry


def _estimate_bounded_mean(values: Any) -> dict[str, Any]:
    """The metric's own range is unknown, but the observed values lie inside it."""
    estimate = estimate_mean(values)
    if estimate["interval"]:
        estimate["interval"] = np.clip(estimate["interval"], min(values), max(values)).tolist()
    return estimate


def _get_range(values: list[float]) -> list[float] | None:
    return [min(values), max(values)] if len(values) > 1 else None


def _format_verdict(entry: dict[str, Any]) -> str:
    if entry["seeds_needed"]:
        return f"{entry['verdict']}; about {entry['seeds_needed']} seeds would settle it"
    is_open = entry["verdict"] == "within noise"
    return (
        f"within noise; over {MAX_SUGGESTED_SEEDS} seeds would be needed"
        if is_open
        else str(entry["verdict"])
    )
