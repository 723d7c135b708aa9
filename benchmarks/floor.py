"""Decodes Parquet files on two threads and does nothing else: the least that a ranking can cost."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq

THREADS = 2
_VALUES_AT_ONCE = 250_000


def decode(path: Path) -> None:
    """A column at a time, so that the same few megabytes are used again. Short ones go together."""
    file = pq.ParquetFile(path)
    names, step = file.schema_arrow.names, max(_VALUES_AT_ONCE // file.metadata.num_rows, 1)
    for start in range(0, len(names), step):
        file.read(names[start : start + step], use_threads=False)


if __name__ == "__main__":
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(decode, sorted(Path(sys.argv[1]).glob("*.parquet"))))
