"""Promotions, and the plan by which a cost budget is spent."""

import math
import pickle

import numpy as np
import optuna
import pytest

from evosampler import EvoPruner, EvoSampler, get_resumed_trial, lineage
from evosampler._optuna.lineage import is_exploratory
from evosampler.analysis import estimate_importances, predict_pruned_trials

STEP_COUNT = 20


def suggest_floor(trial):
    return (trial.suggest_float("x", -1, 1) - 0.6) ** 2 + 0.1 * trial.suggest_float("y", 0, 1)


def suggest_plain_curve(trial):
    floor = suggest_floor(trial)
    return [floor + 1 / step for step in range(1, STEP_COUNT + 1)]


def suggest_warmup_curve(trial):
    warmup, floor = trial.suggest_categorical("slow", [0, 5, 10]), suggest_floor(trial)
    return [floor - 0.008 * warmup + 0.6 * math.exp(-max(e - warmup, 0) / 3) for e in range(1, 31)]


def suggest_epoch_count_curve(trial):
    count, floor = trial.suggest_categorical("slow", [10, 20, 40]), suggest_floor(trial)
    return [floor + 1 / count + 0.6 * (1 - e / count) ** 2 for e in range(1, count + 1)]


def build_objective(suggest_curve, has_checkpoints):
    def objective(trial):
        resumed = get_resumed_trial(trial)
        start = resumed.last_step if resumed and has_checkpoints else 0
        curve = suggest_curve(trial)
        for step in range(start + 1, len(curve) + 1):
            trial.set_user_attr("cost", step - start)
            trial.report(curve[step - 1], step)
            if step < len(curve) and trial.should_prune():
                raise optuna.TrialPruned
        return curve[-1]

    return objective


def run_on_budget(trainings, has_checkpoints, suggest_curve=suggest_plain_curve, **settings):
    sampler = EvoSampler(cost_budget=trainings * STEP_COUNT, seed=0)
    pruner = pickle.loads(pickle.dumps(EvoPruner(max_resource=STEP_COUNT)))
    study = optuna.create_study(sampler=sampler, pruner=pruner)
    study.optimize(build_objective(suggest_curve, has_checkpoints), n_trials=300, **settings)
    return study


def list_promotions(study):
    trials, records = study.trials, lineage(study).items()
    return [(trials[n], trials[r.parents[0]]) for n, r in records if r.operator == "promotion"]


@pytest.mark.parametrize("has_checkpoints", [True, False])
@pytest.mark.parametrize("trainings", [2, 4, 8])
def test_budget_is_spent_but_not_exceeded(trainings, has_checkpoints):
    study = run_on_budget(trainings, has_checkpoints)
    spent = sum(trial.user_attrs["cost"] for trial in study.trials)
    assert (trainings - 1) * STEP_COUNT < spent <= trainings * STEP_COUNT
    assert len(study.trials) > 4 * trainings
    assert study.best_params["x"] == pytest.approx(0.6, abs=0.1)
    for promotion, source in list_promotions(study):
        assert (source.state.name, source.params) == ("PRUNED", promotion.params)
        assert promotion.last_step > source.last_step


def test_parallel_trials_never_promote_one_trial_twice():
    sources = [source.number for _, source in list_promotions(run_on_budget(10, True, n_jobs=3))]
    assert len(set(sources)) == len(sources) > 2


def test_small_grid_spends_its_budget_on_promotions():
    def suggest_curve(trial):
        floor = trial.suggest_categorical("floor", [3, 1, 2])
        return [floor + 1 / step for step in range(1, STEP_COUNT + 1)]

    study = run_on_budget(3, True, suggest_curve)
    assert study.best_params == {"floor": 1}
    assert len(study.trials) - len(list_promotions(study)) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suggest_curve", "expected"), [(suggest_warmup_curve, 10), (suggest_epoch_count_curve, 40)]
)
def test_slow_starting_choice_wins_in_most_seeds(suggest_curve, expected):
    choices = []
    for seed in range(8):
        study = optuna.create_study(sampler=EvoSampler(seed=seed), pruner=EvoPruner())
        study.optimize(build_objective(suggest_curve, False), n_trials=40)
        choices.append(study.best_params["slow"])
    assert choices.count(expected) >= 6


def test_baseline_takes_no_share_of_the_later_rungs():
    sampler = EvoSampler(cost_budget=4 * STEP_COUNT, seed=0)
    study = optuna.create_study(sampler=sampler, pruner=EvoPruner())
    study.optimize(build_objective(suggest_plain_curve, True))
    pruned_steps = {trial.last_step for trial in study.trials if trial.state.name == "PRUNED"}
    assert study.trials[0].last_step == STEP_COUNT
    assert len(pruned_steps) > 1
    assert min(pruned_steps) == 2


def test_first_trial_is_the_center_after_a_discrete_parameter():
    study = optuna.create_study(sampler=EvoSampler(seed=0))
    study.optimize(lambda trial: trial.suggest_int("n", 0, 8) + suggest_floor(trial), n_trials=1)
    assert study.best_params == {"n": 4, "x": 0, "y": 0.5}


def test_other_pruners_get_no_promotion():
    study = optuna.create_study(sampler=EvoSampler(seed=0), pruner=optuna.pruners.MedianPruner())
    study.optimize(build_objective(suggest_plain_curve, False), n_trials=25)
    assert any(trial.state.name == "PRUNED" for trial in study.trials)
    assert not list_promotions(study)


def test_first_trial_is_the_center_unless_one_is_enqueued():
    for enqueued in ([], [{"x": 0.9, "y": 0.9}]):
        study = optuna.create_study(sampler=EvoSampler(seed=0))
        for params in enqueued:
            study.enqueue_trial(params)
        study.optimize(suggest_floor, n_trials=4)
        is_center = [trial.params == {"x": 0, "y": 0.5} for trial in study.trials]
        assert np.flatnonzero(is_center).tolist() == [len(enqueued)]


def test_pruned_trials_give_importances():
    study = run_on_budget(4, True)
    assert not estimate_importances(study.trials, lambda trial: trial.value).is_reliable
    trials = study.trials + predict_pruned_trials(study.trials, study.directions)
    shares, _, is_reliable = estimate_importances(trials, lambda trial: trial.value)
    assert is_reliable
    assert shares["x"] > 2 * shares["y"]


def test_exploratory_promotion_runs_to_its_end():
    study = run_on_budget(20, True, suggest_warmup_curve)
    states = [trial.state.name for trial in study.trials if is_exploratory(trial)]
    assert set(states) == {"COMPLETE"}


@pytest.mark.parametrize("has_checkpoints", [True, False])
@pytest.mark.parametrize("trainings", [1, 1.25, 1.5])
def test_enough_is_left_to_finish_the_leader(trainings, has_checkpoints):
    study = run_on_budget(trainings, has_checkpoints)
    assert sum(trial.user_attrs["cost"] for trial in study.trials) <= trainings * STEP_COUNT
    assert study.best_trial.last_step == STEP_COUNT
