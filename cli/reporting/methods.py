"""A study in words, from its own record: its question, its data and its methods."""

import re
from collections.abc import Iterator

from evohpo.cli.reporting.summary import format_count, format_trial_counts
from evohpo.cli.studies.records import StoredResult, StudySettings
from evohpo.cli.studies.summary import StudySummary, TestedModel
from evohpo.objectives.base import DataSummary
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.families import get_family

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


def get_class_names(data: DataSummary, model: TestedModel | None) -> list[str]:
    classes, labels = data.classes, model.result.class_labels if model else []
    is_uci = UCI_COLUMNS.issubset(data.columns or UCI_COLUMNS)
    if is_uci and classes[:1] == [f"{UCI_TARGET}=0"] and "|" in (data.positive_class or ""):
        return ["no heart disease", "heart disease"]
    names = [f"{data.target} = {label}" for label in labels] if labels and data.target else classes
    return [name.replace("|", " or ") for name in names]


def describe_question(summary: StudySummary) -> str:
    settings = summary.settings
    if not settings or not (data := settings.data):
        adjectives = ["lowest" if d == "minimize" else "highest" for d in summary.directions]
        goals = (f"the {a} {n}" for a, n in zip(adjectives, summary.metric_names, strict=True))
        objective = settings.objective.lstrip(":") if settings else "the objective"
        return f"Which settings of {objective} give {' and '.join(goals)}?"
    task = create_task(data.task, data.classes)
    goal = task.describe_goal(get_class_names(data, summary.model), data.target)
    inputs = format_count(len(data.columns), "column")
    inputs = inputs if data.columns else get_family(settings.objective).input_noun
    return f"How well can a model {goal}, given {inputs}? The model is {_name_model(summary)}."


def _name_model(summary: StudySummary) -> str:
    details = summary.model.result.details if summary.model else {}
    return str(details.get("model", "a neural network"))


def describe_data(data: DataSummary, model: TestedModel | None) -> str:
    is_grouped = data.group_count < data.rows
    groups = f" of {data.group_count:,} patients or independent groups" if is_grouped else ""
    text = f"The data is {data.source}: {data.rows:,} samples{groups}."
    if not model:
        return text
    test_count = model.result.test["rows"]
    if not model.result.test["sealed"]:
        return (
            f"{text} {test_count:,} of them both chose the model and scored it, so the scores are "
            "optimistically biased."
        )
    if model.has_outer_folds:
        unit = " Each site was wholly in one fold." * ("sites" in model.result.test)
        return (
            f"{text} The whole procedure, from the search to the calibration, was repeated without "
            f"each fold in turn, and scored on that fold.{unit} The saved model is the same "
            "procedure on all samples."
        )
    order = ", the latest" * (model.result.test["method"] == "temporal")
    return (
        f"{text} {data.rows - test_count:,} served to train and tune. The other "
        f"{test_count:,}{order}, the test split, were set aside and only score the finished model."
    )


def get_caveat(result: StoredResult) -> str:
    text = (
        "This is a research result, not a diagnostic tool. The test samples come from the same "
        "data set as the training samples, and the scores may not hold elsewhere."
    )
    if result.details.get("border", {}).get("reveals_class"):
        return (
            f"{text} Here the images' border alone tells the classes apart, so the model may have "
            "learned their source."
        )
    if (result.test.get("auc") or 0) > 0.995:
        return f"{text} A nearly perfect score often means that the classes differ by their source."
    return text


def describe_methods(summary: StudySummary, settings: StudySettings) -> str:
    return " ".join(_list_method_sentences(summary, settings))


def _list_method_sentences(summary: StudySummary, settings: StudySettings) -> Iterator[str]:
    search, data, model = settings.search, settings.data, summary.model
    is_grouped = bool(data and data.group_count < data.rows)
    if data:
        yield describe_data(data, model)
        yield from (FILE_NAME_EXAMPLES.sub(" ", note) for note in data.notes)
        unit = (
            "each patient or group stayed on one side"
            if is_grouped
            else "every sample counted as independent"
        )
        yield f"In the splits, drawn with seed {settings.scoring['split_seed']}, {unit}."
    if model and not model.has_outer_folds and (sizes := model.result.split_sizes):
        yield f"Their sizes were: {', '.join(f'{name} {size:,}' for name, size in sizes.items())}."
    yield (
        f"Settings were searched by {SAMPLER_NAMES.get(search.sampler, search.sampler)}, "
        f"with seed {search.seed} and the pruner {search.pruner}, to optimise "
        f"{summary.metric}, in {format_trial_counts(summary)}."
    )
    if model:
        result = model.result
        scored = "the scored fold" if model.has_outer_folds else "the test split"
        yield f"The final model, {_name_model(summary)}, started from trial {result.trial}."
        if "recipe" in settings.scoring and "calibration_slope" in result.test:
            yield (
                "Its probabilities were calibrated on samples that it did not train on, outside "
                f"{scored}."
            )
        if threshold := result.test.get("decision_threshold"):
            yield f"The decision threshold, {threshold:.3g}, was set without {scored}."
        yield f"It was compared with {result.baseline['name']}, fitted without {scored}."
        split = "test" if result.test["sealed"] else "validation"
        subject = "Each sample" if model.has_outer_folds else f"The {split} split"
        yield f"{subject} was scored {format_count(result.looks, 'time')}."
        if span := result.test.get("integration_range"):
            yield (
                f"The AUC, the Brier score and the calibration are at time "
                f"{result.test['horizon']:g}, and the Brier score is integrated from {span[0]:g} "
                f"to {span[1]:g}. Each is weighted by the inverse probability of censoring."
            )
        yield f"Intervals are 95%{', and count groups, not samples' if is_grouped else ''}."
    yield f"Software: {', '.join(map(' '.join, settings.versions.items()))}."
