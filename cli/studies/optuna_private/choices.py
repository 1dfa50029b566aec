"""Storing a list or a dictionary among a parameter's choices as text.

optuna-dashboard hashes the choices, and fails on a study that has an unhashable one.
"""

import json
from typing import Any

PREFIX = "json:"


def encode_choices(distribution_json: str) -> str:
    if '"choices"' not in distribution_json:
        return distribution_json
    return _map_choices(distribution_json, _encode_choice)


def decode_choices(distribution_json: str) -> str:
    return (
        _map_choices(distribution_json, _decode_choice)
        if PREFIX in distribution_json
        else distribution_json
    )


def _map_choices(distribution_json: str, convert: Any) -> str:
    document = json.loads(distribution_json)
    document["attributes"]["choices"] = list(map(convert, document["attributes"]["choices"]))
    return json.dumps(document)


def _encode_choice(choice: Any) -> Any:
    return PREFIX + json.dumps(choice) if isinstance(choice, list | dict) else choice


def _decode_choice(choice: Any) -> Any:
    if isinstance(choice, str) and choice.startswith((f"{PREFIX}[", f"{PREFIX}{{")):
        try:
            return json.loads(choice.removeprefix(PREFIX))
        except ValueError:
            return choice
    return choice
