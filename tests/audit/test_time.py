"""Which column a run takes for the time of the event."""

import numpy as np
import pandas as pd
import pytest

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.times import text_format_of, time_columns
from lofar_spark.config.rank import SampleSettings, Shares
from lofar_spark.errors import InputError
from lofar_spark.sampling.event_time import find_event_time
from lofar_spark.sampling.splits import assign_roles
from lofar_spark.sources.source import Source
from tests.dirty_logs import DAY, Log, saved

LOG = Log(600, days=20)
SECONDS, DATES = LOG.seconds, pd.Series(pd.to_datetime(LOG.seconds, unit="s"))
SHUFFLED = np.random.default_rng(0).permutation(SECONDS)


@pytest.fixture
def found(spark):
    def find(time_format=None, **columns):
        source = Source(spark.createDataFrame(pd.DataFrame(columns)), "")
        settings = SampleSettings(label=("click",), time_format=time_format)
        time = find_event_time(source, Fields(source), settings, lambda name: name == "named")
        if time.column and time.format:
            seconds = time_columns(Fields(source)[time.column], time.format)[1]
            read = np.ravel(source.frame.select(seconds).collect())
            assert np.abs(read - SECONDS).max() < (60 if "%M" in time.format else DAY)
        return time

    return find


def test_every_way_to_store_a_time_is_one_and_the_finest_is_taken(found):
    coarser = {
        "day": DATES.dt.date,
        "dt": DATES.dt.strftime("%Y%m%d").astype(int),
        "hour": DATES.dt.strftime("%y%m%d%H").astype(int),
        "log_date": DATES.dt.strftime("%d.%m.%Y"),
        "date": SECONDS // DAY + 25_569,
        "week": (LOG.day // 7).astype(int),
    }
    time = found(**coarser, requestTimeMs=SECONDS * 1000, weekday=DATES.dt.weekday)
    assert (time.column, set(time.restating)) == ("requestTimeMs", set(coarser))
    assert found(date=coarser["date"]).column == "date"


@pytest.mark.parametrize(
    "format", ["%d/%m/%Y", "%m/%d/%Y %I:%M:%S %p", "%d %b %Y", "%d-%b-%Y %H:%M", "%B %d, %Y"]
)
def test_dates_in_text_are_read_whatever_their_column_is_called(found, format):
    assert found(Datum=DATES.dt.strftime(format)).column == "Datum"


@pytest.mark.filterwarnings("error")
def test_the_format_of_dates_is_guessed_without_a_warning():
    assert text_format_of("date", pd.Series(["30/01/2026", "01/02/2026"])) == "%d/%m/%Y"


def test_ambiguous_dates_stop_the_run_until_their_format_is_given(found):
    ambiguous = DATES.dt.strftime("%d/%m/%Y")[DATES.dt.day <= 12]
    with pytest.raises(InputError, match=r"'date' could have the day or the month first.\n.*%d/%m"):
        found(date=ambiguous)
    with pytest.raises(InputError, match=r"rank\.time_format"):
        found(date=DATES.dt.strftime("%d/%m/%y"))
    assert found("%d/%m/%y", date=DATES.dt.strftime("%d/%m/%y")).column == "date"


def test_attributes_named_features_and_durations_are_never_the_time(found):
    time = found(
        signup_time=DATES,
        upload_dt=DATES.dt.strftime("%Y-%m-%d"),
        named=DATES,
        time=LOG.ids(900),
        hour=DATES.dt.hour,
        conversion_time=DATES.where(LOG.clicks() == 1),
        jubilee=pd.to_datetime(SHUFFLED, unit="s"),
    )
    assert (time.column, time.passed_over) == (None, ("jubilee",))


def test_two_times_that_disagree_are_named(found):
    with pytest.raises(InputError, match="'ts', 'event_time' each look like the time"):
        found(ts=SECONDS, event_time=SHUFFLED)
    with pytest.raises(InputError, match="'created_at', 'played_at' each look like the time"):
        found(created_at=SECONDS, played_at=SHUFFLED)
    local = SECONDS + LOG.ids(24) * 20_000
    assert found(local_time=local, event_time=SECONDS).column == "event_time"


def test_a_few_rows_with_no_time_are_left_out_and_counted(ranked, tmp_path):
    times = DATES.astype("datetime64[us]").where(np.arange(LOG.rows) % 200 > 0)
    run = ranked(saved(LOG.frame(ts=times), tmp_path / "x.parquet"))
    assert len(run.sample) == LOG.rows - 3
    assert "cannot be read in 3 rows, which are left out" in " ".join(run.record["warnings"])


@pytest.mark.parametrize(("days", "expected"), [(7, [4, 1, 1, 1]), (10, [6, 2, 1, 1])])
def test_no_date_is_in_both_the_fit_and_the_score_rows(days, expected):
    rows = np.arange(100 * days)
    roles = assign_roles(rows, rows * 0, Shares(), times=rows // 100)
    assert (np.bincount(roles) / 100).tolist() == expected


@pytest.mark.parametrize(
    ("name", "unit", "time"), [("ts", 1000, None), ("t_user", 10**6, "t_user")]
)
def test_two_units_in_one_column_stop_the_run_with_both_ranges(ranked, tmp_path, name, unit, time):
    mixed = np.where(LOG.columns["site"] == 1, SECONDS * unit, SECONDS)
    high = mixed[mixed > 10**11]
    with pytest.raises(
        InputError, match=f"'{name}' mixes two units.* from {high[0]} to {high[-1]}"
    ):
        ranked(saved(LOG.frame(**{name: mixed}), tmp_path / "x.parquet"), time=time)
    assert not (tmp_path / "run-0").exists()


@pytest.mark.slow
def test_a_folder_keeps_the_time_that_it_was_made_with(ranked, tmp_path):
    log = Log(3000)
    for day, rows in log.frame(ts=log.seconds).groupby(log.day.astype(int) // 4):
        saved(rows, tmp_path / "logs" / f"batch={day}" / "0.parquet")
    assert ranked(tmp_path / "logs", features="*").record["config"]["time"] == "ts"
    run = ranked(tmp_path / "logs")
    assert run.record["columns"]["skipped"]["batch"] == "it only restates the time"
    assert ranked(tmp_path / "logs", out=run.path).counts["scored"] == 0
    with pytest.raises(InputError, match="time was 'ts'"):
        ranked(tmp_path / "logs", out=run.path, time="none")
    at_random = ranked(tmp_path / "logs", time="none")
    assert ranked(tmp_path / "logs", out=at_random.path).sample.times is None
    assert ranked(tmp_path / "logs", folds=2).sample.times is None
