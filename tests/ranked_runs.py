"""Small logs, and the runs that come of ranking them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from lofar_spark.config.file import validated
from lofar_spark.config.rank import RankConfig
from lofar_spark.ranking.job import rank
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.sample import read_sample


def small_logs(rows=3000, seed=0):
    """`strong`, `tags` and `weak` predict `click`, in that order, and `noise` does not."""
    random = np.random.default_rng(seed)
    strong, weak = random.integers(0, 20, rows), random.integers(0, 6, rows)
    tags = [random.integers(0, 10, length).tolist() for length in random.integers(0, 4, rows)]
    from_tags = np.array([np.mean([t % 2 - 0.5 for t in row]) if row else 0 for row in tags])
    logit = -0.8 + 2.4 * (strong % 2 - 0.5) + 1.9 * from_tags + 0.8 * (weak % 2 - 0.5)
    return pa.table(
        {
            "event": np.arange(rows),
            "click": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int8),
            "strong": strong,
            "tags": pa.array(tags, pa.list_(pa.int64())),
            "weak": [f"w{value}" for value in weak],
            "noise": random.integers(0, 50, rows),
            "price": random.random(rows).round(3),
        }
    )


def with_columns(table, **columns):
    kept = table.drop_columns([name for name in columns if name in table.column_names])
    return pa.table(dict(zip(kept.column_names, kept.columns, strict=True)) | columns)


def written(table, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **options)
    return path


def in_files(table, folder, count):
    for index, rows in enumerate(np.array_split(np.arange(len(table)), count)):
        written(table.take(rows), folder / f"{index}.parquet", row_group_size=400)
    return folder


def damage_column(file, name):
    """Spoils one column's pages, and leaves the file's size and time. Returns the way back."""
    whole, stat, group = file.read_bytes(), file.stat(), pq.read_metadata(file).row_group(0)
    chunks = map(group.column, range(group.num_columns))
    start = next(chunk for chunk in chunks if chunk.path_in_schema == name).dictionary_page_offset

    def store(data):
        file.write_bytes(data)
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    store(whole[:start] + b"\xff" * 20 + whole[start + 20 :])
    return lambda: store(whole)


@dataclass
class Run:
    """A run folder, read as a user would read it."""

    path: Path
    counts: dict | None = None

    @property
    def record(self):
        return json.loads((self.path / "run.json").read_text())

    @property
    def warnings(self):
        return "\n".join(self.record["warnings"])

    @property
    def sample(self):
        return read_sample(RunFolder.at(self.path).sample_file(self.record["sample_id"]))

    def files(self):
        found = (file for file in self.path.rglob("*") if file.is_file() and file.suffix != ".lock")
        return {str(file.relative_to(self.path)): file.read_bytes() for file in found}

    def stored_scores(self):
        return sorted(self.path.glob("_lofar/scores/*.json"))

    def ranking(self, method="lofar"):
        frame = pd.read_parquet(self.path / "rankings" / f"{method}.parquet")
        return frame.drop(columns="seconds", errors="ignore")

    def of(self, label=None):
        frame = self.ranking()
        return frame[frame["label"] == (label or frame["label"][0])].set_index("feature")

    def scores(self, label=None):
        return self.of(label)["score"].to_dict()

    def flags(self, feature, label=None):
        return set(self.of(label).loc[feature, "flags"])


def rank_into(out, input, **settings):
    """A joint search takes seconds, so a test that needs one asks for it."""
    values = {"input": str(input), "out": str(out), "label": "click"}
    values |= {"methods": "lofar,coverage"} | settings
    return Run(Path(out), rank(validated(RankConfig, values, "rank")).scores.counts)


def assert_same_ranking(one, other):
    for method in ("lofar", "coverage"):
        pd.testing.assert_frame_equal(one.ranking(method), other.ranking(method), check_exact=True)
