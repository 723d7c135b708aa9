"""Whether time stays linear in the number of columns. Few rows, so that no such cost can hide."""

from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import typer

from benchmarks.measure import generated, measure_rank
from lofar_spark.data.synthetic import AdLogs
from lofar_spark.runs.folder import RunFolder
from lofar_spark.terminal import print_table


def as_text(logs: Path) -> Path:
    frame = pq.read_table(logs).to_pandas()
    lists = frame.select_dtypes(object).map(lambda ids: str(ids.tolist()))
    file = logs.with_suffix(".csv")
    pd.concat([frame.drop(columns=lists.columns), lists], axis=1).to_csv(file, index=False)
    return file


def main(rows: int = 10_000, columns: int = 200, work: Path = Path("runs/bench")) -> None:
    parquet = [generated(AdLogs(rows, width), work) for width in (columns, 10 * columns)]
    cases = {
        "Parquet, direct feeder": (parquet, "direct"),
        "Parquet, through Spark": (parquet, "spark"),
        "CSV": (list(map(as_text, parquet)), "direct"),
    }
    lines = []
    for name, (inputs, feeder) in cases.items():
        whole, after_start = [], []
        for logs in inputs:
            seconds = measure_rank(logs, work / "width", "--feeder", feeder).wall_seconds
            start = RunFolder.at(work / "width").read_record().stages["start"]
            whole.append(seconds)
            after_start.append(seconds - start.wall_seconds)
        ratios = (f"{wide / narrow:.1f}" for narrow, wide in (whole, after_start))
        lines.append([name, *(f"{seconds:.1f}" for seconds in whole), *ratios])
    print_table(["", f">{columns}: s", f">{10 * columns}: s", ">ratio", ">after start"], lines)


if __name__ == "__main__":
    typer.run(main)
