"""Histories from the command line: ranked, explained, selected and prepared."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.id_lists import id_lists
from lofar_spark.columns.interaction_sql import interaction_sql
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.estimator.matches import match_cells
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_spark.sources.source import Source
from tests.histories import holding
from tests.ranked_runs import Run, written
from tests.searches import drawn, signs


@pytest.mark.slow
def test_a_history_is_kept_with_its_candidate_and_a_late_one_is_a_leak(spark, lofar, tmp_path):
    item, slot = np.random.default_rng(0).integers([[3000], [4]], size=(2, 20_000))
    seen, holds = holding(item, 6, 3000, 0)
    click = drawn(2.0 * holds + 0.3 * signs(slot) - 2)
    late = np.stack([np.where(click == 1, item, np.roll(item, 1)), np.roll(item, 2)], axis=1)
    columns = {"item": item, "slot": slot, "seen it": seen, "late": late.tolist(), "click": click}
    logs, run = written(pa.table(columns), tmp_path / "logs.parquet"), tmp_path / "run"
    rank = "rank", logs, "--label=click", "--sample=10000", "--methods=joint", "--out", run

    assert "'late' is undecided. It may leak the label 'click'" in lofar(*rank).err
    beside_it = Run(run).ranking("joint")
    assert beside_it[["feature", "status"]].iloc[-1].tolist() == ["late", "undecided"]
    said = lofar(*rank, "--exclude=late").out
    assert Run(run).ranking("joint")["score"].tolist() == beside_it["score"].tolist()[:-1]
    assert "seen it matches item: array_contains(`seen it`, item)" in said
    assert "array_contains(`seen it`, item)" in (run / "report.html").read_text()
    assert lofar("select", run, "--max-bytes=100%").status == 0
    assert (
        "mainly together with 'seen it'"
        in json.loads((run / "selection.json").read_text())["reasons"]["item"]
    )
    assert lofar("select", run, "--max-bytes=60%").status == 0
    guess = json.loads((run / "selection.json").read_text())
    assert (guess["keep"], guess["inconclusive"]) == (["slot"], True)
    assert "no feature that is shown to help fits 60%" in guess["doubts"][0]

    assert lofar("prepare", run, "--rows=all").status == 0
    shards = Shards.of(RunFolder.at(run))
    (match,), last = shards.manifest.matches, shards.numbers(Split.TRAIN)[-1]
    cells, (_, labels, _) = shards.read(match.key, last).to_numpy(), shards.rows("click", last)
    assert labels[cells > 0].mean() == pytest.approx(click[holds].mean(), abs=0.02)


def test_the_sql_of_a_match_is_true_where_the_search_sees_one(spark):
    rows = [(["a", "b", "c"], "c|d", "c"), (["c", "x", "y"], "y", "c"), ([], "a|b|c", "a")]
    frame = spark.createDataFrame(rows, "`a list` array<string>, text string, one string")
    fields, columns = (
        Fields(Source(frame, "")),
        dict(zip(frame.columns, zip(*rows, strict=True), strict=True)),
    )
    for separator, cap in [(None, None), ("|", 2), ("|", -2)]:
        settings = ColumnSettings(list_separator=separator, list_cap=cap)
        pairs = [("a list", "one"), ("text", "one"), ("text", "a list")]
        sql = [
            interaction_sql(k, fields[a], fields[b], settings)
            for k in (Kind.MATCH, Kind.CROSS)
            for a, b in pairs
        ]
        found = zip(*frame.select(*map(F.expr, sql)).collect(), strict=True)
        for pair, in_spark in zip(pairs, found, strict=False):
            lists = (id_lists(pa.array(columns[name]), settings.format_of(name)) for name in pair)
            assert list(in_spark) == (match_cells(*lists) > 0).tolist()


@pytest.mark.slow
def test_groceries_are_bought_again(spark, lofar, shared_data, tmp_path):
    options = "--label=bought", "--time=time", "--exclude=basket_id", "--methods=joint"
    assert lofar("rank", shared_data / "groceries.parquet", *options, "--out", tmp_path).status == 0
    assert "leak" not in Run(tmp_path).warnings
    scores = Run(tmp_path).ranking("joint").set_index("feature")["score"]
    assert {"bought_products", "product_id"} <= set(scores.index[:3])
    histories = ["bought_products", "bought_types", "bought_categories", "bought_manufacturers"]
    assert scores[[*histories, "product_id", "type", "category", "manufacturer_id"]].sum() >= 0.11
