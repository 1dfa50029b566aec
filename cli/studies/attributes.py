"""The two versioned user attributes in which a study stores its settings and its result."""

from typing import Any

import optuna

from evohpo.objectives.errors import check_format

FORMAT = 3
SETTINGS_KEY = "evohpo"
RESULT_KEY = "evohpo_result"


def read_settings(study: optuna.Study) -> dict[str, Any]:
    return _read_attribute(study, SETTINGS_KEY)


def read_result(study: optuna.Study) -> dict[str, Any]:
    return _read_attribute(study, RESULT_KEY)


def write_attribute(study: optuna.Study, key: str, contents: dict[str, Any]) -> None:
    study.set_user_attr(key, {**contents, "format": FORMAT})


def update_settings(study: optuna.Study, **changes: Any) -> None:
    write_attribute(study, SETTINGS_KEY, read_settings(study) | changes)


def _read_attribute(study: optuna.Study, key: str) -> dict[str, Any]:
    contents: dict[str, Any] = study.user_attrs.get(key, {})
    check_format(contents.get("format", FORMAT), FORMAT, f"the study {study.study_name!r}")
    return contents
