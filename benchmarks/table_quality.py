"""A default study's test loss over the best peer's, on tables and on survival cohorts."""

import argparse
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from scipy.stats import gmean
from table_peers import COHORTS, TABLES, find_table, measure_peer_losses

import evohpo
from evohpo.objectives.heart import HeartObjective


def measure_losses(path, name, seed):
    options = {"data": path, "split_seed": seed, "outer_folds": 0, **(TABLES | COHORTS)[name]}
    start = time.perf_counter()
    with TemporaryDirectory() as directory, chdir(directory):
        summary = evohpo.run_study("table", seed=seed, callbacks=[], **options).summary
    seconds, objective = time.perf_counter() - start, HeartObjective(**options)
    losses = {key: summary[key][objective.task.loss_metric] for key in ("test", "baseline")}
    losses |= measure_peer_losses(path, name, objective)
    texts = (f"{model} {loss:.4f}" for model, loss in losses.items())
    print(f"  seed {seed}, {seconds:.0f} s:", *texts, summary["details"]["model"], flush=True)
    return losses


def measure_ratios(path, name, seeds):
    """Of the model and of its own baseline, over the peer with the lowest mean loss."""
    losses = pd.DataFrame([measure_losses(path, name, seed) for seed in seeds]).mean()
    peers = losses.drop(["test", "baseline"])
    ratios = losses[["test", "baseline"]] / peers.min()
    print(
        f"{name}: {ratios['test']:.3f}, baseline {ratios['baseline']:.3f}, of {peers.idxmin()}",
        flush=True,
    )
    return ratios


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "directory", type=Path, help="It has NAME.tsv.gz or NAME.csv, at any depth."
    )
    parser.add_argument("names", nargs="*", default=list(TABLES | COHORTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=100)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    table = pd.DataFrame(
        [measure_ratios(find_table(arguments.directory, n), n, seeds) for n in arguments.names]
    )
    print(table.agg([gmean, "max"]).round(3))
