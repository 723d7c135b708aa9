"""Keeps the rankings of many runs in one Delta table."""

import re

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from lofar_spark.data.listing import is_table_name
from lofar_spark.data.parquet_source import hadoop_url
from lofar_spark.data.source import quoted
from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import COMMON_COLUMNS
from lofar_spark.runs.record import FORMAT_VERSION, RunRecord
from lofar_spark.storage import Location

HISTORY_COLUMNS = pa.schema(
    [
        ("run_id", pa.string()),
        ("run", pa.string()),
        ("created_at", pa.timestamp("us", "UTC")),
        ("input", pa.string()),
        ("input_version", pa.int64()),
        ("input_filter", pa.string()),
        *COMMON_COLUMNS,
        *((name, pa.float64()) for name in ("ne", "ne_se", "auc", "coverage")),
        ("vocabulary", pa.int64()),
        ("flags", pa.list_(pa.string())),
        ("format_version", pa.int32()),
    ]
)
_CONFLICT = re.compile(r"Concurrent|(Protocol|Metadata)Changed|ALREADY_EXISTS|NON_EMPTY_LOCATION")


@retry(
    retry=retry_if_exception(lambda error: bool(_CONFLICT.search(f"{type(error)} {error}"))),
    stop=stop_after_attempt(8),
    wait=wait_random_exponential(max=20),
    reraise=True,
)
def merge_history(spark: SparkSession, target: str, run: RunFolder, record: RunRecord) -> None:
    """Makes the table's rows for this run equal to its rankings, so a retry adds nothing."""
    table = (
        target if is_table_name(target) else f"delta.{quoted(hadoop_url(Location.parse(target)))}"
    )
    schema = from_arrow_schema(HISTORY_COLUMNS)
    columns = ", ".join(f"{field.name} {field.dataType.simpleString()}" for field in schema)
    # Each run has its own partition, so runs that write at once do not conflict.
    if not spark.catalog.tableExists(table):
        spark.sql(f"CREATE TABLE {table} ({columns}) USING delta PARTITIONED BY (run_id)")
    if not set(HISTORY_COLUMNS.names) <= set(spark.table(table).columns):
        raise InputError(f"--history names {target}, which is not a table of rankings.")

    run_id = part_key(str(run), record.sample_id)
    about_run = {
        "run_id": run_id,
        "run": str(run),
        "created_at": record.created_at,
        "input": record.input.location,
        "input_version": record.input.version,
        "input_filter": record.config.where,
        "format_version": FORMAT_VERSION,
    }
    rows = [
        [(row | about_run).get(name) for name in HISTORY_COLUMNS.names]
        for method in run.methods()
        for row in run.read_ranking(method).table.to_pylist()
    ]
    writer = spark.createDataFrame(rows, schema).coalesce(1).write.format("delta").mode("overwrite")
    writer.option("replaceWhere", f"run_id = '{run_id}'").insertInto(table)
