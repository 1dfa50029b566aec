"""Simulated cohorts, whose true risks are known."""

import numpy as np
import pandas as pd


def simulate_survival(row_count, seed=0):
    """The hazard is 0.01 * exp(marker - 0.5 * treated), and censoring is independent."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)).round(3), columns=["marker", "noise"])
    table["treated"] = rng.integers(2, size=row_count)
    event_times = rng.exponential(1 / compute_hazards(table))
    censoring_times = rng.uniform(0, 300, row_count)
    days = np.minimum(event_times, censoring_times)
    return table.assign(days=days, died=1 * (event_times <= censoring_times))


def compute_hazards(table):
    return 0.01 * np.exp(table["marker"] - 0.5 * table["treated"]).to_numpy()


def simulate_outcomes(row_count, seed=0):
    """The log odds of `died` are 1.5 * marker - 1."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 2)).round(3), columns=["marker", "noise"])
    table["sex"] = rng.choice(["F", "M"], row_count)
    table["hospital"] = rng.choice(["North", "South", "West"], row_count)
    table["admitted"] = pd.Timestamp("2019-01-01") + pd.to_timedelta(
        rng.integers(1096, size=row_count), "D"
    )
    return table.assign(died=1 * (rng.logistic(size=row_count) < 1.5 * table["marker"] - 1))
