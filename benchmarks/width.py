"""Whether time stays linear in the number of columns. Few rows, so that no such cost can hide."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import typer

from benchmarks.comparisons import after_start, whole
from benchmarks.contenders import Logs, Rank
from lofar_spark.terminal import print_table


def as_text(logs: Path) -> Path:
    frame = pq.read_table(logs).to_pandas()
    lists = frame.select_dtypes(object).map(lambda ids: str(ids.tolist()))
    file = logs.with_suffix(".csv")
    pd.concat([frame.drop(columns=lists.columns), lists], axis=1).to_csv(file, index=False)
    return file


def main(rows: int = 10_000, columns: int = 200, work: Path = Path("runs/bench")) -> None:
    shapes = [Logs(rows, width) for width in (columns, 10 * columns)]
    parquet = [logs.folder(work) for logs in shapes]
    cases = {
        "Parquet, direct feeder": (parquet, "direct"),
        "Parquet, through Spark": (parquet, "spark"),
        "CSV": (list(map(as_text, parquet)), "direct"),
    }
    lines = []
    for name, (inputs, feeder) in cases.items():
        narrow, wide = (
            Rank(logs, rows, options=("--feeder", feeder)).measure_on(files, work)
            for logs, files in zip(shapes, inputs, strict=True)
        )
        ratios = (f"{figure(wide) / figure(narrow):.1f}" for figure in (whole, after_start))
        lines.append([name, f"{narrow.wall:.1f}", f"{wide.wall:.1f}", *ratios])
    print_table(["", f">{columns}: s", f">{10 * columns}: s", ">ratio", ">after start"], lines)


if __name__ == "__main__":
    typer.run(main)
