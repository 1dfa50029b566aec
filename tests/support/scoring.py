"""Scoring arrays of outputs, whose column count determines the task."""

import numpy as np

from evohpo.objectives.base import name_task
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.assessment import compare_predictions
from evohpo.objectives.evaluation.task import Predicted


def build_task(class_count):
    return create_task(name_task(class_count), list(map(str, range(class_count))))


def infer_task(outputs):
    return build_task(outputs.shape[1] if outputs.shape[1] > 1 else 0)


expand_binary_probabilities = build_task(2).expand_outputs


def compute_losses(labels, outputs):
    return infer_task(outputs).compute_losses(labels, outputs)


def compute_metrics(labels, outputs, groups=None, threshold=0.5):
    groups = np.arange(len(labels)) if groups is None else groups
    return infer_task(outputs).compute_metrics(labels, Predicted(outputs, threshold), groups)


def compute_paired_difference(labels, first, second, groups):
    task = infer_task(first)
    return compare_predictions(task, labels, Predicted(first), Predicted(second), groups)
