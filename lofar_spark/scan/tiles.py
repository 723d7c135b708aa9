"""How much one task may hold, and how work is cut into even parts."""

import re
from collections.abc import Mapping
from typing import TypeVar

from pyspark.sql import SparkSession

from lofar_spark.spark.session import setting

K = TypeVar("K")

TILE_BYTES = 192 << 20
"""What a task's analyzers may hold. With Python itself and working copies, it stays under 1 GB."""
BATCH_BYTES = 16 << 20
_SHARE_OF_A_WORKER = 1 / 8


def tile_bytes(spark: SparkSession) -> int:
    """Spark divides this setting among an executor's Python workers, and takes 0 for no limit."""
    limit = str(setting(spark, "spark.executor.pyspark.memory"))
    if not (size := re.fullmatch(r"0*([1-9]\d*)([bkmgt]?)b?", limit.lower())):
        return TILE_BYTES
    cores = int(setting(spark, "spark.executor.cores") or 1)
    memory = int(size[1]) << 10 * "bkmgt".index(size[2] or "m")
    return int(_SHARE_OF_A_WORKER * memory / cores)


def even_parts(sizes: Mapping[K, float], count: int) -> list[tuple[K, ...]]:
    """At most `count` runs of neighbours, of about the same total size."""
    share, before = (sum(sizes.values()) + len(sizes)) / max(count, 1), 0.0
    parts: dict[int, list[K]] = {}
    for key, size in sizes.items():
        parts.setdefault(int((before + (size + 1) / 2) / share), []).append(key)
        before += size + 1
    return list(map(tuple, parts.values()))
