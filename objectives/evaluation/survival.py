"""A time to an event, which for some samples is censored."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from evohpo.objectives.base import Integers, Samples, Scores
from evohpo.objectives.evaluation import calibration, censoring
from evohpo.objectives.evaluation.cox import CoxModel
from evohpo.objectives.evaluation.intervals import (
    estimate_fraction,
    estimate_positive_mean,
    name_estimate,
    record_sample_size,
)
from evohpo.objectives.evaluation.task import Predicted, Task, sort_samples

MIN_INTERVAL_COUNT, MAX_INTERVAL_COUNT, EVENTS_PER_INTERVAL = 3, 20, 12
# The weights of a log hazard ratio's constant, linear and quadratic terms in time. Lower weights
# make the penalty prefer proportional hazards.
TERM_WEIGHTS = (1.0, 0.5, 0.25)
MAX_LOG_HAZARD_RATIO = 10.0
# Each status is split at its median time, if it has this many groups.
MIN_SPLIT_STRATUM_SIZE = 40
RISK_GROUP_NAMES, MIN_CURVE_SIZE = ("low risk", "medium risk", "high risk"), 5


@dataclass(frozen=True)
class SurvivalTask(Task):
    """A network gives the hazard of each interval of time (Prentice and Gloeckler 1978).

    Each interval is a binary outcome, masked once the sample has left follow-up. The logits are
    the terms of the log hazard ratio to the Kaplan-Meier curve, and the outputs are the risks by
    each of `times`.
    """

    name = "survival"
    loss_metric = loss_difference = "integrated_brier_score"
    main_metrics = ("c_index", "integrated_brier_score")
    subgroup_metrics = ("c_index", "auc", "calibration_slope", "calibration_intercept")
    constant_name, linear_name = "Kaplan-Meier curve", "Cox regression"
    activation = "exponential"
    effect_name, label_columns = "hazard ratio", ("label", "time")
    supports_trees = False

    # The intervals' ends, and each one's cumulative hazard in the training rows.
    edges: tuple[float, ...] = ()
    hazards: tuple[float, ...] = ()

    @property
    def unit_count(self) -> int:
        return len(TERM_WEIGHTS)

    @property
    def linear_unit_count(self) -> int:
        return 1

    def fit_targets(self, training_labels: Any) -> Self:
        times, events = training_labels.T
        count = np.clip(events.sum() // EVENTS_PER_INTERVAL, MIN_INTERVAL_COUNT, MAX_INTERVAL_COUNT)
        edges = np.quantile(times[events == 1], np.arange(1, count) / count, method="lower")
        # Where events are sparse, one constant hazard must not span most of the follow-up.
        edges = np.union1d(edges, np.quantile(times, [0.5, 0.9, 1], method="lower"))
        task = replace(self, edges=tuple(edges[edges > 0].tolist()))
        survived, has_event = task._split_follow_up(training_labels)
        event_counts = has_event.sum(axis=0) + 0.1
        hazards = np.log1p(event_counts / (survived.sum(axis=0) + 0.5))
        return replace(task, hazards=tuple(hazards.tolist()))

    def _compute_exposures(self, times: Any) -> Any:
        """The fraction of each interval that lies before each time."""
        starts = np.append(0, self.edges[:-1])
        return ((np.asarray(times)[:, None] - starts) / (self.edges - starts)).clip(0, 1)

    def _split_follow_up(self, labels: Any) -> tuple[Any, Any]:
        intervals = np.searchsorted(self.edges, labels[:, :1])
        has_event = (intervals == np.arange(len(self.edges))) & (labels[:, 1:] == 1)
        return self._compute_exposures(labels[:, 0]) * ~has_event, has_event

    @cached_property
    def basis(self) -> Any:
        positions = np.linspace(-1, 1, len(self.edges))
        return (np.polynomial.legendre.legvander(positions, 2) * TERM_WEIGHTS).T

    @cached_property
    def accumulation(self) -> Any:
        return (self._compute_exposures(self.times) * self.hazards).T

    def select_strata(self, labels: Any, group_count: int) -> Integers:
        strata = labels[:, 1].astype(np.intp)
        for status in (0, 1):
            is_member = labels[:, 1] == status
            if is_member.mean() * group_count >= MIN_SPLIT_STRATUM_SIZE:
                ranks = labels[is_member, 0].argsort(kind="stable").argsort()
                strata[is_member] += 2 * (2 * ranks // len(ranks))
        # A few censored samples, or none, are no stratum of their own.
        return np.where(np.bincount(strata)[strata] < MIN_CURVE_SIZE * 2, 1, strata)

    def mark_events(self, labels: Any) -> Any:
        return labels[:, 1] == 1

    def encode_targets(self, labels: Any) -> Any:
        """Each interval's hazard as far as it was survived, and then that of the event's."""
        parts = [part * self.hazards for part in self._split_follow_up(labels)]
        return np.hstack(parts, dtype="float32")

    def _compute_ratios(self, logits: Any) -> Any:
        return np.exp((logits @ self.basis).clip(-MAX_LOG_HAZARD_RATIO, MAX_LOG_HAZARD_RATIO))

    def compute_training_loss(self, logits: Any, targets: Any) -> tuple[float, Any]:
        ratios = self._compute_ratios(logits)
        survived, failed = np.hsplit(targets, 2)
        errors, cells = survived * ratios, failed.nonzero()
        hazards = failed[cells] * ratios[cells]
        loss = errors.sum() - np.log(-np.expm1(-hazards)).sum()
        errors[cells] -= 1 / scipy.special.exprel(hazards)
        return float(loss), errors @ self.basis.T

    def compute_trial_loss(self, logits: Any, labels: Any) -> float:
        return self.compute_training_loss(logits, self.encode_targets(labels))[0] / len(labels)

    def calibrate(self, logits: Any, labels: Any) -> tuple[float, Any]:
        targets = self.encode_targets(labels)
        return calibration.fit_scale_and_biases(
            logits.astype(float), lambda scaled: self.compute_training_loss(scaled, targets)
        )

    def get_unit_scale(self) -> tuple[float, Any]:
        return 1.0, np.zeros(self.unit_count)

    def activate(self, logits: Any) -> Any:
        return -np.expm1(-self._compute_ratios(logits) @ self.accumulation)

    def predict_constant(self, training_labels: Any) -> Any:
        return 1 - censoring.estimate_survival(training_labels, self.times)

    def _list_observed_columns(self, labels: Any) -> Integers:
        """The columns of the outputs, after the horizon's, that the samples' follow-up reaches."""
        return 1 + np.flatnonzero([time <= labels[:, 0].max() for time in self.times[1:]])

    def compute_losses(self, labels: Any, outputs: Any) -> Any:
        columns = self._list_observed_columns(labels)
        times = np.array(self.times)[columns]
        if len(times) < 2:
            return np.zeros(len(labels))
        has_event, weights = censoring.compute_status_weights(labels, times)
        errors = weights * np.square(outputs[:, columns] - has_event)
        return scipy.integrate.trapezoid(errors, times) / np.ptp(times)

    def _get_horizon_status(self, labels: Any) -> tuple[Any, Any]:
        has_event, weights = censoring.compute_status_weights(labels, np.array(self.times[:1]))
        return has_event[:, 0], weights[:, 0]

    def list_paired_terms(self, labels: Any, predicted: Predicted) -> dict[str, Any]:
        risks, (has_event, weights) = predicted.outputs[:, 0], self._get_horizon_status(labels)
        is_control = (weights > 0) & ~has_event
        terms = {
            "c_index": censoring.compute_uno_terms(labels, risks, max(self.times)),
            "auc": censoring.compute_concordance_terms(1 * is_control, risks, weights * has_event),
        }
        defined = {name: values for name, values in terms.items() if values is not None}
        return defined | super().list_paired_terms(labels, predicted)

    def compute_metrics(self, labels: Any, predicted: Predicted, groups: Integers) -> Scores:
        labels, predicted, groups = sort_samples(labels, predicted, groups)
        terms, columns = (
            self.list_paired_terms(labels, predicted),
            self._list_observed_columns(labels),
        )
        event_count = len(np.unique(groups[self.mark_events(labels)]))
        scores: Scores = {"rows": len(labels), "events": int(labels[:, 1].sum())}
        scores |= {"horizon": self.times[0], **record_sample_size(event_count)}
        for name in ("c_index", "auc"):
            scores |= name_estimate(name, estimate_fraction(terms.get(name), groups, event_count))
        scores[self.loss_metric] = None
        if len(columns) > 1:
            estimate = estimate_positive_mean(terms[self.loss_metric], groups)
            scores |= name_estimate(self.loss_metric, estimate)
            scores["integration_range"] = [self.times[1], self.times[columns[-1]]]
        if self.times[0] <= labels[:, 0].max():
            scores |= self._score_horizon(labels, predicted.outputs[:, 0], groups)
        return scores

    def _score_horizon(self, labels: Any, risks: Any, groups: Integers) -> Scores:
        has_event, weights = self._get_horizon_status(labels)
        errors = weights * np.square(risks - has_event)

        def summarize_bin(rows: Integers) -> list[float]:
            observed = 1 - censoring.estimate_survival(labels[rows], self.times[0])
            return [float(risks[rows].mean()), float(observed), len(rows)]

        return {
            **name_estimate("brier_score", estimate_positive_mean(errors, groups)),
            **calibration.estimate_slope(has_event, risks, groups, weights),
            **calibration.estimate_intercept(has_event, risks, groups, weights),
            "reliability": list(map(summarize_bin, calibration.split_bins(risks))),
        }

    def build_plots(self, labels: Any, outputs: dict[str, Any]) -> dict[str, Any]:
        model, curves = outputs["model"], []
        parts = np.array_split(model[:, 0].argsort(kind="stable"), len(RISK_GROUP_NAMES))
        for name, rows in zip(RISK_GROUP_NAMES, parts, strict=True):
            if len(rows) >= MIN_CURVE_SIZE:
                columns = self._list_observed_columns(labels[rows])
                times = np.array(self.times)[columns]
                curve = {
                    "times": [0, *times.tolist()],
                    "observed": [1, *censoring.estimate_survival(labels[rows], times).tolist()],
                    "predicted": [1, *(1 - model[rows].mean(axis=0)[columns]).tolist()],
                }
                curves.append({"name": name, "rows": len(rows), **curve})
        plots: dict[str, Any] = {"survival": curves} if curves else {}
        if self.times[0] <= labels[:, 0].max():
            risks = {name: values[:, 0] for name, values in outputs.items()}
            plots["decision_curve"] = calibration.compute_decision_curve(
                risks, *self._get_horizon_status(labels)
            )
        return plots

    def build_columns(
        self, samples: Samples, indices: Integers, predicted: Predicted, class_labels: list[str]
    ) -> dict[str, list[Any]]:
        labels, texts, risks = samples.labels[indices], samples.label_texts, predicted.outputs.T
        statuses = [class_labels[int(status)] for status in labels[:, 1]]
        return {
            "label": [texts[index] for index in indices] if texts else statuses,
            "time": labels[:, 0].tolist(),
            "predicted": risks[0].tolist(),
            **{f"risk({t:g})": r.tolist() for t, r in zip(self.times[1:], risks[1:], strict=True)},
        }

    def describe_goal(self, class_names: list[str], target: str | None) -> str:
        return f"predict the time until {class_names[1]}"

    def list_test_facts(self, scores: Scores) -> list[str]:
        return [f"{scores['events']} events", f"horizon {scores['horizon']:g}"]

    def describe_sample_size(self, count: int) -> str:
        return f"Only {count} independent samples have the event"

    def build_linear_model(self, is_l1: bool) -> Any:
        return CoxModel()

    def set_penalty(self, model: Any, inverse_penalty: float, row_count: int, is_l1: bool) -> None:
        penalty = 1 / (inverse_penalty * row_count)
        model.l1, model.l2 = (penalty, 0.0) if is_l1 else (0.0, penalty)

    def predict_scores(self, model: Any, features: Any) -> Any:
        return model.predict_risks(features, self.times)
