"""What each earlier release stored, made with its own code from git, opens with its figures."""

import html
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from lofar_spark import LoFarSelectorModel
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.units import format_share
from lofar_spark.report.proposal.summary import Proposal
from lofar_spark.runs.current import Results
from lofar_spark.runs.folder import RunFolder
from tests.production.processes import ROOT, completed, environment
from tests.ranked_runs import Run, rank_into, small_logs, written

pytestmark = [pytest.mark.slow, pytest.mark.delta]

RELEASES = {1: "edebac3", 2: "1ba8979"}
SETTINGS = {"key": "event", "sample": 2000, "seed": 3, "list_cap": 2, "methods": "joint,coverage"}
METHODS = ["coverage", "joint", "lofar", "shuffle", "shuffle@lofar-2"]
EXPLANATIONS = ["reasons", "causes", "why", "warnings", "labels"]
MODEL = {"model": {"bottom": [8], "top": [16], "max_epochs": 1}}
RETRAIN = ["retrain", "run", "--budgets", "2", "--selection", "run/selection.json"]

# One process does it all, so that Spark and torch each start once.
SCRIPT = """
import json, os, sys
import lofar_spark, lofar_training
from lofar_spark.cli.app import main as lofar
from lofar_training.cli import main as train

for package in (lofar_spark, lofar_training):
    assert package.__file__.startswith(os.path.abspath("release")), package.__file__

def run(command, *arguments):
    try:
        command([*arguments, "--config", "config.json"])
    except SystemExit as ended:
        assert not ended.code, arguments

from SESSION import Needs, spark_session
with spark_session("local[2]", Needs(delta=True)) as spark:
    spark.conf.set("spark.sql.shuffle.partitions", "2")
    run(lofar, "rank", "logs.parquet", "--out", "run", "--history", os.path.abspath("history"))
    run(lofar, "prepare", "run")
    selector = lofar_spark.LoFarSelector(labelCol="click", budget=2, options={"key": "event"})
    selector.save(os.path.abspath("estimator"))
    model = selector.fit(spark.read.parquet(os.path.abspath("logs.parquet")))
    model.save(os.path.abspath("selector"))
    json.dump([model.selectedFeatures, model.droppedFeatures], open("selected.json", "w"))
run(train, "rank", "run", "--methods", "shuffle")
run(train, "rank", "run", "--methods", "shuffle", "--candidates", "lofar:2")
run(lofar, "select", "run", "--budget", "3")
run(train, *sys.argv[1:])
run(lofar, "report", "run")
"""


@pytest.fixture(scope="module", params=RELEASES, ids="format-{}".format)
def version(request):
    return request.param


