"""Peak memory and time for loading large tables, each in a process limited to 4 GB."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ADDRESS_SPACE_BYTES = 4 * 10**9
# Rows, columns, and how to draw the values.
TABLES = {
    "decimals": (250_000, 40, lambda rng, shape: rng.normal(50, 10, shape).round(4)),
    "single digits": (400_000, 100, lambda rng, shape: rng.integers(10, size=shape)),
    "wide": (10_000, 1_900, lambda rng, shape: rng.integers(100, 999, size=shape)),
    "large": (1_000_000, 40, lambda rng, shape: rng.normal(50, 10, shape).round(4)),
}


def get_peak_bytes():
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


def measure_load(path):
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE_BYTES, ADDRESS_SPACE_BYTES))
    from evohpo.objectives.heart import HeartObjective

    HeartObjective()  # Finishes the imports.
    baseline, start = get_peak_bytes(), time.perf_counter()
    HeartObjective(data=path)
    size, seconds = path.stat().st_size, time.perf_counter() - start
    ratio = (get_peak_bytes() - baseline) / size
    print(f"{path.stem:14}{size / 1e6:4.0f} MB: {ratio:.1f}x the file, {seconds:.0f} s")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(measure_load(Path(sys.argv[1])))
    generator = np.random.default_rng(0)
    for name, (row_count, column_count, draw_values) in TABLES.items():
        with tempfile.TemporaryDirectory() as directory:
            table = pd.DataFrame(draw_values(generator, (row_count, column_count))).add_prefix("x")
            table["target"] = generator.integers(2, size=row_count)
            table.to_csv(Path(directory, f"{name}.csv"), index=False)
            subprocess.run([sys.executable, __file__, Path(directory, f"{name}.csv")])
