"""The heart objective's training against plain `model.fit`, on the same networks and epochs."""

import argparse
import time

import keras
import optuna
from scipy.stats import gmean

from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.tabular import network


def train_with_keras_fit(objective, params, epochs):
    """The reference implementation. For each fold, build, compile, and fit with validation data."""
    cross_validation = objective.cross_validation
    features = (
        cross_validation.tensors.features.numpy()
        * cross_validation.encoder.get_input_scales(params)
    )
    targets, task = cross_validation.tensors.targets.numpy(), cross_validation.task
    for training, held_out in objective.trial_folds:
        model = network.build_network(params, 0, task)
        model.compile(network.build_optimizer(params), task.keras_loss.removeprefix("sparse_"))
        validation_data = features[held_out], targets[held_out]
        model.fit(
            features[training],
            targets[training],
            params["batch_size"],
            epochs,
            0,
            validation_data=validation_data,
        )
    keras.backend.clear_session()


def measure_speedup(protocol, configuration_count, seed, data):
    objective = HeartObjective(protocol=protocol, data=data)
    sampler = optuna.samplers.RandomSampler(seed)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.NopPruner())
    if protocol == "paper":
        # The slowest configuration, where arithmetic dominates the overhead.
        widths = {f"units_{depth}": 1000 for depth in (1, 2, 3)}
        study.enqueue_trial({**widths, "batch_size": 1, "optimizer": "adam"})
    # Warm up, so that neither timing includes encoding the folds or starting the runtime.
    train_with_keras_fit(objective, optuna.create_study().ask(objective.space).params, 1)
    speedups = []
    for _ in range(configuration_count):
        trial = study.ask(objective.space)
        start = time.perf_counter()
        objective(trial)
        trial_seconds = time.perf_counter() - start
        epochs = trial.user_attrs["epochs"]
        start = time.perf_counter()
        train_with_keras_fit(objective, trial.params, epochs)
        fit_seconds = time.perf_counter() - start
        speedups.append(fit_seconds / trial_seconds)
        values = [f"{v:.2g}" if isinstance(v, float) else v for v in trial.params.values()]
        timings = f"{trial_seconds:6.2f} s, fit {fit_seconds:6.2f} s, {speedups[-1]:5.1f}x"
        print(f"{epochs:3} epochs {timings}", *values)
    print(f"{protocol}: geometric mean {gmean(speedups):.1f}x, lowest {min(speedups):.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configurations", type=int, default=12)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data", help="A table other than Cleveland's, for the default space.")
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    for protocol in ("default",) if arguments.data else ("default", "paper"):
        measure_speedup(protocol, arguments.configurations, arguments.seed, arguments.data)
