import math
import pickle

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler

from evosampler import EvoPruner, EvoSampler


def run_curves(get_curve, sampler=None, sign=1, trial_count=50, **settings):
    """`get_curve(x, rng)` maps steps to values. The last is the result."""

    def objective(trial):
        curve = get_curve(trial.suggest_float("x", -1, 1), np.random.default_rng(trial.number))
        trial.set_user_attr("final", final := curve[max(curve)])
        for step, value in curve.items():
            trial.report(sign * value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return sign * final

    direction, pruner = (
        "minimize" if sign > 0 else "maximize",
        pickle.loads(pickle.dumps(EvoPruner())),
    )
    study = optuna.create_study(
        sampler=sampler or RandomSampler(0), pruner=pruner, direction=direction
    )
    study.optimize(objective, trial_count, **settings)
    return study, [trial for trial in study.trials if trial.state.name == "PRUNED"]


def get_uneven_curve(x, rng):
    steps = np.cumsum(rng.integers(1, 200, size=rng.integers(12, 25))).tolist()
    return {step: x * x + math.exp(-step / 300) for step in steps}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_telling_curves_are_cut_short_and_the_best_is_kept(sign, n_jobs):
    study, pruned = run_curves(get_uneven_curve, sign=sign, n_jobs=n_jobs)
    assert len(pruned) > 20
    assert sign * study.best_value < min(t.user_attrs["final"] for t in study.trials) + 0.02


@pytest.mark.parametrize(
    "get_early_value", [lambda x, rng: rng.random(), lambda x, rng: -x * x, lambda x, rng: 1.0]
)
def test_curves_that_tell_nothing_stop_nothing(get_early_value):
    def get_curve(x, rng):
        return {step: get_early_value(x, rng) for step in range(10)} | {10: x * x}

    assert len(run_curves(get_curve)[1]) <= 1


@pytest.mark.slow
def test_a_step_that_ranks_only_the_worst_trials_prunes_fewer_good_ones():
    def get_curve(x, rng):
        final = 5 + x if x > 0.5 else rng.random()
        early_value = final if x > 0.5 else rng.random()
        return dict.fromkeys(range(10), early_value) | {10: final}

    good_counts = [
        sum(t.params["x"] <= 0.5 for t in run_curves(get_curve, RandomSampler(seed))[1])
        for seed in range(5)
    ]
    # Of about 37. Without the correlation among the better trials, 28 are pruned.
    assert np.mean(good_counts) < 20


def test_a_run_that_diverges_is_pruned():
    def get_curve(x, rng):
        return {
            step: math.nan if x > 0.5 and step else x * x + 1 / (step + 1) for step in range(20)
        }

    study, _ = run_curves(get_curve)
    assert {t.state.name for t in study.trials[20:] if t.params["x"] > 0.5} == {"PRUNED"}


@pytest.mark.parametrize("seed", range(3))
def test_evo_learns_from_pruned_trials(seed):
    study, pruned = run_curves(lambda x, rng: get_uneven_curve(x - 0.6, rng), EvoSampler(seed=seed))
    assert pruned
    assert study.best_params["x"] == pytest.approx(0.6, abs=0.1)
