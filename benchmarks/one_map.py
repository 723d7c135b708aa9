"""Features inside one map column, against the same features as columns."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import typer

from benchmarks.contenders import Logs, Rank
from benchmarks.measure import median
from lofar_spark.terminal import print_table

_ROWS_IN_A_GROUP = 50_000


def in_one_map(table: pa.Table) -> pa.Table:
    """Each list column becomes a numbered key. A row has no entry for an empty list."""
    names = [column.name for column in table.schema if pa.types.is_list(column.type)]
    lists = pa.concat_arrays([table[name].combine_chunks() for name in names])
    is_filled = pc.list_value_length(lists).to_numpy().reshape(len(names), -1).T > 0
    rows, keys = np.nonzero(is_filled)
    offsets = np.append(0, is_filled.sum(axis=1).cumsum()).astype(np.int32)
    maps = pa.MapArray.from_arrays(
        offsets, keys.astype(np.int32), lists.take(keys * len(table) + rows)
    )
    return table.drop_columns(names).append_column("id_list_features", maps)


def map_folder(columns: Path) -> Path:
    folder, staged = (columns.with_name(columns.name + end) for end in ("-map", "-staged"))
    if not folder.exists():
        staged.mkdir(exist_ok=True)
        for file in sorted(columns.glob("*.parquet")):
            batches = pq.ParquetFile(file).iter_batches(_ROWS_IN_A_GROUP)
            tables = (in_one_map(pa.table(batch)) for batch in batches)
            with pq.ParquetWriter(staged / file.name, (first := next(tables)).schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
        staged.rename(folder)
    return folder


def main(
    rows: int = 1_000_000, features: int = 475, turns: int = 3, work: Path = Path("runs/bench")
) -> None:
    logs = Logs(rows, features)
    inputs = {"columns": logs.folder(work), "one map": map_folder(logs.folder(work))}
    runs = [[Rank(logs, rows).measure_on(f, work) for f in inputs.values()] for _ in range(turns)]
    columns, one_map = map(median, zip(*runs, strict=True))
    if sorted(columns.scores.values()) != sorted(one_map.scores.values()):
        raise RuntimeError("the map's features did not get the scores of the columns")
    lines = [
        [
            *(name, f"{found.wall:.1f}", f"{found.wall / columns.wall:.2f}"),
            f"{found.worker_bytes / 1e9:.2f}",
            ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in found.stages.items()),
        ]
        for name, found in zip(inputs, (columns, one_map), strict=True)
    ]
    print_table(["", ">s", ">ratio", ">worker: GB", "stages: s"], lines)


if __name__ == "__main__":
    typer.run(main)
