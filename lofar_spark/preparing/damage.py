"""Finds the stored columns that are missing or damaged, by their checksums."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from pyspark.sql import SparkSession

from lofar_spark.runs.column_files import is_whole
from lofar_spark.spark.spread import spread
from lofar_spark.storage import Location

K = TypeVar("K")

Files = Sequence[tuple[Location, int]]
"""Column files, each with the number of shards that it should hold."""

DRIVER_BYTES = 64 << 20
"""The driver checks up to this much itself, in far less time than Spark takes to start."""
_THREADS = 8
_FILES_IN_A_TASK = 64


@dataclass(frozen=True)
class DamageCheck:
    """`spark` starts a session. It is None where that would need a source which may be gone."""

    spark: Callable[[], SparkSession] | None

    def broken(self, files: Mapping[K, Files]) -> set[K]:
        """The keys of which some file is missing or damaged."""
        listing = cache(Location.files)
        found = {key: [listing(f.parent).get(f.name) for f, _ in own] for key, own in files.items()}
        broken = {key for key, infos in found.items() if None in infos}
        size = sum(info.size for infos in found.values() for info in infos if info)
        groups = [
            (key, own[start : start + _FILES_IN_A_TASK])
            for key, own in files.items()
            if key not in broken
            for start in range(0, len(own), _FILES_IN_A_TASK)
        ]
        if self.spark and size > DRIVER_BYTES:
            whole = spread(self.spark(), _are_whole, [own for _, own in groups])
        else:
            with ThreadPoolExecutor(_THREADS) as pool:
                whole = list(pool.map(_are_whole, [own for _, own in groups]))
        return broken | {key for (key, _), is_ok in zip(groups, whole, strict=True) if not is_ok}


def _are_whole(files: Files) -> bool:
    return all(is_whole(file, shards) for file, shards in files)
