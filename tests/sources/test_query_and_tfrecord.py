import gzip
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from tfrecord.writer import TFRecordWriter

from lofar_spark import InputError
from tests.ranked_runs import assert_same_ranking, small_logs, with_columns, written

EXPLODED = """
    SELECT request, item, bought, array_contains(clicked, item) AS click  -- one row an item
    FROM {requests} JOIN parquet.`{users}` USING (user) LATERAL VIEW explode(shown) AS item;
"""


@pytest.fixture
def tables(tmp_path):
    random = np.random.default_rng(0)
    shown = random.integers(0, 20, (600, 5))
    clicked = [row[random.random(5) < row / 30].tolist() for row in shown]
    requests = {"request": range(600), "user": random.integers(0, 50, 600), "clicked": clicked}
    users = {"user": range(50), "bought": random.integers(0, 20, (50, 3)).tolist()}
    return (
        written(pa.table(requests | {"shown": shown.tolist()}), tmp_path / "requests.parquet"),
        written(pa.table(users), tmp_path / "users.parquet"),
    )


def test_a_query_joins_and_explodes_and_a_requests_rows_share_a_role(ranked, tables):
    requests, users = tables
    settings = {"query": EXPLODED.format(requests="input", users=users), "group": "request"}
    run = ranked(requests, **settings)
    assert (len(run.sample), next(iter(run.scores()))) == (3000, "item")
    assert len({*zip(run.sample.groups, run.sample.roles, strict=True)}) == 600
    assert ranked(requests, run.path, **settings).counts["scored"] == 0
    with pytest.raises(InputError, match="query was"):
        ranked(requests, run.path, **settings | {"query": "SELECT * FROM input"})


def test_a_query_that_names_all_its_tables_needs_no_input(spark, lofar, tables, tmp_path):
    query = EXPLODED.format(requests=f"parquet.`{tables[0]}`", users=tables[1])
    assert lofar("rank", "--query", query, "--label", "click", "--out", tmp_path / "r").status == 0
    assert lofar("prepare", tmp_path / "r").status == 0


def test_a_query_is_computed_once_and_its_rows_serve_no_later_run(spark, ranked, tmp_path):
    calls = spark.sparkContext.accumulator(0)
    spark.udf.register("counted", lambda value: calls.add(1) or value, "long")
    query = "SELECT click, tags, counted(strong) AS strong FROM input"
    logs = written(small_logs(), tmp_path / "logs" / "0.parquet").parent
    assert ranked(logs, query=query, sample=1000).record["input_rows"] == calls.value == 3000
    written(small_logs(2000), logs / "0.parquet")
    assert ranked(logs, query=query).record["input_rows"] == 2000


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DROP VIEW input", "must be a SELECT"),
        ("SELECT shwon FROM input", "shown"),
        ("SELECT user, * FROM input", "two columns the name 'user'"),
    ],
)
def test_a_wrong_query_is_refused_with_its_cause(ranked, tables, query, message):
    with pytest.raises(InputError, match=message):
        ranked(tables[0], query=query)


def as_tfrecord(table, file):
    file.parent.mkdir(exist_ok=True)
    writer = TFRecordWriter(str(file))
    for row in table.to_pylist():
        example = {name: (row[name], "int") for name in ("event", "click", "strong", "tags")}
        writer.write(example | {"weak": (row["weak"].encode(), "byte")})
    writer.close()
    return file


def test_tfrecord_ranks_as_parquet_though_only_its_second_file_shows_a_list(ranked, tmp_path):
    table = small_logs().drop_columns(["noise", "price"])
    tags = [row[:1] if n < 1000 else row for n, row in enumerate(table["tags"].to_pylist())]
    table = with_columns(table, tags=tags)
    as_tfrecord(table[:1000], tmp_path / "logs" / "a.tfrecord-00000-of-00002")
    second = as_tfrecord(table[1000:], tmp_path / "b")
    (tmp_path / "logs" / "b.tfrecord.gz").write_bytes(gzip.compress(second.read_bytes()))
    twin = ranked(written(table, tmp_path / "logs.parquet"), key="event")
    assert_same_ranking(ranked(tmp_path / "logs", key="event"), twin)


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"w3", b"w4", 1), gzip.compress]
)
def test_a_damaged_tfrecord_is_refused_by_name(ranked, tmp_path, damage):
    file = as_tfrecord(small_logs(100), tmp_path / "logs.tfrecord")
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"logs.tfrecord cannot be read as TFRecord, at record"):
        ranked(file)


def test_reading_tfrecord_leaves_tensorflow_its_message_names():
    """TensorFlow cannot be imported once protobuf's default pool has another `example.proto`."""
    code = (
        "import sys, lofar_spark.sources.tfrecords\n"
        "from google.protobuf import descriptor_pool\n"
        "assert 'tfrecord' not in sys.modules\n"
        "descriptor_pool.Default().FindFileByName('example.proto')"
    )
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert ended.stderr.splitlines()[-1].startswith("KeyError")
