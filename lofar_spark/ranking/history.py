"""Keeps the rankings of many runs in one Delta table."""

import re

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_random_exponential

from lofar_spark.errors import InputError
from lofar_spark.runs.current import current_rankings
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import COMMON_COLUMNS
from lofar_spark.runs.record import FORMAT_VERSION, RunRecord
from lofar_spark.sources.listing import is_table_name
from lofar_spark.sources.tables.delta import delta_name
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
        ("covered_by", pa.string()),
        ("paired_with", pa.list_(pa.string())),
        ("format_version", pa.int32()),
    ]
)
_CONFLICT = re.compile(r"Concurrent|(Protocol|Metadata)Changed|ALREADY_EXISTS|NON_EMPTY_LOCATION")

_retry_conflicts = retry(
    retry=retry_if_exception(lambda error: bool(_CONFLICT.search(f"{type(error)} {error}"))),
    stop=stop_after_attempt(6),
    wait=wait_random_exponential(max=10),
    reraise=True,
)


@_retry_conflicts
def history_table(spark: SparkSession, target: str) -> str:
    """The name of a table that is ready for rankings. It is created if it is missing."""
    table = target if is_table_name(target) else delta_name(Location.parse(target))
    try:
        found = spark.table(table).columns
    except AnalysisException:
        schema = from_arrow_schema(HISTORY_COLUMNS)
        columns = ", ".join(f"{field.name} {field.dataType.simpleString()}" for field in schema)
        # Each run has its own partition, so runs that write at once do not conflict.
        spark.sql(f"CREATE TABLE {table} ({columns}) USING delta PARTITIONED BY (run_id)")
        return table
    if found != HISTORY_COLUMNS.names:
        raise InputError(f"--history names {target}, which is not a table of rankings.")
    return table


@_retry_conflicts
def merge_history(spark: SparkSession, table: str, run: RunFolder, record: RunRecord) -> None:
    """Makes the table's rows for this run equal to its rankings, so a retry adds nothing."""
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
        for ranking in current_rankings(run, record).values()
        for row in ranking.table.to_pylist()
    ]
    view = f"lofar_history_{run_id}"
    spark.createDataFrame(rows, from_arrow_schema(HISTORY_COLUMNS)).createOrReplaceTempView(view)
    spark.sql(f"""
        MERGE INTO {table} AS old USING {view} AS new
        ON old.run_id = '{run_id}' AND old.method = new.method
            AND old.label = new.label AND old.feature = new.feature
        WHEN MATCHED THEN UPDATE SET *
        WHEN NOT MATCHED THEN INSERT *
        WHEN NOT MATCHED BY SOURCE AND old.run_id = '{run_id}' THEN DELETE
    """)
