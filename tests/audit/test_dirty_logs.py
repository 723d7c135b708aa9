"""Dirty logs get the right answer from `lofar plan`, with only the label and the limit given."""

import json
import re
import shlex
from itertools import count

import numpy as np
import pandas as pd
import pytest

from tests.dirty_logs import Log, saved
from tests.ranked_runs import Run


@pytest.fixture
def planned(spark, lofar, tmp_path):
    """Returns how the command ended, the run, and each feature's score by `joint`."""
    folders = (tmp_path / f"run-{number}" for number in count())

    def plan(logs, *flags):
        run = Run(next(folders))
        input = saved(logs, run.path.with_suffix(".parquet")) if hasattr(logs, "columns") else logs
        ended = lofar("plan", input, "--label=click", "--max-bytes=50%", "--out", run.path, *flags)
        if (file := run.path / "selection.json").exists():
            ended.selection = json.loads(file.read_text())
            causes = ended.selection["causes"]
            ended.earned = sorted(f for f in ended.selection["keep"] if causes[f] != "spare room")
            ended.scores = run.ranking("joint").set_index("feature")["score"]
        ended.run = run
        return ended

    return plan


def test_time_is_used_and_what_changes_with_it_is_undecided(planned):
    log = Log(40_000, days=14)
    session, ad, shop = log.living(400, 1, 1.0), log.living(43_200, 8, 0.8), log.ids(60, 0.5)
    price = log.random.integers(100, 90_000, log.rows)
    log.logits += price / 45_000 - 1
    frame = log.frame(session=session, ad=ad, shop=shop + 1000 * (log.day >= 5), cents=price)
    ended = planned(frame.assign(logged_at=pd.to_datetime(log.seconds, unit="s")))
    assert ended.status == 0
    assert "on the later ones, by 'logged_at'" in ended.out
    assert "'shop' is undecided. It had its IDs replaced at 2026-01-06 00:0" in ended.out
    assert "'ad' is undecided. It has IDs that come and go" in ended.out
    assert "The numbers in 'cents' predict by their order" in ended.out
    assert ended.earned == ["ad", "item", "shop", "site"]
    assert ended.run.record["columns"]["dense"] == ["cents"]


def test_leaks_and_misread_columns_are_kept_and_leave_the_others_as_they_were(planned):
    log = Log(8000)
    tags = [f"{a}^{b}" for a, b in zip(log.ids(30, 0.4), log.ids(30), strict=True)]
    padded = [[*range(1, 1 + n), *[0] * (5 - n)] for n in log.ids(5)]
    clean = log.frame()
    bought = clean["click"] * (log.random.random(log.rows) < 0.5)
    dirty = clean.assign(tags=tags, padded=padded, z=bought, dwell=clean["click"] * 9.5)
    key = "--key=row"
    ended, twin = (planned(own.assign(row=range(log.rows)), key) for own in (dirty, clean))
    assert ended.scores.dropna().to_dict() == twin.scores.to_dict()
    assert sorted(ended.selection["undecided"]) == ["padded", "tags", "z"]
    assert "--list-separator '^'" in ended.selection["reasons"]["tags"]
    assert "--padding 0" in ended.selection["reasons"]["padded"]
    assert "'z', 'dwell' are undecided. Each may leak the label 'click'" in ended.out
    assert "flatters short-lived IDs" in ended.out


@pytest.mark.parametrize(("has_time", "flags"), [(False, ["--sample=24000"]), (True, [])])
@pytest.mark.slow
def test_days_that_came_twice_give_noise_no_gain(planned, tmp_path, has_time, flags):
    log = Log(30_000, seed=4)
    frame = log.frame(
        cookie=log.ids(60_000), ip=log.ids(12_000), **{"ts": log.seconds} if has_time else {}
    )
    for day, rows in frame.groupby(log.day.astype(int)):
        for delivery in range(1 + (day in (2, 5, 7))):
            saved(rows, tmp_path / "logs" / f"day{day}-{delivery}.parquet")
    ended = planned(tmp_path / "logs", *flags)
    assert ended.earned == ["item", "site"]
    assert ended.scores[["cookie", "ip"]].max() < 0.002
    assert ("repeat another in every input" in ended.out) != has_time


def test_a_day_that_came_twice_and_must_be_cut_keeps_its_twins_together(planned, tmp_path):
    log = Log(9000, seed=4)
    frame = log.frame(cookie=log.ids(30_000))
    for name, rows in {"01/a": frame[:8500], "01/b": frame[:8500], "02/a": frame[8500:]}.items():
        saved(rows, tmp_path / "logs" / f"dt=2026-01-{name}.parquet")
    ended = planned(tmp_path / "logs")
    assert ended.run.record["config"]["time"] == "dt"
    assert ended.earned == ["item", "site"]


def test_a_label_that_belongs_to_the_user_stops_the_run_until_it_is_grouped(planned):
    log = Log(8000)
    member = log.ids(900)
    frame = log.frame(member=member, phone=member * 7 % 600, click=log.clicks()[member])
    ended = planned(frame.assign(ts=log.seconds))
    assert ended.status == 2
    assert "--group member" in ended.err
    assert not ended.run.path.exists()
    assert planned(frame, "--group=member").scores["phone"] < 0.01


@pytest.mark.slow
def test_late_labels_make_the_plan_inconclusive_until_the_unripe_rows_are_left_out(planned):
    log = Log(30_000, days=20)
    arrived = log.day + log.random.exponential(3, log.rows) < log.days
    build = np.minimum(log.day + log.random.normal(0, 1.5, log.rows), 14).astype(int) // 2
    frame = log.frame(build=build, click=log.clicks() * arrived, ts=log.seconds)
    ended = planned(frame)
    assert (ended.status, ended.selection["inconclusive"]) == (5, True)
    assert ended.scores["build"] < 0.001
    where = shlex.split(re.search(r'--where ".*?"', ended.out)[0])
    assert planned(frame, *where).status == 0


def test_undecided_tables_that_pass_the_limit_are_named_with_the_smallest_limit(planned, lofar):
    log = Log(4000)
    ended = planned(log.frame(pair=[f"{n}|{n % 7}" for n in log.ids(3000)]), "--max-bytes=5%")
    assert ended.status == 2
    assert "could not judge 'pair'" in ended.err
    assert (ended.run.path / "report.html").exists()
    least = int(re.search(r"smallest limit that can be met is --max-bytes (\d+)", ended.err)[1])
    statuses = [
        lofar("select", ended.run.path, "--shrink", f"--max-bytes={n}").status
        for n in (least - 1, least)
    ]
    assert statuses == [2, 0]
