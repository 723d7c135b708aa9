"""`--query`: Spark SQL that makes the rows to rank, by joining or exploding the input."""

from collections import Counter
from uuid import uuid4

from pyspark import StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from lofar_spark.errors import InputError, listed
from lofar_spark.sources.source import FILE, POSITION, Source, check_width, spark_message


def queried(spark: SparkSession, query: str, source: Source | None) -> Source:
    """The query is run as a subquery, so that it can only read. It calls the source `input`."""
    text = f"SELECT * FROM (\n{query.strip().rstrip(';')}\n)"
    if source:
        view = f"lofar_input_{uuid4().hex}"
        source.frame.drop(FILE, POSITION).createTempView(view)
        text = f"WITH input AS (SELECT * FROM {view}) {text}"
    try:
        names = (frame := spark.sql(text)).columns
    except AnalysisException as error:
        raise InputError(
            f"--query must be a SELECT that Spark can run: {spark_message(error)}"
        ) from None
    if repeated := [name for name, n in Counter(map(str.casefold, names)).items() if n > 1]:
        raise InputError(
            f"--query gives two columns the name {listed(repeated)}. Rename one with AS."
        )
    check_width(len(names), "--query")
    maybe_ids = tuple(name for name in names if source and name in source.maybe_ids)
    # Each scan would compute it again. Executors keep its rows on their disks instead.
    frame.persist(StorageLevel.DISK_ONLY)
    return Source(frame, "the rows come from --query", maybe_ids=maybe_ids)
