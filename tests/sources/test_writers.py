"""Each type of ID in each container, as other people's Parquet writers encode it."""

from decimal import Decimal
from itertools import product

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.ranked_runs import rank_into, written

# From 32,768 rows, lists of texts are read through Parquet's dictionary.
ROWS = 33_000
IDS = {
    "int32": pa.array(range(20), pa.int32()),
    "int64": pa.array(range(2**60, 2**60 + 20)),
    "uint64": pa.array(range(2**63, 2**63 + 20), pa.uint64()),
    "decimal": pa.array([Decimal(10**18 + n) for n in range(20)], pa.decimal128(20, 0)),
    "string": pa.array([f"a long enough id, é {n}" for n in range(20)]),
    "binary": pa.array([bytes([255, n]) for n in range(20)]),
}


@pytest.fixture(scope="module")
def logs():
    """Every feature has the same one ID in each row."""
    random, offsets = np.random.default_rng(0), np.arange(ROWS + 1, dtype=np.int32)
    codes = random.integers(0, 20, ROWS)
    columns = {"event": np.arange(ROWS), "click": random.random(ROWS) < codes / 40}
    for name, ids in IDS.items():
        values = ids.take(codes)
        columns[name] = values
        columns[f"{name}_list"] = pa.ListArray.from_arrays(offsets, values)
        columns[f"{name}_map"] = pa.MapArray.from_arrays(offsets, values, np.ones(ROWS, np.int32))
    return pa.table(columns)


@pytest.fixture(scope="module")
def clean_score(spark, logs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    file = written(logs.select(["event", "click", "int32"]), folder / "logs.parquet")
    return rank_into(folder / "run", file, key="event", sample=5000).scores()["int32"]


def without_maps(logs):
    return logs.select([name for name in logs.column_names if not name.endswith("_map")])


def arrow_with(text_encoding):
    def write(spark, logs, file):
        leaves = pq.read_metadata(written(logs[:1], file)).schema
        ways = {"BYTE_ARRAY": text_encoding, "INT32": "DELTA_BINARY_PACKED"}
        ways |= {"INT64": "BYTE_STREAM_SPLIT" if "LENGTH" in text_encoding else ways["INT32"]}
        encodings = {leaf.path: ways.get(leaf.physical_type, "PLAIN") for leaf in leaves}
        # Spark 3.5 cannot read split integers, and it draws the sample from `event`.
        options = {"column_encoding": encodings | {"event": "PLAIN"}, "data_page_version": "2.0"}
        written(logs, file, use_dictionary=False, **options)

    return write


def arrow_views(spark, logs, file):
    views = {"string": pa.string_view(), "binary": pa.binary_view()}
    layouts = {"": lambda kind: kind, "_list": pa.large_list}
    types = {n + end: layouts[end](views[n]) for n, end in product(views, layouts)}
    written(logs.cast(pa.schema({c.name: types.get(c.name, c.type) for c in logs.schema})), file)


def by_spark(spark, logs, file):
    frame = spark.read.parquet(str(written(logs, file.with_name("from.parquet"))))
    options = {"parquet.writer.version": "v2", "parquet.enable.dictionary": "false"}
    frame.coalesce(1).write.options(**options).parquet(str(file))


def by_duckdb(spark, logs, file):
    database = duckdb.connect()
    database.register("logs", logs)
    database.execute(f"COPY logs TO '{file}' (PARQUET_VERSION V2, DICTIONARY_SIZE_LIMIT 1)")


def by_polars(spark, logs, file):
    pl.from_arrow(without_maps(logs)).write_parquet(file)


def by_fastparquet(spark, logs, file):
    """It writes lists only as JSON."""
    frame = logs.select(["event", "click", "int32", "int64", "uint64", "string", "binary"])
    pd.DataFrame.to_parquet(frame.to_pandas(), file, engine="fastparquet")


WRITERS = {
    "arrow": lambda spark, logs, file: written(logs, file),
    "arrow-delta": arrow_with("DELTA_BYTE_ARRAY"),
    "arrow-delta-lengths": arrow_with("DELTA_LENGTH_BYTE_ARRAY"),
    "arrow-views": arrow_views,
    "spark-v2": by_spark,
    "duckdb-v2": by_duckdb,
    "polars": by_polars,
    "fastparquet": by_fastparquet,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.slow
def test_every_column_scores_as_the_clean_one(spark, ranked, logs, clean_score, tmp_path, writer):
    WRITERS[writer](spark, logs, tmp_path / "logs.parquet")
    scores = ranked(tmp_path / "logs.parquet", key="event", sample=5000).scores()
    assert len(scores) == {"polars": 12, "fastparquet": 5}.get(writer, 18)
    assert scores == pytest.approx(dict.fromkeys(scores, clean_score), abs=1e-12)
    assert clean_score > 0.05
