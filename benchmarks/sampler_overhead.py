"""Milliseconds for one trial, in memory: as a study grows, and in spaces of other shapes."""

import argparse
import time
from functools import partial

import numpy as np
import optuna

from evohpo.cli.common import registry
from evosampler import EvoPruner

STUDY_SIZES = (100, 1_000, 2_000, 10_000)
MEASURED_TRIALS, SHAPE_TRIALS = 60, 300
SAMPLER_NAMES = [name for name in registry.SAMPLERS if name not in ("gp", "cmaes")]


def evaluate_mixed(trial):
    point = np.array([trial.suggest_float(f"x{i}", -5, 5) for i in range(7)])
    size, depth = trial.suggest_int("size", 1, 500, log=True), trial.suggest_int("depth", 1, 9)
    kind = trial.suggest_categorical("kind", ["a", "b", "c"])
    multimodal_loss = (point - 1) @ (point - 1) + np.sin(3 * point).sum()
    return multimodal_loss + abs(np.log(size / 40)) + abs(depth - 3) + (kind != "b")


def evaluate_floats(count, trial):
    return sum((trial.suggest_float(f"x{i}", -5, 5) - i % 3) ** 2 for i in range(count))


def evaluate_categoricals(count, choice_count, trial):
    values = [trial.suggest_categorical(f"c{i}", list(range(choice_count))) for i in range(count)]
    return sum(np.sin(value + i) for i, value in enumerate(values))


def evaluate_layers(trial):
    """Each layer has one of four types, and each type has its own parameter."""
    loss = 0.0
    for depth in range(trial.suggest_int("depth", 1, 12)):
        kind = trial.suggest_categorical(f"kind_{depth}", list("abcd"))
        loss += (trial.suggest_float(f"{kind}_{depth}", 0, 1) - 0.3) ** 2 - 0.1
    return loss


def evaluate_multi_objective(count, trial):
    point = np.array([trial.suggest_float(f"x{i}", 0, 1) for i in range(8)])
    return [float(((point - corner) ** 2).sum()) for corner in np.eye(8)[:count]]


def evaluate_constrained(trial):
    value = evaluate_floats(10, trial)
    for i in range(10):
        trial.set_constraint(f"c{i}", trial.params[f"x{i}"] - 1.5)
    return value


SHAPES = {
    "1 float": (partial(evaluate_floats, 1), 1),
    "200 floats": (partial(evaluate_floats, 200), 1),
    "a grid of 27": (partial(evaluate_categoricals, 3, 3), 1),
    "5 x 500 choices": (partial(evaluate_categoricals, 5, 500), 1),
    "12 optional layers": (evaluate_layers, 1),
    "5 objectives": (partial(evaluate_multi_objective, 5), 5),
    "10 constraints": (evaluate_constrained, 1),
}


def create_studies(n_objectives=1, names=None):
    return {
        name: optuna.create_study(
            sampler=registry.load_sampler_class(name)(seed=0),
            directions=["minimize"] * n_objectives,
        )
        for name in names or SAMPLER_NAMES
    }


def print_row(label, studies, objective, trial_count):
    seconds = dict.fromkeys(studies, 0.0)
    # The samplers are interleaved, so that changes in machine load affect them equally.
    for _ in range(trial_count // 10):
        for name, study in studies.items():
            start = time.perf_counter()
            study.optimize(objective, n_trials=10)
            seconds[name] += time.perf_counter() - start
    print(f"{label:>20}", *(f"{1e3 * s / trial_count:12.2f}" for s in seconds.values()), flush=True)


def measure_study_sizes():
    studies = create_studies()
    for size in STUDY_SIZES:
        for name, study in studies.items():
            existing_count = len(study.get_trials(deepcopy=False))
            if name == "tpe" and size > 100:
                # TPE would take hours to reach `size`, and only the trial count affects its cost.
                study.add_trials(studies["es-nm"].get_trials(deepcopy=False)[existing_count:])
            else:
                study.optimize(
                    evaluate_mixed, n_trials=size - MEASURED_TRIALS // 2 - existing_count
                )
        print_row(f"trial {size}", studies, evaluate_mixed, MEASURED_TRIALS)


def measure_space_shapes():
    for label, (objective, n_objectives) in SHAPES.items():
        print_row(label, create_studies(n_objectives), objective, SHAPE_TRIALS)


def measure_pruner():
    """Time one EvoPruner call against one TPE proposal, with 20 steps per trial."""
    seconds = {"proposal": [], "should_prune": []}

    def objective(trial):
        start = time.perf_counter()
        value = evaluate_mixed(trial)
        seconds["proposal"].append(time.perf_counter() - start)
        for step in range(20):
            trial.report(value + 10 / (step + 1), step)
            start = time.perf_counter()
            is_pruned = trial.should_prune()
            seconds["should_prune"].append(time.perf_counter() - start)
            if is_pruned:
                raise optuna.TrialPruned
        return value

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0), pruner=EvoPruner())
    study.optimize(objective, SHAPE_TRIALS)
    print({name: f"{1e3 * np.mean(values):.2f} ms" for name, values in seconds.items()})


def measure_gp_sampler():
    """Optuna's gp sampler is too slow for the other benchmarks."""
    studies = create_studies(names=["evo", "gp"])
    for study in studies.values():
        study.optimize(evaluate_mixed, n_trials=STUDY_SIZES[0] - MEASURED_TRIALS // 2)
    print_row(f"evo, gp at trial {STUDY_SIZES[0]}", studies, evaluate_mixed, MEASURED_TRIALS)


if __name__ == "__main__":
    benchmarks = {
        "growth": measure_study_sizes,
        "shapes": measure_space_shapes,
        "pruner": measure_pruner,
        "gp": measure_gp_sampler,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks), help=", ".join(benchmarks))
    parser.add_argument("--samplers", nargs="+", default=list(SAMPLER_NAMES))
    arguments = parser.parse_args()
    SAMPLER_NAMES[:] = arguments.samplers
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for study in create_studies().values():  # Warm up the lazy imports.
        study.optimize(evaluate_mixed, n_trials=12)
    print(" " * 20, *(f"{name:>12}" for name in SAMPLER_NAMES))
    for name in arguments.parts:
        benchmarks[name]()
