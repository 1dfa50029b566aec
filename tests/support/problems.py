"""Objectives that the sampler tests share, also with the processes that they start."""

import optuna


def sphere_objective(trial):
    return sum((trial.suggest_float(f"x{i}", -5, 5) - 1) ** 2 for i in range(3))


def mixed_objective(trial):
    value = trial.suggest_float("float", -3, 7) ** 2
    value += abs(trial.suggest_float("log", 1e-5, 1, log=True) - 0.01)
    value += abs(trial.suggest_float("step", -1, 1, step=0.1) - 0.3)
    value += abs(trial.suggest_int("int", -4, 20, step=3) - 5) / 5
    value += trial.suggest_int("log_int", 1, 1000, log=True) / 500
    value += trial.suggest_int("single", 3, 3) - 3
    kind = trial.suggest_categorical("kind", [None, "deep", True])
    if kind == "deep":
        return value + trial.suggest_float("depth", 0, 1)
    return value + 1


def grid_objective(trial):
    """48 points."""
    x = trial.suggest_int("x", 0, 3)
    y = trial.suggest_float("y", 0, 0.3, step=0.1)
    return x + y + (trial.suggest_categorical("c", "abc") != "b")


def tree_objective(trial):
    """1 + 5 + (3 + 9) points."""
    kind = trial.suggest_categorical("kind", ["plain", "linear", "deep"])
    if kind == "plain":
        return 3.0
    if kind == "linear":
        return trial.suggest_int("power", 1, 5)
    layers = trial.suggest_int("layers", 1, 2)
    return sum(trial.suggest_int(f"units_{i}", 1, 3) for i in range(layers)) / 2


def run_study(sampler, objective, trial_count, **settings):
    study = optuna.create_study(sampler=sampler, **settings)
    study.optimize(objective, n_trials=trial_count, catch=ArithmeticError)
    return study


def count_unique_params(trials):
    return len({frozenset(trial.params.items()) for trial in trials})


def resume_study(sampler, objective, trial_count, storage, barrier=None):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.load_study(study_name="shared", storage=storage, sampler=sampler)
    if barrier:
        barrier.wait(60)
    study.optimize(objective, n_trials=trial_count)
