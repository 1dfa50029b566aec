"""optuna-dashboard's application, with three of its responses corrected. It stores nothing."""

import csv
import io
import json
from functools import lru_cache
from typing import Any

import bottle
import optuna
from optuna.trial import TrialState
from optuna_dashboard import wsgi

from evohpo.cli.common.files import format_csv
from evohpo.cli.reporting.dashboard import build_dashboard_attributes
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.records import RESULT_KEY, SETTINGS_KEY
from evohpo.cli.studies.storage import Storage
from evohpo.cli.studies.summary import build_summary
from evosampler.analysis import estimate_importances, get_search_space, predict_pruned_trials


class DashboardPlugin:
    """A Bottle plugin, which wraps the callbacks of the routes that it knows."""

    name, api = "evohpo", 2

    def __init__(self, database: Database, storage: Storage) -> None:
        self._database, self._storage = database, storage
        self._load_study = lru_cache(8)(self._load_study_by_name)
        self._build_attributes = lru_cache(8)(self._build_current_attributes)

    def apply(self, callback: Any, route: Any) -> Any:
        wrappers = {
            "/api/studies/<study_id:int>": self._show_answer,
            "/api/studies/<study_id:int>/param_importances": self._compute_importances,
            "/csv/<study_id:int>": self._escape_csv,
        }
        wrapper = wrappers.get(route.rule) if route.method == "GET" else None
        return (lambda study_id: wrapper(callback, study_id)) if wrapper else callback

    def _show_answer(self, callback: Any, study_id: int) -> Any:
        response = callback(study_id)
        detail = json.loads(response) if isinstance(response, str | bytes) else response
        attributes = {entry["key"]: entry["value"] for entry in detail.get("user_attrs", [])}
        if SETTINGS_KEY not in attributes:
            return response
        study = self._load_study(study_id, detail["name"])
        finished_count = sum(t.state.is_finished() for t in study.get_trials(deepcopy=False))
        readable = self._build_attributes(study, finished_count, attributes.get(RESULT_KEY))
        own = {
            k: v for k, v in attributes.items() if k not in (SETTINGS_KEY, RESULT_KEY, *readable)
        }
        return detail | {
            "user_attrs": [{"key": k, "value": v} for k, v in (readable | own).items()]
        }

    def _compute_importances(self, callback: Any, study_id: int) -> Any:
        try:
            study = self._load_study(study_id, self._storage.get_study_name_from_id(study_id))
        except KeyError:
            return callback(study_id)
        trials = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        trials += predict_pruned_trials(study.get_trials(deepcopy=False), study.directions)
        space, charts = get_search_space(trials), []
        for index in range(len(study.directions)):
            shares, _, is_reliable = estimate_importances(trials, lambda t, n=index: t.values[n])  # type: ignore[misc]
            names = [name for name in shares if name in space and is_reliable]
            charts.append(
                [
                    {"name": n, "importance": shares[n], "distribution": type(space[n]).__name__}
                    for n in names
                ]
            )
        return {"param_importances": charts}

    def _escape_csv(self, callback: Any, study_id: int) -> Any:
        response = callback(study_id)
        if not isinstance(response, str):
            return response
        csv.field_size_limit(max(len(response), csv.field_size_limit()))
        header, *rows = csv.reader(io.StringIO(response, newline=""))
        return format_csv(header, rows)

    def _load_study_by_name(self, study_id: int, name: str) -> optuna.Study:
        return optuna.load_study(study_name=name, storage=self._storage)

    def _build_current_attributes(self, study: optuna.Study, *cache_key: object) -> dict[str, str]:
        return build_dashboard_attributes(build_summary(study, self._database))


def create_dashboard_app(database: Database, storage: Storage) -> Any:
    """`storage` must give list choices as text. The plugin reads them as they are."""
    app = wsgi(storage)
    assert isinstance(app, bottle.Bottle)
    app.install(DashboardPlugin(database, database.open("read")))
    return app
