"""The gain over a baseline, and how seldom one is claimed where there is none."""

import numpy as np
import optuna
import pytest

from evosampler import recommend_trial
from evosampler.analysis import estimate_gain


def simulate_gain(seed, slope, trial_count, direction="minimize"):
    rng = np.random.default_rng(seed)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), direction=direction)
    study.enqueue_trial({"x": 0.5}, {"baseline": "center"})
    study.optimize(lambda t: slope * t.suggest_float("x", 0, 1) + rng.normal(), trial_count)
    return estimate_gain(study.trials, study.direction, recommend_trial(study))


def test_noise_alone_is_seldom_a_gain():
    verdicts = [simulate_gain(seed, 0, 20).verdict for seed in range(40)]
    assert verdicts.count("better") <= 2


@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_real_gain_lies_in_its_interval(direction):
    gain = simulate_gain(0, 20, 30, direction)
    assert gain.verdict == "better"
    assert gain.interval[0] < 9.5 < gain.interval[1]


def test_few_trials_claim_nothing():
    gain = simulate_gain(0, -20, 5)
    assert (gain.verdict, gain.interval) == ("unconfirmed", None)
