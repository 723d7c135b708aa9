"""Other people's ad logs rank from the config that `inspect` proposes, or a few lines from it."""

import pytest
import yaml

from tests.ranked_runs import Run

pytestmark = pytest.mark.slow

# The Taobao files have four clicks.
HALVES = {"fit": 0.5, "score": 0.5, "validation": 0, "test": 0}
NEWS = """
    SELECT impression_id, user_id, device_type, candidate, article_id_fixed AS history,
           array_contains(article_ids_clicked, candidate) AS click
    FROM input JOIN parquet.`{}` USING (user_id)
    LATERAL VIEW explode(article_ids_inview) AS candidate
"""


@pytest.fixture
def proposed(spark, lofar, shared_data, tmp_path):
    def rank(name, *flags, **more):
        file, source = tmp_path / "first.yaml", shared_data / "shapes" / name
        assert lofar("inspect", source, *flags, "--write-config", file).status == 0
        config = yaml.safe_load(file.read_text())["rank"] | more
        file.write_text(yaml.safe_dump({"rank": config}))
        ended = lofar("rank", "--config", file, "--out", tmp_path / "run", "--methods", "joint")
        assert ended.status == 0, ended.err
        return Run(tmp_path / "run"), config

    return rank


def test_one_signal_in_many_shapes(proposed):
    run, _ = proposed("one_signal.parquet")
    scores = run.scores()
    for name in ("caret_text", "control_text", "padded", "nested", "sparse_vector"):
        assert scores[name] == pytest.approx(scores["clean"])
    assert scores["weighted_text"] == pytest.approx(scores["clean"], abs=0.01)
    assert min(scores[name] for name in ("clean", "id_list_features.35", "weights_only")) > 0.05
    assert "embedding" not in scores


def test_histories_in_numbered_columns(proposed):
    run, config = proposed("sparrow.csv")
    assert config["columns"]["userRatedMovie_list"] == {"from": "userRatedMovie1..userRatedMovie5"}
    assert {"userRatedMovie_list", "userGenre_list", "movieGenre_list"} <= set(run.scores())
    assert "'rating' is undecided. It may leak" in run.warnings


def test_histories_in_columns_with_no_names(proposed):
    run, config = proposed("alimama_dmr.csv", "--no-header")
    spans = [entry["from"] for entry in config["columns"].values()]
    assert (config["label"], spans[:3]) == (["_c266"], ["_c0.._c49", "_c50.._c99", "_c100.._c149"])
    assert len(run.scores()) < 25


def test_lists_split_by_carets(proposed):
    run, config = proposed("taobao.csv", time=None, shares=HALVES)
    assert config["columns"] == {"click_sequence": {"separator": "^"}}
    assert run.of()["p99_length"]["click_sequence"] > 1


def test_tfrecord(proposed):
    run, config = proposed("taobao.tfrecord", shares=HALVES)
    assert config["label"] == ["clk"]
    assert "cate_id" in run.scores()


def test_requests_joined_to_histories(proposed, shared_data):
    query = NEWS.format(shared_data / "shapes" / "ebnerd" / "history.parquet")
    run, _ = proposed("ebnerd/behaviors.parquet", "--query", query, group="impression_id")
    assert {"candidate", "history"} <= set(run.scores())
    assert len({*zip(run.sample.groups, run.sample.roles, strict=True)}) == 1046
