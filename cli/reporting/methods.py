"""A study in words, from its own record: its question, its data and its methods."""

import re
from collections.abc import Iterator
from typing import Any

from evohpo.cli.reporting.summary import format_count, format_trial_counts

UCI_TARGET, UCI_COLUMNS = "num", {"oldpeak", "thal"}
# The terminal shows examples of the images' file names, which can hold patient ids.
FILE_NAME_EXAMPLES = re.compile(r", such as .*, (?=count as one patient)", re.DOTALL)
SAMPLER_NAMES = {
    "evo": "an evolution strategy whose offspring a Gaussian process preselects",
    "es-11": "a (1+1) evolution strategy",
    "es-nm": "an (N+M) evolution strategy",
    "ga": "a genetic algorithm",
    "ga-levelwise": "a level-wise genetic algorithm",
    "tpe": "the tree-structured Parzen estimator",
    "random": "random search",
}


def get_class_names(data: dict[str, Any], result: dict[str, Any]) -> list[str]:
    classes: list[str] = data["classes"]
    # Format 1 stored no columns.
    is_uci = UCI_COLUMNS.issubset(data.get("columns", UCI_COLUMNS))
    if is_uci and classes[:1] == [f"{UCI_TARGET}=0"] and len(classes) == 2 and "|" in classes[1]:
        return ["no heart disease", "heart disease"]
    labels, target = result.get("class_labels"), data.get("target")
    names = [f"{target} = {label}" for label in labels] if labels and target else classes
    return [name.replace("|", " or ") for name in names]


def describe_question(
    summary: dict[str, Any], settings: dict[str, Any], result: dict[str, Any]
) -> str:
    if not (data := summary["data"]):
        adjectives = [
            "lowest" if direction == "minimize" else "highest"
            for direction in summary["directions"]
        ]
        goals = " and ".join(
            f"the {a} {name}" for a, name in zip(adjectives, summary["metric_names"], strict=True)
        )
        objective = settings.get("scoring", {}).get("objective", "the objective").lstrip(":")
        return f"Which settings of {objective} give {goals}?"
    names = get_class_names(data, result)
    goal = f"predict the number {data.get('target')}"
    if names:
        goal = (
            f"tell {names[1]} from {names[0]}"
            if len(names) == 2
            else f"tell apart {', '.join(names)}"
        )
    is_table = settings["scoring"]["objective"] != "xray"
    inputs = (
        format_count(len(data["columns"]), "column")
        if data.get("columns")
        else "a table"
        if is_table
        else "an image"
    )
    model = result.get("details", {}).get("model", "a neural network")
    return f"How well can a model {goal}, given {inputs}? The model is {model}."


def describe_data(data: dict[str, Any], result: dict[str, Any]) -> str:
    group_count = data.get("group_count", data["rows"])
    groups = (
        f" of {group_count:,} patients or independent groups" if group_count < data["rows"] else ""
    )
    text = f"The data is {data['source']}: {data['rows']:,} samples{groups}."
    if not (test := result.get("test")):
        return text
    if not test["sealed"]:
        return (
            f"{text} {test['rows']:,} of them both chose the model and scored it, so the scores "
            "flatter it."
        )
    return (
        f"{text} {data['rows'] - test['rows']:,} served to train and tune. The other "
        f"{test['rows']:,}, the test split, were set aside and only score the finished model."
    )


def get_caveat(summary: dict[str, Any]) -> str:
    text = (
        "This is a research result, not a diagnostic tool. The test samples come from the same "
        "data set as the training samples, and the scores may not hold elsewhere."
    )
    if summary["details"].get("border", {}).get("reveals_class"):
        return (
            f"{text} Here the images' border alone tells the classes apart, so the model may have "
            "learned their source."
        )
    if (summary["test"].get("auc") or 0) > 0.995:
        return f"{text} A nearly perfect score often means that the classes differ by their source."
    return text


def describe_methods(
    summary: dict[str, Any], settings: dict[str, Any], result: dict[str, Any]
) -> str:
    return " ".join(_list_method_sentences(summary, settings, result))


def _list_method_sentences(
    summary: dict[str, Any], settings: dict[str, Any], result: dict[str, Any]
) -> Iterator[str]:
    scoring, search = settings["scoring"], settings["search"]
    if data := settings["data"]:
        yield describe_data(data, result)
        yield from (FILE_NAME_EXAMPLES.sub(" ", note) for note in data["notes"])
        sizes = ", ".join(
            f"{name} {size:,}" for name, size in result.get("split_sizes", {}).items()
        )
        is_grouped = data.get("group_count", 0) < data["rows"]
        unit = (
            "each patient or group stayed on one side"
            if is_grouped
            else "every sample counted as independent"
        )
        yield f"In the splits, drawn with seed {scoring['split_seed']}, {unit}."
        yield from [f"Their sizes were: {sizes}."] if sizes else []
    yield (
        f"Settings were searched by {SAMPLER_NAMES.get(search['sampler'], search['sampler'])}, "
        f"with seed {search['seed']} and the pruner {search['pruner']}, to optimise "
        f"{summary['metric']}, in {format_trial_counts(summary)}."
    )
    if "test" in summary:
        yield (
            f"The final model, {summary['details'].get('model', 'a neural network')}, started "
            f"from trial {summary['tested_trial']}."
        )
        if "recipe" in scoring and data["classes"]:
            yield (
                "Its probabilities were calibrated on samples that it did not train on, outside "
                "the test split."
            )
        if threshold := summary["test"].get("decision_threshold"):
            yield f"The decision threshold, {threshold:.3g}, was set without the test split."
        yield f"It was compared with {summary['baseline']['name']}, fitted without the test split."
        split = "test" if summary["test"]["sealed"] else "validation"
        yield f"The {split} split was scored {format_count(summary['looks'], 'time')}."
        yield f"Intervals are 95%{', and count groups, not samples' if is_grouped else ''}."
    versions = ", ".join(map(" ".join, settings["versions"].items()))
    yield f"Software: {versions}."
