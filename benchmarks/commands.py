"""Time `make run` from the shell. Writes `reports/commands.csv`.

    python -m benchmarks.commands CLONE [BASELINE_CLONE]

Each argument is a fresh clone in which only `make install` has run. With two, they are timed in
turn. Run it on quiet cores.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import pandas as pd

_REPEAT_COUNTS = {"make run": 1, "make run, with nothing to do": 5}


def time_make_run(clone: Path) -> float:
    variables = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    start_time = time.perf_counter()
    subprocess.run(["make", "run"], cwd=clone, env=variables, check=True)
    return time.perf_counter() - start_time


def main(clones: list[Path]) -> None:
    rows = []
    for case, repeat_count in _REPEAT_COUNTS.items():
        rounds = [[time_make_run(clone) for clone in clones] for _ in range(repeat_count)]
        rows.append([case, *map(median, zip(*rounds, strict=True))])
    table = pd.DataFrame(rows, columns=["case", "seconds", "baseline_seconds"][: len(rows[0])])
    table.to_csv("reports/commands.csv", index=False, float_format="%.2f")
    print(table.round(2).to_string(index=False))


if __name__ == "__main__":
    main([Path(argument) for argument in sys.argv[1:3]])
