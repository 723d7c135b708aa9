"""A retrain on the sample shares the sample's blind spot, and its verdict must say so."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.ranked_runs import in_files


@pytest.mark.slow
def test_a_dropped_rare_id_is_unchecked_until_a_retrain_has_every_row(
    spark, lofar, lofar_train, tmp_path
):
    random, rows, run = np.random.default_rng(0), 60_000, tmp_path / "run"
    user, slot = random.integers(0, 2_000, rows), random.integers(0, 4, rows)
    logits = random.normal(0, 1.5, 2_000)[user] + 0.6 * (slot - 1.5)
    click = random.random(rows) < 1 / (1 + np.exp(-logits))
    logs = in_files(pa.table({"click": click, "user": user, "slot": slot}), tmp_path / "logs", 2)
    assert lofar("rank", logs, "--label=click", "--sample=4000", "--out", run).status == 0

    def verdict_after(*options):
        select = "select", run, "--budget=1", "--drop=user"
        assert lofar("prepare", run, *options).status == lofar(*select).status == 0
        assert lofar_train("retrain", run, "--selection", run / "selection.json") == 0
        retrains = pd.read_parquet(run / "retrains.parquet").set_index("method")
        return " ".join(lofar(*select).out.split()), retrains

    said, on_sample = verdict_after()
    assert "Checked by a retrain" not in said
    assert "trained on 3,200 of the source's 60,000 labelled rows" in said
    assert "IDs of 'user' too seldom" in said
    assert f"lofar prepare {run} --rows all" in said

    said, on_all = verdict_after("--rows=all")
    assert "Checked by a retrain" in said
    trained = re.search(r"on ([\d,]+) training rows and ([\d,]+) test rows", said)
    counts = [int(count.replace(",", "")) for count in trained.groups()]
    assert counts == pytest.approx([48_000, 6_000], abs=300)
    assert on_all.loc["selection", "ne_vs_all"] > 0.1 > on_sample.loc["selection", "ne_vs_all"]
    assert (
        f'"bytes_kept": {on_all.loc["selection", "embedding_bytes"]},'
        in (run / "selection.json").read_text()
    )