@pytest.fixture(scope="module")
def released(tmp_path_factory, version):
    """A folder with the release's logs, run, history table and selector."""
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("released")
    code = folder / "release"
    code.mkdir()
    archive = ["git", "-C", ROOT, "archive", RELEASES[version], "lofar_spark", "training"]
    packed = subprocess.run(archive, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x", "-C", code], input=packed, check=True)

    written(small_logs(), folder / "logs.parquet")
    config = MODEL | {"rank": {"label": "click", **SETTINGS}}
    (folder / "config.json").write_text(json.dumps(config))
    [session] = code.glob("lofar_spark/**/session.py")
    script = SCRIPT.replace("SESSION", ".".join(session.relative_to(code).with_suffix("").parts))
    env = environment(PYTHONPATH=f"{code}:{code / 'training'}")
    completed([sys.executable, "-c", script, *RETRAIN], folder / "release.log", env)
    assert Run(folder / "run").record["format_version"] == version
    return folder


@pytest.fixture
def run(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Run(Path(shutil.copytree(released / "run", tmp_path / "run")))


@pytest.fixture
def train(released):
    from lofar_training.cli import main

    def train(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([*arguments, "--config", str(released / "config.json")])
        return ended.value.code or 0

    return train


def verdict_of(run):
    """The share of the gain that was kept, its error, and then the counts and any later figures."""
    page = html.unescape((run.path / "report.html").read_text())
    return numbers_in(re.search(r"Checked by a retrain[^<]*?([\d.]+% ± [^<]*)", page)[1])


def numbers_in(text):
    return re.findall(r"\d(?:[\d,.]*\d)?", text)


def assert_all_is_current(run):
    results = Results.of(RunFolder.at(run.path))
    assert list(results.rankings.current) == METHODS
    assert not results.retrains.left_out
    assert set(results.retrains.current["method"].to_pylist()) > {*METHODS, "selection"}
    assert results.selection.current
    assert results.shards


def assert_same_decision(was, now):
    """A new `select` may add keys, explain itself otherwise, and hash its request otherwise."""
    if isinstance(was, dict):
        for key in was.keys() - {"format_version", "own", *EXPLANATIONS}:
            assert_same_decision(was[key], now[key])
    elif isinstance(was, list):
        for earlier, later in zip(was, now, strict=True):
            assert_same_decision(earlier, later)
    else:
        assert was == now


def test_the_folder_opens_whole_with_its_figures(run, version, lofar):
    assert_all_is_current(run)
    verdict, before = verdict_of(run), run.files()

    assert lofar("report", "run").err == ""
    evidence = Evidence.read(RunFolder.at(run.path))
    selection = evidence.selection.current
    proposal = Proposal.of(selection, evidence)
    plan, estimate = proposal.check.retrained["click"], selection.labels["click"].score_kept
    loss, full = plan.test, evidence.retrains.exactly(evidence.trainable, "click")
    assert verdict[:2] == numbers_in(f"{loss.retained:.1%} ± {loss.retained_error:.1%}")
    counts = numbers_in(dict(proposal.facts)["Check"])[2::-1]
    if version > 1:
        counts += numbers_in(
            f"{format_share(estimate)} {plan.calibration:.3f} {full.calibration:.3f}"
        )
    assert verdict[2:] == counts
    assert f"the plan kept {verdict[0]}%" in (run.path / "report.html").read_text()
    assert lofar("diff", "run", "run", "--fail-under", 1).status == 0
    assert lofar("select", "run", "--budget", 3).status == 0

    after = run.files()
    was, now = (json.loads(files["selection.json"]) for files in (before, after))
    assert_same_decision(was, now)
    assert now["reasons"].keys() == was["reasons"].keys()
    assert all(after[f"export/{m}.csv"] == before[f"export/{m}.csv"] for m in ("joint", "lofar"))


def test_its_shards_and_models_serve_with_no_new_prepare(run, lofar, train, monkeypatch):
    from lofar_training.trainer import Trainer

    retrains, shuffle = pd.read_parquet("run/retrains.parquet"), run.ranking("shuffle")
    with monkeypatch.context() as patch:
        patch.delattr(Trainer, "fit")
        assert train("rank", "run", "--methods", "shuffle") == 0
        assert train(*RETRAIN) == 0
    pd.testing.assert_frame_equal(
        pd.read_parquet("run/retrains.parquet")[retrains.columns], retrains
    )
    pd.testing.assert_frame_equal(run.ranking("shuffle"), shuffle)
    assert train("retrain", "run", "--budgets", "1", "--methods", "joint") == 0

    shards = {name for name in run.files() if name.startswith("_lofar/shards/")}
    assert lofar("prepare", "run").status == 0
    assert {name for name in run.files() if name.startswith("_lofar/shards/")} == shards
    assert_all_is_current(run)


def test_resuming_keeps_the_sample_the_settings_and_what_was_trained(spark, released, run):
    before, files, scores = run.record, run.files(), run.scores()
    [sample] = (name for name in files if name.startswith("_lofar/sample-"))

    rank_into(run.path, released / "logs.parquet", **SETTINGS)

    assert run.files()[sample] == files[sample]
    assert run.record["format_version"] == 3
    assert run.record["sample_id"] == before["sample_id"]
    settings = before["config"].keys() - {"out", "history"}
    assert all(run.record["config"][key] == before["config"][key] for key in settings)
    assert run.scores() == pytest.approx(scores)
    assert_all_is_current(run)


def test_other_settings_make_what_it_trained_stale(spark, released, run, lofar):
    rank_into(run.path, released / "logs.parquet", **SETTINGS | {"list_cap": 1})
    assert lofar("prepare", "run").status == 0

    ended = lofar("select", "run", "--budget", 3)

    assert "Not checked by a retrain" in ended.out
    for name in ("shuffle.parquet", "shuffle@lofar-2.parquet", "retrains.parquet"):
        assert f"{name} was made before the run's list settings changed" in ended.err


def test_a_new_run_merges_into_its_history_table(spark, released, version, tmp_path):
    history = str(shutil.copytree(released / "history", tmp_path / "history"))
    rank_into(tmp_path / "new", released / "logs.parquet", key="event", history=history)

    rows = spark.read.format("delta").load(history).toPandas().query("method == 'lofar'")

    for written_as, run in {version: Run(released / "run"), 3: Run(tmp_path / "new")}.items():
        own = rows[rows["format_version"] == written_as]
        assert dict(zip(own["feature"], own["score"], strict=True)) == run.scores()


def test_its_saved_selector_keeps_the_same_features(spark, released):
    from lofar_spark import LoFarSelector

    selected, dropped = json.loads((released / "selected.json").read_text())
    frame = spark.read.parquet(str(released / "logs.parquet"))

    model = LoFarSelectorModel.load(str(released / "selector"))

    assert (model.selectedFeatures, model.droppedFeatures) == (selected, dropped)
    assert set(frame.columns) - set(model.transform(frame).columns) == set(dropped) != set()
    assert LoFarSelector.load(str(released / "estimator")).fit(frame).selectedFeatures == selected
