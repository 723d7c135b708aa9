"""`--refresh`, against a plain learner that counts each ad's clicks hour by hour."""

import numpy as np
import pandas as pd
import pytest

from lofar_spark import Run
from lofar_spark.config.rank import RankSettings
from lofar_spark.errors import InputError
from lofar_spark.sampling.periods import periods_of
from tests.dirty_logs import DAY, START, Log, saved


@pytest.fixture(scope="module")
def frame():
    log = Log(rows=120_000, days=6)
    ads, sessions = log.living(DAY // 2, 10, 0.8), log.living(120, 2, 0.5)
    return log.frame(ad=ads, session=sessions, at=log.seconds * 1000).drop(columns="item")


def hourly_gain(frame, first, last):
    """The fall in NE that each ad's earlier hours give, in this span of the rows."""
    hours, rate = frame["at"] // 3_600_000, frame["click"].mean()
    counts = frame.groupby(["ad", hours])["click"].agg(["sum", "size"])
    past = (counts.groupby("ad").cumsum() - counts).loc[list(zip(frame["ad"], hours, strict=True))]
    rows = slice(int(first * len(frame)), int(last * len(frame)))
    rates, clicks = (
        ((past["sum"] + 8 * rate) / (past["size"] + 8)).to_numpy()[rows],
        frame["click"][rows],
    )
    learned, plain = (np.log(np.where(clicks, p, 1 - p)).mean() for p in (rates, clicks.mean()))
    return 1 - learned / plain


@pytest.mark.slow
def test_ads_that_live_half_a_day_get_their_gain_and_sessions_none(
    spark, lofar, lofar_train, frame, tmp_path
):
    logs = saved(frame, tmp_path / "logs.parquet")
    run = Run.rank(logs, "click", refresh="1h", sample=30_000, out=tmp_path / "run")
    scores = run.ranking().set_index("feature")
    assert 0.8 < scores["alone"]["ad"] / hourly_gain(frame, 0.64, 0.8) < 1.25
    assert scores["score"]["session"] < 0.001
    assert (run.select(budget=2).undecided, set(run.selection.keep)) == ((), {"ad", "site"})
    with pytest.raises(InputError, match="never learns again"):
        run.select(budget=2, method="lofar")

    run.select(budget=3, drop="ad")
    assert lofar("prepare", run.path, "--rows=all").status == 0
    assert lofar_train("retrain", run.path, "--selection", run.path) == 0
    lost = pd.read_parquet(tmp_path / "run/retrains.parquet").set_index("method")["ne_vs_all"]
    assert 0.8 < lost["selection"] / hourly_gain(frame, 0.9, 1) < 1.25


@pytest.mark.slow
def test_labels_that_arrive_after_an_ad_has_ended_teach_nothing(spark, frame, tmp_path):
    logs = saved(frame[["ad", "site", "at", "click"]], tmp_path / "logs.parquet")
    run = Run.rank(logs, "click", refresh="1h", label_delay="12h", out=tmp_path / "run")
    assert run.ranking().set_index("feature")["score"]["ad"] < hourly_gain(frame, 0.64, 0.8) / 10


def periods(times, **settings):
    settings = RankSettings(label="y", time="at", **settings)
    return periods_of(None if times is None else np.array(times, float), False, settings)


@pytest.mark.parametrize("spelling", ["%s", "%s000", "%Y%m%d%H%M"])
def test_a_period_begins_on_the_hour_however_the_time_is_written(spelling):
    seconds = START + np.arange(1_200, 9 * 3_600, 600)
    dates = pd.to_datetime(seconds, unit="s")
    times = [
        float(date.strftime(spelling.replace("%s", str(s))))
        for date, s in zip(dates, seconds, strict=True)
    ]
    found = periods(times, refresh="1h", label_delay="30min")
    assert (found.of(np.array(times)).tolist(), found.lag) == (dates.hour.tolist(), 1)


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (None, "needs the time"),
        ([1, 2, 3], "unit of the time"),
        ([START, START + 3_600], "2 periods"),
    ],
)
def test_a_log_that_cannot_be_cut_into_periods_is_refused(times, cause):
    with pytest.raises(InputError, match=cause):
        periods(times, refresh="1h")


@pytest.mark.slow
def test_effects_that_drift_are_followed_and_an_id_of_one_period_has_none(spark, tmp_path):
    log = Log(rows=100_000, days=4)
    hours, slot = (log.seconds - START) // 3_600, log.ids(10)
    log.logits += 0.5 * np.sin(hours / 4 + slot)
    frame = log.frame(slot=slot, brief=log.with_effect(hours * 5 + log.ids(5), 0.5), at=log.seconds)
    logs = saved(frame, tmp_path / "logs.parquet")
    run = Run.rank(
        logs, "click", refresh="1h", trust="slot,brief", sample=30_000, out=tmp_path / "run"
    )
    scores = run.ranking().set_index("feature")["score"]
    assert scores["slot"] > 0.007
    assert scores["brief"] < 0.001
