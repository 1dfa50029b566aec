"""EvoSampler and its surrogate model."""

import math

import numpy as np
import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution
from problems import count_unique_params, run_study, sphere_objective
from scipy import stats
from scipy.spatial.distance import pdist

from evosampler import EvoSampler, lineage
from evosampler._core.genome import Genome
from evosampler._surrogate import gp
from evosampler._surrogate.acquisition import compute_log_expected_improvement
from evosampler._surrogate.features import Embedding


def test_outperforms_tpe_with_a_third_of_the_trials():
    evo_values = [
        run_study(EvoSampler(seed=seed), sphere_objective, 30).best_value for seed in range(3)
    ]
    tpe_values = [
        run_study(optuna.samplers.TPESampler(seed=s), sphere_objective, 90).best_value
        for s in range(3)
    ]
    assert np.median(evo_values) < np.median(tpe_values)


def test_likelihood_matches_scipy_and_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    genome = Genome(
        {
            "a1": FloatDistribution(0, 1),
            "a2": FloatDistribution(0, 1),
            "c": CategoricalDistribution("xyz"),
        }
    )
    points, targets = Embedding(genome)(genome.sample_uniform(rng, 12)), rng.normal(size=12)

    def build_kernel(logs):
        variances = np.exp(logs[5:])
        return gp.Kernel(
            np.exp(-logs[:5]), variances[0], variances[1] + gp.MIN_NOISE, variances[2:]
        )

    def compute_likelihood(logs):
        return gp.compute_negative_log_likelihood(build_kernel(logs), points, targets)

    logs = rng.normal(-1, 0.3, 7 + len(points.trends))
    value, *gradient = compute_likelihood(logs)
    covariance = build_kernel(logs).compute_covariance(points, points) + build_kernel(
        logs
    ).noise * np.eye(12)
    expected_log_density = stats.multivariate_normal(cov=covariance).logpdf(targets)
    assert value == pytest.approx(-expected_log_density - 6 * math.log(2 * math.pi))
    finite_differences = [
        (compute_likelihood(logs + step)[0] - value) / 1e-6 for step in np.eye(len(logs)) * 1e-6
    ]
    assert np.concatenate(gradient) == pytest.approx(finite_differences, abs=1e-3)


def test_expected_improvement_matches_its_formula_and_keeps_its_order_in_the_tail():
    z = np.linspace(-5, 40, 46)
    expected = 2 * (stats.norm.pdf(z) + z * stats.norm.cdf(z))
    assert np.exp(compute_log_expected_improvement(2 * z, np.full(46, 2.0))) == pytest.approx(
        expected
    )
    assert (
        np.diff(compute_log_expected_improvement(np.array([-900.0, -90, -40]), np.ones(3))) > 0
    ).all()


def test_running_trials_increase_the_distance_between_proposals():
    def get_median_distance(is_running_visible):
        study, points = run_study(EvoSampler(seed=0), sphere_objective, 15), []
        for _ in range(6):
            trial = study.ask()
            points.append([trial.suggest_float(f"x{i}", -5, 5) for i in range(3)])
            if not is_running_visible:
                earlier = study.trials[:15]
                study = optuna.create_study(sampler=EvoSampler(seed=len(points)))
                study.add_trials(earlier)
        return np.median(pdist(points))

    assert get_median_distance(is_running_visible=True) > 1.5 * get_median_distance(
        is_running_visible=False
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_failure_boundary_is_found_with_few_consecutive_failures(seed):
    def memory_limited_objective(trial):
        width, noise = trial.suggest_int("width", 32, 512), trial.suggest_float("x", 0, 1)
        return math.nan if width > 460 else noise - width

    study = run_study(EvoSampler(seed=seed), memory_limited_objective, 60)
    assert "F" * 7 not in "".join(trial.state.name[0] for trial in study.trials)
    assert study.best_params["width"] >= 455


@pytest.mark.slow
def test_a_failing_region_is_avoided():
    def objective(trial):
        value = sphere_objective(trial)
        return math.nan if trial.params["x0"] > -1 else value

    studies = [run_study(EvoSampler(seed=seed), objective, 70) for seed in range(14)]
    failed = [t.state.name == "FAIL" for study in studies for t in study.trials[30:]]
    assert np.mean(failed) < 0.5  # 60% of the space fails, and the best point is on its edge.
    assert np.median([study.best_value for study in studies]) < 5


def test_pruned_trials_alone_guide_the_search():
    def objective(trial):
        trial.report(sphere_objective(trial), 0)
        raise optuna.TrialPruned

    assert min(trial.value for trial in run_study(EvoSampler(seed=0), objective, 50).trials) < 0.3


@pytest.mark.parametrize(
    "distort",
    [
        lambda value, rng: value + rng.normal(0, 1),
        lambda value, rng: math.exp(4 * value),
        lambda value, rng: value + (1e12 if rng.random() < 0.15 else 0),
        lambda value, rng: value * 1e-200,
        lambda value, rng: min(value, 20),
    ],
    ids=["noisy", "heavy-tailed", "outliers", "tiny", "mostly flat"],
)
def test_distorted_objectives_are_optimized(distort):
    rng = np.random.default_rng(0)
    study = run_study(EvoSampler(seed=0), lambda trial: distort(sphere_objective(trial), rng), 70)
    assert sphere_objective(optuna.trial.FixedTrial(study.best_params)) < 1.5


def test_a_flat_objective_is_explored():
    study = run_study(EvoSampler(seed=0), lambda trial: 0 * sphere_objective(trial), 40)
    assert count_unique_params(study.trials) == 40


@pytest.mark.parametrize(("patience", "is_restart_expected"), [(5, True), (None, False)])
def test_stagnation_restarts_the_search(patience, is_restart_expected):
    sampler = EvoSampler(patience=patience, seed=0)
    study = run_study(sampler, lambda trial: max(sphere_objective(trial), 3), 40)
    operators = [record.operator for record in lineage(study).values()]
    assert ("random" in operators[operators.index("evo") :]) == is_restart_expected


def test_outperforms_random_search_with_100_parameters():
    def objective(trial):
        return sum((trial.suggest_float(f"x{i}", 0, 1) - i % 4 / 3) ** 2 for i in range(100))

    random_study = run_study(optuna.samplers.RandomSampler(0), objective, 60)
    assert run_study(EvoSampler(seed=0), objective, 60).best_value < 0.8 * random_study.best_value


def test_a_numerical_failure_skips_preselection(monkeypatch):
    monkeypatch.setattr(gp, "MIN_NOISE", -100.0)
    study = run_study(EvoSampler(seed=0), sphere_objective, 20)
    assert lineage(study)[19].parents
    assert count_unique_params(study.trials) == 20


@pytest.mark.slow
def test_resuming_a_long_study_is_exact():
    study = run_study(EvoSampler(seed=0), sphere_objective, 240)
    resumed = optuna.create_study(sampler=EvoSampler(seed=0))
    resumed.add_trials(study.trials[:235])
    resumed.optimize(sphere_objective, n_trials=5)
    assert resumed.trials[-1].params == study.trials[-1].params


def test_losing_branch_is_still_searched():
    def objective(trial):
        if trial.suggest_categorical("model", ["good", "poor"]) == "good":
            return trial.suggest_float("x", -1, 1) ** 2
        return 10 + trial.suggest_float("y", -1, 1) ** 2

    trials = run_study(EvoSampler(seed=0), objective, 50).trials[15:]
    assert sum(trial.params["model"] == "poor" for trial in trials) >= 8
