"""What the audit makes of one column, over many sizes and spellings. It needs no Spark."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_type

from lofar_spark.audit.repeats import label_fixed_by, repeated_rows
from lofar_spark.audit.timeline import first_unripe_time
from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.columns import PLAIN
from lofar_spark.config.rank import RankSettings
from lofar_spark.ranking.score_task import ScoreTask
from lofar_spark.runs.sample import SampleRef
from lofar_spark.store.extraction import Extraction, Form
from tests.dirty_logs import DAY, START, Log

SIZES = pytest.mark.parametrize(
    "shape",
    [
        {"rows": 12_000, "days": 6, "seed": 1},
        {"rows": 40_000, "days": 30, "seed": 2, "base": -0.2},
        {"rows": 120_000, "days": 14, "seed": 3, "base": -3.5},
    ],
    ids=["small", "even", "rare"],
)


def scored(log, values, name="feature", is_dense=False, **sample):
    settings = RankSettings(label=("click",), time="ts")
    task = ScoreTask(SampleRef(log.sample(**sample)), settings, frozenset([name] * is_dense))
    values = pa.chunked_array([pa.array(values)])
    form = Form.of(from_arrow_type(values.type), is_dense)
    column = Extraction((name,), form, PLAIN, task.sample).of(values)
    result = task((name,), lambda _: column)
    assert not result.error
    return result


def flags(*arguments, **options):
    return [str(doubt.flag) for doubt in scored(*arguments, **options).doubts]


@SIZES
def test_an_outcome_is_a_leak_in_any_shape_and_under_any_name(shape):
    log = Log(**shape)
    click, chance = log.clicks(), log.random.random(log.rows)
    features = {
        "a copy": click + 7,
        "a part of the positives": click * (chance < 0.2),
        "a noisy copy": np.where(chance < 0.02, 1 - click, click),
        "stars": np.where(click, 4 + (chance < 0.5), 1 + (3 * chance).astype(int)),
        "an ID that only positives have": pa.array(np.arange(log.rows), mask=click * chance < 0.6),
        "an ID that is 0 unless clicked": np.arange(log.rows) * (click * chance > 0.3),
        "a page that is none unless clicked": np.where(click * chance > 0.3, log.ids(20), -7),
        "a step before the label": click | (chance < 0.3),
    }
    assert [name for name, own in features.items() if "leak" not in flags(log, own)] == []
    dense = {
        "seconds watched": click * 20 + log.random.normal(0, 5, log.rows),
        "revenue": click * (chance < 0.3) * log.random.lognormal(size=log.rows),
        "missing unless clicked": np.where(click, chance, np.nan),
    }
    assert [n for n, own in dense.items() if flags(log, own, is_dense=True) != ["leak"]] == []


@pytest.mark.parametrize(
    ("name", "is_outcome"),
    [
        *((name, True) for name in ("is_like", "long_view", "hasPurchased", "ADD_TO_CART")),
        *((name, False) for name in ("liked_before", "is_new_user", "is_follower", "is_video")),
    ],
)
def test_a_flag_that_is_named_as_an_outcome_is_a_leak_however_weak(name, is_outcome):
    log = Log(5000)
    assert flags(log, log.ids(2, 0.2), name) == ["leak"] * is_outcome


@SIZES
@pytest.mark.parametrize("count", [2, 20, 300])
def test_one_strong_id_is_no_leak(shape, count):
    log = Log(**shape)
    ids = log.ids(count)
    log.logits += np.where(ids % 2, 1.3, -1.3)
    result = scored(log, ids)
    assert result.result.labels["click"].score > 0.08
    assert not result.doubts


@SIZES
@pytest.mark.parametrize("share", [0.2, 0.6, 0.85])
def test_ids_that_were_respelled_are_found_with_their_day(shape, share):
    log = Log(**shape)
    ids, moment = log.ids(400, 0.8), share * log.days
    is_late = log.day >= moment
    respelled = {
        "salt": ids + is_late * 10**6,
        "case": [f"{'AD' if late else 'ad'}{n}" for n, late in zip(ids, is_late, strict=True)],
        "most are unknown": (ids + is_late * 10**6) * (log.ids(10) > 5),
        "two values": np.where(is_late, "IOS", "ios"),
        "lists": [[n, n + 1] for n in ids + is_late * 10**6],
    }
    for values in respelled.values():
        (doubt,) = scored(log, values).doubts
        assert doubt.flag == "ids_changed"
        assert (doubt.time - START) / DAY == pytest.approx(moment, abs=0.05)
    floats = [f"{n}.0" if late else str(n) for n, late in zip(ids, is_late, strict=True)]
    assert scored(log, floats).result == scored(log, ids).result


@pytest.mark.parametrize("share", [0.2, 0.45, 0.63])
def test_buckets_that_got_a_new_hash_are_found_with_their_day(share):
    log = Log(100_000, days=14)
    ids = log.ids(1000, 0.9)
    rehashed = np.where(log.day >= share * log.days, log.random.permutation(1000)[ids], ids)
    (doubt,) = scored(log, rehashed).doubts
    assert doubt.flag == "ids_changed"
    assert (doubt.time - START) / DAY == pytest.approx(share * log.days, abs=0.2)
    assert flags(log, ids) == []


@pytest.mark.parametrize("days", [7, 14, 30])
def test_with_dates_alone_ads_of_half_a_day_are_short_lived(days):
    log = Log(100_000, days)
    ads, sessions, users = log.living(DAY // 2, 8, 0.8), log.living(400, 1, 0), log.ids(5000, 0.5)
    log.seconds -= log.seconds % DAY
    assert [flags(log, own) for own in (ads, sessions, users)] == [["short_lived"], [], []]


@SIZES
def test_ids_that_turn_over_steadily_have_not_changed(shape):
    log = Log(**shape)
    steady = {
        "daily salt": log.ids(300) + 1000 * log.day.astype(int),
        "sessions": log.living(300, 3, 0),
        "campaigns": log.living(2 * DAY, 50, 0),
        "hour": (log.day % 1 * 24).astype(int),
        "weekday": log.day.astype(int) % 7,
        "visitors": log.ids(5 * log.rows),
    }
    assert {name: flags(log, own) for name, own in steady.items()} == {name: [] for name in steady}


@pytest.mark.parametrize(("rows", "days", "hours"), [(60_000, 14, 12), (100_000, 30, 24)])
def test_ads_of_half_a_day_are_short_lived_and_sessions_and_lasting_ids_are_not(rows, days, hours):
    log = Log(rows, days)
    ads, sessions = log.living(hours * 3600, 10, 0.8), log.living(300, 2, 0.8)
    users, campaigns = log.ids(rows // 10, 0.8), log.living(20 * days * DAY, 30, 0.8)
    assert flags(log, ads) == ["short_lived"]
    assert flags(log, sessions) == flags(log, users) == flags(log, campaigns) == []


@SIZES
def test_amounts_are_told_from_ids(shape):
    log = Log(**shape)
    price, count = log.random.integers(50, 50_000, log.rows), log.random.lognormal(7, 2, log.rows)
    by_popularity = log.with_effect(log.random.zipf(1.2, log.rows) % 5000, 0.5)
    member = log.random.integers(2**31, size=log.rows)[log.ids(log.rows, 0.3)] * (log.ids(5) > 1)
    log.logits += 0.7 * (member > 0) - 0.4
    log.logits += price / 25_000 - 1 + 0.3 * (np.log(count) - 7)
    amounts = {"price": price, "I5": count.astype(np.int64)}
    others = {"item": log.columns["item"], "C3": by_popularity, "noise": log.ids(9000)}
    others |= {"account_id": price, "serial": np.arange(log.rows), "member": member}
    found = [name for name, own in (amounts | others).items() if scored(log, own, name).as_amount]
    assert found == list(amounts)


@SIZES
@pytest.mark.parametrize("delay", [0.1, 0.25])
def test_labels_that_arrive_late_are_found_and_cycles_are_not(shape, delay):
    log = Log(**shape)
    arrival = log.day + log.random.exponential(delay * log.days, log.rows)
    time = first_unripe_time(log.sample(log.clicks() * (arrival < log.days)), "click")
    assert 0.2 < (time - START) / DAY / log.days < 1 - 1.5 * delay
    assert first_unripe_time(log.sample(), "click") is None
    unlabelled = np.where(log.day > 0.9 * log.days, -1, log.clicks())
    assert first_unripe_time(log.sample(unlabelled), "click") is None
    weekend = log.clicks() * ((log.day < log.days * 5 / 7) | (log.random.random(log.rows) < 0.7))
    assert first_unripe_time(log.sample(weekend), "click") is None
    log.logits -= 0.6 * np.cos(2 * np.pi * (log.day - log.days) / (log.days / 3))
    assert first_unripe_time(log.sample(), "click") is None


@SIZES
@pytest.mark.parametrize("is_by_time", [True, False])
def test_an_id_that_settles_the_label_is_found_and_a_strong_one_is_not(shape, is_by_time):
    log = Log(**shape)
    users = log.ids(log.rows // 6, 2.0)
    of_user = log.clicks()[: users.max() + 1][users]
    lists = id_lists(pa.array(users))
    assert label_fixed_by("member", lists, log.sample(of_user, is_by_time)) == "click"
    assert label_fixed_by("member", lists, log.sample(None, is_by_time)) is None
    seconds = log.ids(90)
    played = id_lists(pa.array(seconds))
    assert label_fixed_by("seconds", played, log.sample(seconds >= 45, is_by_time)) is None


@SIZES
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_rows_that_came_twice_are_found_and_rows_that_are_equal_by_chance_are_not(shape, share):
    log = Log(**shape)
    rows = np.arange(log.rows) % int((1 - share) * log.rows)
    wide = log.columns | {"cookie": log.ids(log.rows)}
    sample = log.sample(log.clicks()[rows], is_by_time=False)
    repeats = repeated_rows(((name, own[rows]) for name, own in wide.items()), sample)
    assert repeats.share == pytest.approx(share, abs=0.005)
    assert repeated_rows(log.columns.items(), log.sample(is_by_time=False)) is None


def test_rows_that_agree_since_one_id_is_strong_are_no_repeats():
    log = Log(50_000, base=0)
    columns = {"ad": log.ids(9000, 2.5)}
    assert repeated_rows(columns.items(), log.sample(is_by_time=False)) is None


@pytest.mark.parametrize(("pairs", "differing"), [(20, 0), (20, 1), (0, 0)])
def test_a_few_twins_in_a_thin_sample_stand_for_many_in_the_source(pairs, differing):
    log = Log(100_000, base=-5)
    rows = np.arange(log.rows) % (log.rows - pairs)
    clicks = log.clicks()[rows]
    clicks[:differing] ^= 1
    sample = log.sample(clicks, is_by_time=False)
    facts = sample.facts.model_copy(update={"usable_rows": 10**8, "cutoffs": {1: 0}})
    thin = replace(sample, facts=facts)
    repeats = repeated_rows([("request", rows)], thin)
    assert (repeats and repeats.share) == (pytest.approx(0.2) if pairs and not differing else None)


def test_repeats_are_found_under_an_amount_and_within_a_date():
    log = Log(20_000, days=1)
    rows, amounts = np.arange(log.rows) % 15_000, log.random.lognormal(size=log.rows)
    sample = replace(log.sample(np.ones(log.rows)), values={"click": amounts[rows]})
    assert repeated_rows([("request", rows)], sample) is None
    dated = replace(sample, times=np.full(log.rows, float(START)))
    assert repeated_rows([("request", rows)], dated).share == 0.25
