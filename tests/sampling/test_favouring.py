"""No way of drawing the sample may let noise tell a row's label."""

import numpy as np
import pyarrow as pa
import pytest

from lofar_spark import rank_features
from tests.ranked_runs import in_files

ROWS = 200_000


def noise(positive_rate):
    """Nothing here bears on the label. A campaign lies in one file."""
    random = np.random.default_rng(0)
    return pa.table(
        {
            "click": random.random(ROWS) < positive_rate,
            "row": np.arange(ROWS),
            "user": random.integers(2000, size=ROWS),
            "campaign": np.arange(ROWS) // 10_000,
            "moment": random.random(ROWS),
        }
    )


@pytest.mark.parametrize("positive_rate", [0.01, 0.06])
@pytest.mark.slow
def test_a_key_that_repeats_brings_all_its_rows_or_none(ranked, tmp_path, positive_rate):
    table = noise(positive_rate)
    table = table.append_column("visitor", table["user"])
    logs = in_files(table, tmp_path / "logs", 1)
    run = ranked(logs, features="visitor", key="user", time="moment", sample=6000)
    assert run.of()["score"]["visitor"] == pytest.approx(0, abs=0.01)
    users = table["user"].to_numpy()
    assert 6000 <= len(run.sample) == np.isin(users, users[run.sample.positions]).sum() < 6150
    assert run.sample.sampling_weights is None


@pytest.mark.parametrize("settings", [{"key": "row"}, {"group": "user"}], ids=["key", "group"])
def test_a_unique_key_or_a_group_leaves_positives_favoured_and_noise_at_zero(
    ranked, tmp_path, settings
):
    table = noise(0.01)
    logs = in_files(table.append_column("visitor", table["user"]), tmp_path / "logs", 2)
    run = ranked(logs, features="visitor,campaign", sample=4000, **settings)
    assert run.sample.labels["click"].mean() > 0.045
    assert run.of()["score"].abs().max() < 0.005


def test_copies_of_a_row_in_a_dataframe_without_a_key_give_noise_no_gain(spark, tmp_path):
    """Such a row's identity covers its label, so one identity never spans two strata."""
    table = noise(0.01).select(["click", "user", "moment"])
    frame = spark.read.parquet(str(in_files(pa.concat_tables([table] * 2), tmp_path / "logs", 2)))
    out = tmp_path / "run"
    ranking = rank_features(frame, "click", time="moment", sample=12_000, out=out)
    assert ranking.first()["score"] == pytest.approx(0, abs=0.02)


def test_positives_are_not_favoured_when_some_files_are_left_unread(ranked, tmp_path):
    logs = in_files(noise(0.008), tmp_path / "logs", 10)
    run = ranked(logs, features="campaign", sample=4000, learn_from=40_000)
    assert run.of()["score"]["campaign"] == pytest.approx(0, abs=0.01)
    assert run.sample.sampling_weights is None
