"""How long `lofar select --max-bytes` takes, with its frontier, on many generated features.

python -m benchmarks.plan_speed
"""

import sys
from pathlib import Path
from statistics import median

import typer

from benchmarks.contenders import Logs, Rank
from benchmarks.measure import measure
from lofar_spark.terminal import print_table

_REPEATS = 3


def main(rows: int = 20_000, features: int = 5_000, work: Path = Path("runs/bench")) -> None:
    ranking = Rank(Logs(rows, features), rows, options=("--methods", "joint"), run="plans")
    if not (work / ranking.run / "report.html").exists():
        ranking.measure(work)
    select = [Path(sys.executable).with_name("lofar"), "select", work / ranking.run]
    lines = []
    for method in ("joint", "lofar"):
        command = [*select, "--method", method, "--max-bytes", "10%"]
        ways = [command, [*command, "--shrink"]]
        seconds = (median(measure(way).wall for _ in range(_REPEATS)) for way in ways)
        lines.append([method, *(f"{own:.1f}" for own in seconds)])
    print_table(["", ">dropping alone, s", ">--shrink, s"], lines)


if __name__ == "__main__":
    typer.run(main)
