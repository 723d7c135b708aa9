import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest

from lofar_spark import Run, progress, workflow
from lofar_spark.config.plan import PlanConfig
from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.shards import Shards
from lofar_spark.spark import session
from tests.dirty_logs import Log, saved
from tests.ranked_runs import small_logs, written

GIVEN = {"input": "logs", "label": "click", "out": "run"}


def test_the_help_of_plan_has_a_dozen_options_and_that_of_rank_has_headings(lofar):
    assert len(re.findall(r"^  --", lofar("plan", "--help").out, re.MULTILINE)) <= 12
    sections = lofar("rank", "--help").out.split("\n\n")
    assert max(section.count("\n  --") for section in sections) <= 12


def test_flags_beat_the_plan_section_which_beats_the_sections_of_the_steps(tmp_path):
    (file := tmp_path / "plan.yaml").write_text(
        "rank: {seed: 1, sample: 500, key: a}\nselect: {budget: 3, keep: b}\n"
        "plan: {seed: 2, sample: 600, max_bytes: 1GB, check: true}\nretrain: {repeats: 5}"
    )
    config = PlanConfig.load(str(file), GIVEN | {"seed": 3})
    assert (config.rank.key, config.rank.sample, config.rank.seed) == ("a", 600, 3)
    assert (config.select.max_bytes, config.select.budget, config.select.keep) == (
        "1GB",
        None,
        ("b",),
    )
    assert (config.select.shrink, config.check, config.repeats) == (True, True, "5")
    assert not PlanConfig.load(None, GIVEN | {"max_bytes": "5%", "shrink": False}).select.shrink


@pytest.mark.parametrize(
    ("flags", "cause"),
    [({}, "--max-bytes 10%"), ({"max_bytes": "much"}, "not a size"), ({"chek": 1}, "'check'")],
)
def test_a_bad_request_is_refused_before_any_work(flags, cause):
    with pytest.raises(InputError, match=cause):
        PlanConfig.load(None, GIVEN | flags)


def test_a_check_without_torch_says_what_to_install_before_any_work(lofar, tmp_path, monkeypatch):
    monkeypatch.setattr(workflow, "find_spec", lambda _: None)
    ended = lofar(
        "plan", "logs", "--label=a", "--max-bytes=9%", "--out", tmp_path / "run", "--check"
    )
    assert (ended.status, (tmp_path / "run").exists()) == (2, False)
    assert "make setup" in ended.err


@pytest.mark.slow
def test_a_submitted_check_prepares_the_rows_that_it_needs_and_prints_the_command(
    spark, lofar, tmp_path, monkeypatch
):
    monkeypatch.setattr(session, "is_submitted", lambda: True)
    log, out = Log(40_000), tmp_path / "my run"
    logs = saved(log.frame(visitor=log.ids(4000)), tmp_path / "logs.parquet")
    plan = (
        "plan",
        logs,
        "--label=click",
        "--max-bytes=10%",
        "--sample=4000",
        "--out",
        out,
        "--check",
    )
    ended = lofar(*plan)
    assert ended.status == 0
    assert shlex.split(ended.out.splitlines()[-1]) == [
        *("lofar-train", "retrain", str(out), "--selection", str(out), "--repeats", "auto")
    ]
    assert Shards.of(RunFolder.at(out)).manifest.mixed.rows > 30_000
    again = lofar(*plan)
    assert again.out == ended.out
    assert "Encoding" not in again.err


def test_a_dataframe_is_planned_in_one_call(spark, tmp_path):
    frame = spark.read.parquet(str(written(small_logs(), tmp_path / "logs.parquet")))
    run = Run.plan(frame, label="click", max_bytes="5%", key="event", keep="weak")
    assert (run.selection.method, run.selection.shrink) == ("joint", True)
    assert run.selection.bytes_kept <= 0.05 * run.selection.bytes_total
    assert "weak" in run.selection.keep


def test_progress_tells_the_time_that_is_left_at_the_pace_so_far(monkeypatch):
    now, lines = [0.0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress.log, "info", lambda text, *values: lines.append(text % values))
    with progress.steps("Counting", 10) as advance:
        now[0] = 120
        advance(2, "")
    assert lines == ["Counting: 2/10 (about 8.0 min left) "]


@pytest.mark.slow
def test_new_items_do_not_take_the_row_of_rare_ones_and_a_leak_enters_no_retrain(
    spark, lofar, tmp_path
):
    """Negatives were drawn by popularity, so an item that is seen once is nearly always a click."""
    pytest.importorskip("torchrec")
    log = Log(48_000)
    click, item = log.clicks(), log.living(86_400, 12, 0)
    item = np.where(
        (click == 1) & (log.random.random(log.rows) < 0.15), 1000 + np.arange(log.rows), item
    )
    frame = pd.DataFrame(
        {"site": log.columns["site"], "item": item, "click": click, "ts": log.seconds}
    )
    logs, out = (
        saved(frame.assign(is_like=click * log.ids(2)), tmp_path / "x.parquet"),
        tmp_path / "run",
    )
    (config := tmp_path / "quick.yaml").write_text("retrain: {repeats: 1}")
    ended = lofar(
        "plan",
        logs,
        "--label=click",
        "--max-bytes=10%",
        "--out",
        out,
        "--check",
        "--config",
        config,
    )
    assert ended.status == 0
    assert "Checked by a retrain" in ended.out
    assert "Checked by a retrain" in (out / "report.html").read_text()
    selection = json.loads((out / "selection.json").read_text())
    earned = [f for f in selection["keep"] if selection["causes"][f] != "spare room"]
    assert earned == ["site", "is_like"]
    retrains = pd.read_parquet(out / "retrains.parquet").set_index("method")
    assert list(retrains.loc["all_features", "features"]) == ["item", "site"]
    assert retrains.loc["all_features", "ne"] < retrains.loc["selection", "ne"] + 0.01
