"""Tasks, splits, baselines, and the metrics of predictions."""

from collections.abc import Sequence

from evohpo.objectives.evaluation.classification import BinaryTask, MulticlassTask
from evohpo.objectives.evaluation.regression import RegressionTask
from evohpo.objectives.evaluation.survival import SurvivalTask
from evohpo.objectives.evaluation.task import Task

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (BinaryTask, MulticlassTask, RegressionTask, SurvivalTask)
}


def create_task(name: str, classes: Sequence[str] = (), times: Sequence[float] = ()) -> Task:
    return TASKS[name](tuple(classes), tuple(times))
