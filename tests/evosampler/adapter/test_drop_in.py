"""Any objective that runs under Optuna's samplers also runs under evosampler's."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from problems import count_unique_params, run_study, sphere_objective

from evosampler import EvoSampler, GASampler, NPlusMSampler, lineage

POWERS_OF_TWO = [64, 8, 1024, 16, 256, 32, 512, 128]


@pytest.mark.parametrize(
    ("low", "high", "log"), [(0, 1, False), (0.8, 1, False), (1e-5, 1, True), (1, 1.0001, False)]
)
def test_floats_exclude_bounds_and_converge_to_boundary_optimum(sampler, low, high, log):
    def objective(trial):
        x, y = (trial.suggest_float(name, low, high, log=log) for name in "xy")
        assert all(np.float32(low) < np.float32(value) < np.float32(high) for value in (x, y))
        return (x - y) / (high - low)

    assert run_study(sampler(seed=0), objective, 100).best_value < -0.98


def test_a_bound_is_not_approached_if_the_optimum_is_interior(sampler):
    def objective(trial):
        fraction = trial.suggest_float("fraction", 0, 1)
        return (fraction - 0.4) ** 2 + (trial.suggest_float("rate", 0, 1) - 0.7) ** 2

    for seed in range(5):
        study = run_study(sampler(seed=seed), objective, 40)
        children = [study.trials[n] for n, record in lineage(study).items() if record.parents]
        assert min(trial.params["fraction"] for trial in children) > 1e-4


def test_paper_rules_clip_to_a_bound():
    sampler = NPlusMSampler(paper_rules=True, seed=0)
    assert run_study(sampler, lambda trial: trial.suggest_float("x", 0, 1), 40).best_value == 0


def test_the_largest_integer_stays_in_range(sampler):
    study = run_study(sampler(seed=0), lambda trial: -trial.suggest_int("n", 0, 2**63 - 1), 60)
    assert 2**62 < study.best_params["n"] <= 2**63 - 1


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_tuple_choices_are_supported(sampler, storage):
    def objective(trial):
        layers = [trial.suggest_categorical(f"layers_{i}", [(8,), (8, 8), (9, 9)]) for i in (1, 2)]
        assert all(isinstance(sizes, tuple) for sizes in layers)
        return sum(map(sum, layers))

    study = run_study(sampler(seed=0), objective, 9, storage=storage)
    assert len({str(trial.params) for trial in study.trials}) == 9


@pytest.mark.filterwarnings("ignore:.*constraints_func")
def test_constraints_func_is_applied(sampler):
    def get_constraints(trial):
        return [trial.params["x0"] + 3]

    study = run_study(sampler(seed=0, constraints_func=get_constraints), sphere_objective, 120)
    assert study.best_params["x0"] <= -3
    assert study.best_value < 22  # The constrained optimum is 16.
    study.sampler = sampler(seed=0)
    study.enqueue_trial({"x0": 1, "x1": 1, "x2": 1})
    with pytest.raises(ValueError, match="same constraints_func"):
        study.optimize(sphere_objective, n_trials=5)
    assert study.best_params["x0"] <= -3


def test_numeric_choices_are_ordinal(sampler):
    def get_mean_best(convert):
        def objective(trial):
            choices = list(map(convert, POWERS_OF_TWO))
            values = [float(trial.suggest_categorical(name, choices)) for name in "abcdef"]
            return sum((math.log2(value) - 4 - i) ** 2 for i, value in enumerate(values))

        trial_count = 30 if sampler is EvoSampler else 90
        return np.mean(
            [run_study(sampler(seed=s), objective, trial_count).best_value for s in range(6)]
        )

    assert get_mean_best(int) < get_mean_best(str)


@pytest.mark.parametrize("plateau", [1.0, math.nan])
@pytest.mark.parametrize("names", ["xy", "abcdxy"])
def test_a_plateau_is_explored(sampler, names, plateau):
    def objective(trial):
        *_, x, y = (trial.suggest_float(name, 0, 1) for name in names)
        if min(x, y) > 0.85:
            trial.study.stop()
            return 0
        return plateau

    # Random search finds the corner in 90% of such studies.
    trial_counts = [len(run_study(sampler(seed=seed), objective, 101).trials) for seed in range(10)]
    assert sum(count <= 100 for count in trial_counts) >= 9


@pytest.mark.slow
@pytest.mark.parametrize("outlier", [1e6, -math.inf])
def test_single_outlier_has_bounded_effect_on_best_value(sampler, outlier):
    def get_median_best(objective):
        trial_count = 40 if sampler is EvoSampler else 100
        studies = [run_study(sampler(seed=seed), objective, trial_count) for seed in range(5)]
        return np.median([min(abs(trial.value) for trial in study.trials) for study in studies])

    best_with_outlier = get_median_best(
        lambda trial: sphere_objective(trial) + (outlier if trial.number == 4 else 0)
    )
    assert best_with_outlier < 10 * get_median_best(sphere_objective)


@pytest.mark.parametrize("is_added", [True, False])
def test_search_continues_after_parameter_is_added_or_removed(sampler, is_added):
    def extended_objective(trial):
        return sphere_objective(trial) + (trial.suggest_float("y", -5, 5) + 2) ** 2

    first, second = (
        (sphere_objective, extended_objective)
        if is_added
        else (extended_objective, sphere_objective)
    )
    study = run_study(sampler(seed=1), lambda trial: first(trial) - 100, 30)
    study.optimize(second, n_trials=50)
    lineages = lineage(study)
    assert min(parent for n in range(50, 80) for parent in lineages[n].parents) >= 30
    assert min(t.value for t in study.trials[30:]) < (0.05 if sampler is EvoSampler else 5)


@pytest.mark.parametrize("name", ["n_children", "tournament_size"])
def test_a_size_over_the_limit_is_rejected(name):
    with pytest.raises(ValueError, match=f"{name} is 1,000,000,000, over the limit"):
        GASampler(**{name: 10**9})


def draw_distribution(rng):
    scale, low = 10.0 ** rng.integers(-12, 13), int(rng.integers(-5, 6))
    choices = [
        [None, "a", True],
        [3, 1, 2.5],
        [0.1, math.inf, 7],
        [math.nan, 1, 2],
        [1, 1, 2],
        ["only"],
        list(range(70)),
    ]
    options = [
        FloatDistribution(low * scale, (low + 1) * scale),
        FloatDistribution(scale, scale * 10.0 ** rng.integers(1, 200), log=True),
        FloatDistribution(low, low + 0.75, step=0.25),
        FloatDistribution(1.0, math.nextafter(1.0, 2)),
        FloatDistribution(scale, scale),
        IntDistribution(low, low + int(rng.integers(3))),
        IntDistribution(low, low + 21, step=7),
        IntDistribution(1, 10 ** int(rng.integers(1, 16)), log=True),
        IntDistribution(-(2**52), 2**52),
        CategoricalDistribution(choices[rng.integers(len(choices))]),
    ]
    return options[rng.integers(len(options))]


def build_objective(seed):
    """Return a random objective over a random conditional space, and its directions."""
    rng = np.random.default_rng(seed)
    space = {f"p{i}": draw_distribution(rng) for i in range(rng.integers(1, 7))}
    is_conditional = rng.random(len(space)) < 0.3
    scale, direction_count = 10.0 ** rng.choice([-300, 0, 0, 300]), rng.choice([1, 1, 2])
    overrides = [None, None, None, *rng.choice([math.nan, math.inf, -math.inf, 0.0, -1.0], 2)]

    def objective(trial):
        total = 0.0
        for (name, distribution), may_skip in zip(space.items(), is_conditional, strict=True):
            if not (may_skip and total % 1 > 0.5):
                value = distribution.to_internal_repr(trial._suggest(name, distribution))
                assert distribution._contains(value)
                total += abs(math.sin(value))
        override = overrides[int(total * 1000) % len(overrides)]
        if override == -1:
            raise optuna.TrialPruned
        return [
            scale * (total - i) ** 2 if override is None else override
            for i in range(direction_count)
        ]

    return objective, ["minimize", "maximize"][:direction_count]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(40))
def test_a_generated_study_runs_as_under_random_search(sampler, seed):
    objective, directions = build_objective(seed)
    reference = run_study(optuna.samplers.RandomSampler(seed), objective, 30, directions=directions)
    study = run_study(sampler(seed=seed), objective, 30, directions=directions)
    assert len(lineage(study)) == len(reference.trials)
    assert count_unique_params(study.trials) >= 0.8 * count_unique_params(reference.trials)
