"""Decodes Parquet files on two threads and does nothing else: the least that a ranking can cost."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

THREADS = 2


def by_row_group(files: list[Path]) -> None:
    """The usual way: all columns of a row group at once."""
    pa.set_cpu_count(THREADS)
    for file in map(pq.ParquetFile, files):
        for group in range(file.num_row_groups):
            file.read_row_group(group)


def by_column(files: list[Path]) -> None:
    """The leanest way: one column at a time, so that the same few megabytes are used again."""

    def decode(path: Path) -> None:
        file = pq.ParquetFile(path)
        for name in file.schema_arrow.names:
            file.read([name], use_threads=False)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(decode, files))


if __name__ == "__main__":
    way, folder = sys.argv[1:]
    {"row-groups": by_row_group, "columns": by_column}[way](sorted(Path(folder).glob("*.parquet")))
