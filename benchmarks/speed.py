"""`lofar rank` at the paper's shape, against only decoding the same files."""

import math
import sys
from functools import partial
from pathlib import Path

import typer

from benchmarks.measure import generated, measure, measure_rank, median
from lofar_spark.data.synthetic import AdLogs, signal_held
from lofar_spark.runs.folder import RunFolder
from lofar_spark.terminal import print_table

BUDGET_SHARES = (0.10, 0.20, 0.42)


def main(
    rows: int = 1_000_000,
    features: int = 475,
    string_ids: bool = False,
    repeats: int = 3,
    work: Path = Path("runs/bench"),
) -> None:
    logs = AdLogs(rows, features, string_ids=string_ids)
    folder, run = generated(logs, work), work / "speed"
    floor = [sys.executable, Path(__file__).with_name("floor.py")]
    contenders = {
        "PyArrow, by row group": partial(measure, [*floor, "row-groups", folder]),
        "PyArrow, by column": partial(measure, [*floor, "columns", folder]),
        "lofar rank": partial(measure_rank, folder, run),
    }
    # Contenders take turns, so that a slow spell of the machine falls on all of them.
    rounds = [[contend() for contend in contenders.values()] for _ in range(repeats)]
    results = [median(measurements) for measurements in zip(*rounds, strict=True)]
    print(f"{rows:,} rows × {features} features, median of {repeats}")
    print_table(
        ["", ">wall s", ">CPU s", ">peak GB", ">× by row group", ">× by column"],
        [
            [
                *(name, f"{found.wall_seconds:.1f}", f"{found.cpu_seconds:.1f}"),
                f"{found.peak_bytes / 1e9:.2f}",
                *(f"{found.wall_seconds / floor.wall_seconds:.2f}" for floor in results[:2]),
            ]
            for name, found in zip(contenders, results, strict=True)
        ],
    )
    stages = RunFolder.at(run).read_record().stages
    print("Stages of the last run:", *(f"{n} {t.wall_seconds:.1f} s" for n, t in stages.items()))

    ranking = RunFolder.at(run).read_ranking("lofar")
    for share in BUDGET_SHARES:
        held = signal_held(logs.truth(), ranking.top("click", math.ceil(share * features)))
        print(f"The top {share:.0%} hold {held:.1%} of the signal that so many features could.")


if __name__ == "__main__":
    typer.run(main)
