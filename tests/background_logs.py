"""Logs with a column for each kind of split, and their background rows in plain Python."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lofar_spark.runs.sample import Role
from tests.ranked_runs import small_logs, with_columns

ROWS, FILES = 4000, 4
RANDOM = np.random.default_rng(5)
LOGS = with_columns(
    small_logs(ROWS).select(["event", "click", "tags", "noise"]),
    user=RANDOM.integers(0, 900, ROWS),
    pair=np.arange(ROWS) // 2,
    moment=RANDOM.integers(0, 300, ROWS),
    w=RANDOM.uniform(0.5, 2, ROWS) * (RANDOM.random(ROWS) < 0.95),
    role=RANDOM.choice(["train", "fit", "score", "validation", "test"], ROWS),
    like=pa.array((RANDOM.random(ROWS) < 0.3).astype(np.int8), mask=RANDOM.random(ROWS) < 0.4),
)
SPLITS = {
    "default": {"label": ["click", "like"], "weight": "w", "where": "noise > 4"},
    "key": {"key": "pair"},
    "time": {"time": "moment"},
    "group": {"group": "user"},
    "split": {"split": "role"},
}


def store(table, folder):
    """Without compression or statistics, other labels leave each file's size as it was."""
    folder.mkdir(exist_ok=True)
    for index in range(FILES):
        file, rows = folder / f"{index}.parquet", table.slice(index * ROWS // FILES, ROWS // FILES)
        plain = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        pq.write_table(rows, file, row_group_size=300, **plain)
        os.utime(file, ns=(1, 1))
    return folder


def events(sample):
    firsts = np.array([int(name[0]) * ROWS // FILES for name in sample.facts.files])
    return firsts[sample.files] + sample.positions


def background_by_definition(sample, settings):
    rows, sampled = LOGS.to_pylist(), events(sample)
    held_out = [rows[event] for event in sampled[sample.roles != Role.FIT]]
    identity = settings.get("key", "event")
    taken, users = {rows[event][identity] for event in sampled}, {row["user"] for row in held_out}
    first = min(row["moment"] for row in held_out)
    return [
        row
        for row in rows
        if row[identity] not in taken
        and ("where" not in settings or row["noise"] > 4)
        and ("weight" not in settings or row["w"] > 0)
        and ("time" not in settings or row["moment"] < first)
        and ("group" not in settings or row["user"] not in users)
        and ("split" not in settings or row["role"] in ("train", "fit"))
    ]
