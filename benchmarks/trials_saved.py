"""The factor by which a sampler needs fewer trials than each baseline, for the same regret."""

import argparse
import json
import os
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from pkgutil import resolve_name

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
import optuna
import tasks

from evohpo.cli.common import registry

RESULTS_DIRECTORY = Path(__file__).with_name("results")
SAMPLERS = registry.SAMPLERS | {
    "cmaes": "optuna.samplers:CmaEsSampler",
    "nsga2": "optuna.samplers:NSGAIISampler",
}


@dataclass
class Suite:
    generate_tasks: Callable
    trial_count: int
    seed_count: int
    baselines: tuple
    concurrent_trials: int = 1


SUITES = {
    "tables": Suite(tasks.generate_table_tasks, 200, 20, ("tpe", "random")),
    "bbob": Suite(partial(tasks.generate_coco_tasks, "bbob"), 200, 1, ("tpe", "cmaes")),
    "bbob-mixint": Suite(
        partial(tasks.generate_coco_tasks, "bbob-mixint"), 200, 1, ("tpe", "cmaes")
    ),
    "scikit-learn": Suite(tasks.generate_scikit_learn_tasks, 100, 10, ("tpe",)),
    "in-flight": Suite(tasks.generate_table_tasks, 100, 20, ("tpe",), concurrent_trials=8),
    "two-objectives": Suite(tasks.generate_two_objective_tasks, 200, 4, ("tpe", "nsga2")),
}


@cache
def load_tasks(suite):
    return list(SUITES[suite].generate_tasks())


def run_study(suite, sampler, trial_count, job):
    index, seed = job
    task = load_tasks(suite)[index]
    # Each task has its own seed, so that the tasks' initial samples are independent.
    seed = 100 * seed + index
    study = optuna.create_study(
        sampler=resolve_name(SAMPLERS[sampler])(seed=seed), directions=task.directions
    )
    study.set_user_attr("seed", seed)
    running, values = deque(), []
    for _ in range(trial_count):
        trial = study.ask()
        values.append(task.objective(trial))
        running.append((trial, values[-1]))
        if len(running) == SUITES[suite].concurrent_trials:
            study.tell(*running.popleft())
    return task.compute_curve(np.reshape(values, (trial_count, -1)))


def suppress_logging():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")


def measure_curves(suite, sampler, seeds, trial_count, jobs):
    """The mean curve of each family of tasks, and of "all"."""
    runs = [(index, seed) for index in range(len(load_tasks(suite))) for seed in seeds]
    with ProcessPoolExecutor(jobs, initializer=suppress_logging) as pool:
        curves = np.array(list(pool.map(partial(run_study, suite, sampler, trial_count), runs)))
    families = np.array([load_tasks(suite)[index].family for index, _ in runs])
    means = {family: curves[families == family].mean(axis=0) for family in sorted(set(families))}
    return {"all": curves.mean(axis=0)} | means


def get_result_path(suite, sampler):
    return RESULTS_DIRECTORY / f"{suite}.{sampler}.json"


def load_curves(suite, sampler):
    curves = json.loads(get_result_path(suite, sampler).read_text())
    return {family: np.array(curve) for family, curve in curves.items()}


def compute_speedup(curve, baseline):
    """A value below 1 is the fraction of the budget that `baseline` needs to match `curve`."""
    if curve[-1] <= baseline[-1]:
        return len(curve) / (np.argmax(curve <= baseline[-1]) + 1)
    return (np.argmax(baseline <= curve[-1]) + 1) / len(curve)


def print_report(suite, sampler, curves):
    for budget in sorted({100, len(curves["all"])}):
        print(f"{suite}, {budget} trials: {sampler} {curves['all'][budget - 1]:.3f}")
        for name in SUITES[suite].baselines:
            baseline_curves = load_curves(suite, name)
            cells = []
            for family, curve in curves.items():
                speedup = compute_speedup(curve[:budget], baseline_curves[family][:budget])
                cells.append(f"{family} {speedup:.2f}x")
            regret = baseline_curves["all"][budget - 1]
            print(f"  {name} {regret:.3f}:", ", ".join(cells), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=list(SUITES), help=", ".join(SUITES))
    parser.add_argument("--sampler", default="evo", choices=SAMPLERS)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    RESULTS_DIRECTORY.mkdir(exist_ok=True)
    for name in arguments.suites:
        suite = SUITES[name]
        seeds = range(arguments.first_seed, arguments.first_seed + suite.seed_count)
        # The baselines do not depend on this code, so their curves are measured once.
        unmeasured_baselines = [
            baseline for baseline in suite.baselines if not get_result_path(name, baseline).exists()
        ]
        for sampler in dict.fromkeys([*unmeasured_baselines, arguments.sampler]):
            curves = measure_curves(name, sampler, seeds, suite.trial_count, arguments.jobs)
            text = json.dumps({family: curve.tolist() for family, curve in curves.items()})
            get_result_path(name, sampler).write_text(text)
        print_report(name, arguments.sampler, curves)
