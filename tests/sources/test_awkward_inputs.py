"""Values, names and folders as people really keep them, through the whole job."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

from lofar_spark.errors import InputError, LofarError
from lofar_spark.sources import source
from tests.awkward_logs import FEATURES, TWINS_OF_STRONG, awkward_logs
from tests.ranked_runs import (
    assert_same_ranking,
    damage_column,
    rank_into,
    small_logs,
    with_columns,
    written,
)

LOGS = small_logs()


@pytest.fixture(scope="module")
def awkward(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    file = written(awkward_logs(), folder / "logs.parquet", row_group_size=1000)
    return [
        rank_into(folder / feeder, file, features=FEATURES, sample=2500, feeder=feeder)
        for feeder in ("direct", "spark")
    ]


def test_both_feeders_agree_on_every_awkward_column(awkward):
    assert set(awkward[0].of()["status"]) == {"ok"}
    assert np.isfinite(awkward[0].of()[["score", "ne", "ne_se", "auc"]]).all(axis=None)
    assert_same_ranking(*awkward)


@pytest.mark.parametrize("twin", TWINS_OF_STRONG)
def test_the_same_ids_score_the_same_under_any_type_or_name(awkward, twin):
    assert awkward[0].scores()[twin] == awkward[0].scores()["strong"]


def test_a_unique_id_per_row_ranks_below_a_weak_real_feature(awkward):
    run = awkward[0]
    for name in ("event", "event twice"):
        assert run.scores()[name] < run.scores()["weak"]
        assert "row_id" in run.flags(name)


def test_columns_without_information_are_flagged(awkward):
    run = awkward[0]
    assert "constant" in run.flags("constant")
    for name in ("all null", "all empty", "all [null]", "null lists", "placeholders"):
        assert "empty" in run.flags(name)
        assert run.scores()[name] == pytest.approx(0, abs=1e-12)


def test_ids_that_floats_would_merge_stay_distinct(awkward):
    assert awkward[0].of().loc["past 2^53", "auc"] > 0.99


def test_a_copy_of_the_label_comes_first_with_a_warning(awkward):
    run = awkward[0]
    assert run.of().index[0] == "clicked again"
    assert "leak" in run.flags("clicked again")
    assert "'clicked again'" in run.record["warnings"][0]


def test_a_column_that_is_not_ids_is_skipped_with_the_reason(awkward):
    skipped = awkward[0].record["columns"]["skipped"]
    assert "nested" not in skipped
    assert "'items.*'" in skipped["items"]
    assert "Spark cannot read" in skipped["clock"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"features": "rounded"}, r"'rounded' holds floats of 2\^53"),
        ({"features": "price"}, "'price' holds fractions"),
        ({"features": "clock"}, "Spark cannot read"),
        ({"dense": "weak"}, "not all its values are numbers"),
        ({"features": "weak", "k": 5, "neighbors": "id"}, "needs integer IDs"),
        ({"features": "z*"}, "no column matches"),
        ({"features": "click"}, "no feature to rank"),
        ({"label": "clik", "key": "evnt", "exclude": "nois"}, "(?s)'click'.*'event'.*'noise'"),
    ],
)
def test_a_column_that_cannot_play_its_part_is_refused(ranked, tmp_path, settings, message):
    table = with_columns(awkward_logs(), rounded=LOGS["strong"].to_numpy() * 2.0**53)
    with pytest.raises(InputError, match=message):
        ranked(written(table, tmp_path / "logs.parquet"), out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_names_match_as_in_spark_and_an_exact_name_beats_a_pattern(ranked, tmp_path):
    table = with_columns(LOGS, **{"a,b": LOGS["noise"], "t*": LOGS["noise"]})
    run = ranked(
        written(table, tmp_path / "x.parquet"), label="Click", features=["a,b", "t*", "STR*"]
    )
    assert set(run.scores("click")) == {"a,b", "t*", "strong"}


def test_columns_that_a_label_reads_are_no_input(ranked, tmp_path):
    table = with_columns(LOGS, **{"my col": LOGS["noise"]})
    label = "y=if(`My Col` > 5 and 'weak' != '', CLICK, null)"
    run = ranked(written(table, tmp_path / "x.parquet"), label=label)
    assert set(run.record["columns"]["skipped"]) == {"my col", "click"}


def test_tables_name_the_candidates(ranked, tmp_path):
    tables = tmp_path / "tables.yaml"
    tables.write_text("- {name: t, rows: 9, features: [Strong, tags, unlogged]}")
    run = ranked(written(LOGS, tmp_path / "x.parquet"), tables=str(tables))
    assert set(run.scores()) == {"strong", "tags"}
    assert run.record["tables"][0]["features"] == ["strong", "tags", "unlogged"]
    assert "'unlogged', which the input lacks" in run.warnings


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_partition_folders_give_features_labels_and_times(ranked, tmp_path, feeder):
    shop = np.array(["007", "7", "a b/é%", None])[LOGS["strong"].to_numpy() % 4]
    table = with_columns(LOGS, day=LOGS["event"].to_numpy() // 1000, shop=shop)
    folder = tmp_path / "my logs [1] 100%"
    pq.write_to_dataset(table, folder, ["day", "shop", "click"], basename_template="p{i}.parquet")
    (folder / "_SUCCESS").touch()
    (folder / "day=0" / ".p0.parquet.crc").write_text("crc")
    settings = {"key": "event", "time": "day"}
    run = ranked(folder, feeder=feeder, **settings)
    assert run.of().loc["shop", "vocabulary"] == 3
    assert_same_ranking(run, ranked(written(table, tmp_path / "flat.parquet"), **settings))


def test_a_glob_takes_only_its_matches_and_other_marks_mean_themselves(ranked, tmp_path):
    for name, rows in {"a?b": 1000, "axb": 700, "a1": 500}.items():
        written(LOGS.slice(0, rows), tmp_path / "logs" / name / "part.parquet")
    for pattern, rows in {"a?b": 1000, "a*b": 1700, "*/part.parquet": 2200, "a?*": 1000}.items():
        assert ranked(tmp_path / "logs" / pattern, features="weak").record["input_rows"] == rows


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_files_may_gain_columns_and_widen_types(ranked, tmp_path, feeder):
    is_old = np.arange(len(LOGS)) < 1000
    strong = LOGS["strong"].to_numpy()
    pairs = [{"id": v, "more": None if old else v} for v, old in zip(strong, is_old, strict=True)]
    table = with_columns(LOGS, new=pa.array(strong, mask=is_old), ad=pa.array(pairs))
    old = with_columns(
        table.slice(0, 1000).drop_columns("new"),
        strong=pa.array(strong[:1000], pa.int32()),
        tags=LOGS["tags"][:1000].cast(pa.large_list(pa.int16())),
        weak=LOGS["weak"][:1000].dictionary_encode(),
        ad=pa.array([{"id": v} for v in strong[:1000]]),
    )
    written(old, tmp_path / "logs" / "a.parquet")
    written(table.slice(1000), tmp_path / "logs" / "b" / "b.parquet")
    settings = {"key": "event", "features": "*,ad.*"}
    run = ranked(tmp_path / "logs", feeder=feeder, **settings)
    assert run.scores()["ad.more"] == run.scores()["new"]
    assert_same_ranking(run, ranked(written(table, tmp_path / "one.parquet"), **settings))


def test_a_column_whose_files_disagree_is_left_out_with_a_warning(ranked, tmp_path):
    written(LOGS, tmp_path / "logs" / "a.parquet")
    written(with_columns(LOGS, weak=LOGS["noise"]), tmp_path / "logs" / "b.parquet")
    assert "'weak' is not ranked: its type differs" in ranked(tmp_path / "logs").warnings


def test_ids_that_one_file_holds_as_floats_are_ids(ranked, tmp_path):
    written(LOGS, tmp_path / "logs" / "a.parquet")
    later = small_logs(seed=1)
    written(
        with_columns(later, noise=later["noise"].cast("double")), tmp_path / "logs" / "b.parquet"
    )
    assert ranked(tmp_path / "logs").of().loc["noise", "vocabulary"] == 50


@pytest.mark.parametrize("name", ["10:00.parquet", "_logs.parquet"])
def test_a_name_that_spark_cannot_open_is_refused_with_that_cause(ranked, tmp_path, name):
    with pytest.raises(InputError, match="Rename it"):
        ranked(written(LOGS, tmp_path / name))


@pytest.mark.parametrize("pattern", ["logs", "logs/*"])
def test_a_run_folder_that_the_input_would_take_in_is_refused(ranked, tmp_path, pattern):
    written(LOGS, tmp_path / "logs" / "a.parquet")
    with pytest.raises(InputError, match="inside the input"):
        ranked(tmp_path / pattern, out=tmp_path / "logs" / "run")


def test_a_damaged_page_that_stops_spark_leaves_no_run(ranked, tmp_path):
    damage_column(file := written(LOGS, tmp_path / "x.parquet"), "weak")
    with pytest.raises(InputError, match=r"x\.parquet: it is damaged"):
        ranked(file, out=tmp_path / "run", feeder="spark")
    assert not (tmp_path / "run").exists()


def test_every_truncated_file_is_refused_by_name(ranked, tmp_path):
    for name in "abc":
        file = written(LOGS, tmp_path / "logs" / f"{name}.parquet")
        file.write_bytes(file.read_bytes()[: {"a": None, "b": -9, "c": 0}[name]])
    with pytest.raises(
        InputError, match=r"(?s)b\.parquet cannot be read.*c\.parquet cannot be read"
    ):
        ranked(tmp_path / "logs")


def test_orc_ranks_as_parquet_does(ranked, tmp_path):
    table = with_columns(LOGS, wide=[Decimal(10**25 + v) for v in LOGS["strong"].to_pylist()])
    orc.write_table(table, tmp_path / "logs.orc")
    assert_same_ranking(
        ranked(tmp_path / "logs.orc"), ranked(written(table, tmp_path / "x.parquet"))
    )


def test_too_many_columns_are_refused(ranked, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_COLUMNS", 5)
    with pytest.raises(InputError, match="7 columns, and the limit is 5"):
        ranked(written(LOGS, tmp_path / "x.parquet"))


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_a_column_may_have_the_name_of_sparks_hidden_one(ranked, tmp_path, feeder):
    table = small_logs()
    table = with_columns(table, _metadata=table["strong"], __METADATA=table["weak"])
    scores = ranked(written(table, tmp_path / "logs.parquet"), sample=2000, feeder=feeder).scores()
    assert (scores["_metadata"], scores["__METADATA"]) == (scores["strong"], scores["weak"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("ads.ffm", lambda: "1 0:7:1 1:9:1\n" * 9, "JSON Lines and TFRecord are read"),
        ("deep.jsonl", lambda: '{"a": ' + "[" * 2000 + "]" * 2000 + "}", "nested too deeply"),
        ("deep.jsonl", lambda: '{"a": ' * 100 + "1" + "}" * 100, "nested too deeply"),
        ("long.jsonl", lambda: '{"a": "' + "x" * 70_000_000 + '"}\n', "more than 32 MB"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(
    ranked, tmp_path, name, text, message
):
    (tmp_path / name).write_text(text())
    with pytest.raises(InputError, match=message):
        ranked(tmp_path / name)


def test_too_many_labels_are_refused_with_the_limit(ranked):
    with pytest.raises(InputError, match="17 labels, and the limit is 16"):
        ranked("logs", label=[f"l{n}=click" for n in range(17)])


def test_a_store_that_spark_has_no_connector_for_is_named(ranked):
    with pytest.raises(LofarError, match="no Hadoop connector for dbfs"):
        ranked("dbfs:/logs")


@pytest.mark.slow
def test_a_split_that_leaves_nothing_to_validate_on_points_to_no_retrain(lofar, ranked, tmp_path):
    table = with_columns(small_logs(), part=["train", "train", "test"] * 1000)
    run = ranked(written(table, tmp_path / "logs.parquet"), split="part")
    assert "no 'validation' rows" in run.warnings
    for ended in (lofar("prepare", run.path), lofar("select", run.path, "--budget", 2)):
        assert "no 'validation' rows" in ended.err
        assert "lofar-train retrain" not in ended.out
