"""`--query`: Spark SQL that makes the rows to rank, by joining or exploding the input."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from uuid import uuid4

from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from lofar_spark.errors import InputError, listed
from lofar_spark.sources.source import FILE, POSITION, Source, check_width, refused_as

_kept = ContextVar[list[DataFrame]]("kept")


@contextmanager
def queries_kept() -> Iterator[None]:
    """Within this, executors keep a query's rows on their disks, so that it is computed once.

    They must not stay, since Spark would give them to a later query on tables that have changed.
    """
    token = _kept.set([])
    try:
        yield
    finally:
        # After a crash there may be no JVM left, and the first error is the one to show.
        with suppress(Exception):
            for frame in _kept.get():
                frame.unpersist()
        _kept.reset(token)


def queried(spark: SparkSession, query: str, source: Source | None) -> Source:
    """The query is run as a subquery, so that it can only read. It calls the source `input`."""
    text = f"SELECT * FROM (\n{query.strip().rstrip(';')}\n)"
    if source:
        view = f"lofar_input_{uuid4().hex}"
        source.frame.drop(FILE, POSITION).createTempView(view)
        text = f"WITH input AS (SELECT * FROM {view}) {text}"
    with refused_as("--query must be a SELECT that Spark can run"):
        names = (frame := spark.sql(text)).columns
    if repeated := [name for name, n in Counter(map(str.casefold, names)).items() if n > 1]:
        raise InputError(
            f"--query gives two columns the name {listed(repeated)}. Rename one with AS."
        )
    check_width(len(names), "--query")
    maybe_ids = tuple(name for name in names if source and name in source.maybe_ids)
    # A serverless platform refuses to keep rows, and then runs the query for each scan.
    with suppress(PySparkException):
        if (kept := _kept.get(None)) is not None and not frame.storageLevel.useDisk:
            kept.append(frame.persist(StorageLevel.DISK_ONLY))
    return Source(frame, "the rows come from --query", maybe_ids=maybe_ids)
