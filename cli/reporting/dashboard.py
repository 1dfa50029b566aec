"""What a study stores for the dashboard: its answer in sentences, and its evolution figures."""

import time

import optuna

from evohpo.cli.common.events import Event, TrialFinished, TrialsEnded, TrialsStarted
from evohpo.cli.common.files import format_json
from evohpo.cli.reporting.scores import format_main_scores, format_verdict
from evohpo.cli.reporting.summary import format_gain, format_params, format_recommendation
from evohpo.cli.studies.optuna_private import save_dashboard_figure
from evohpo.cli.studies.summary import StudySummary
from evosampler import is_interrupted, trial_lineage
from evosampler.plots import Figure, build_generations_figure, build_sigma_figure

KEY_PREFIX = "evohpo: "
UPDATE_INTERVAL_SECONDS = 60
RECENT_TRIAL_COUNT = 50
TRANSPARENT = "rgba(0,0,0,0)"


def build_dashboard_attributes(summary: StudySummary) -> dict[str, str]:
    texts = {}
    if model := summary.model:
        differences, *verdicts = format_verdict(model)
        baseline = model.result.baseline
        texts["verdict"] = " ".join(verdicts)
        texts["model"] = format_main_scores(model.task, model.result.test)
        texts["baseline"] = f"{baseline['name']}. {format_main_scores(model.task, baseline)}"
        texts["difference"] = differences
    if summary.recommended and not summary.front:
        texts["recommendation"] = format_recommendation(summary)
        texts.update(("gain", text) for text in format_gain(summary))
        texts["settings"] = format_params(summary.recommended.params)
    return {f"{KEY_PREFIX}{key}": text for key, text in texts.items()}


class DashboardFigures:
    def __init__(self) -> None:
        self._next_update_time = 0.0

    def __call__(self, event: Event) -> None:
        is_due = isinstance(event, TrialFinished) and time.monotonic() > self._next_update_time
        if isinstance(event, TrialFinished | TrialsEnded) and (is_due or _is_normal_end(event)):
            _save_figures(event.study)
        if is_due or isinstance(event, TrialsStarted):
            self._next_update_time = time.monotonic() + UPDATE_INTERVAL_SECONDS


def _is_normal_end(event: Event) -> bool:
    return isinstance(event, TrialsEnded) and not event.is_aborted


def _save_figures(study: optuna.Study) -> None:
    recent_trials = study.get_trials(deepcopy=False)[-RECENT_TRIAL_COUNT:]
    finished = [t for t in recent_trials if t.state.is_finished() and not is_interrupted(t)]
    if any(map(trial_lineage, finished)):
        for name, build in [
            ("sigma", build_sigma_figure),
            ("generations", build_generations_figure),
        ]:
            save_dashboard_figure(study, f"evohpo-{name}", format_json(_apply_theme(build(study))))


def _apply_theme(figure: Figure) -> Figure:
    """A transparent background and grey text suit both the light and the dark theme."""
    layout = figure["layout"]
    layout |= {"paper_bgcolor": TRANSPARENT, "plot_bgcolor": TRANSPARENT, "font": {"color": "#888"}}
    for axis in ("xaxis", "yaxis"):
        layout[axis] |= {"gridcolor": "rgba(136,136,136,0.25)", "zeroline": False}
    return figure
