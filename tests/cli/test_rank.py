import re
import subprocess
import sys

import pytest

from tests.ranked_runs import Run, small_logs, with_columns, written


@pytest.fixture
def logs(spark, tmp_path):
    table = small_logs()
    return written(with_columns(table, **{"[red]\x1b[2J": table["strong"]}), tmp_path / "x.parquet")


def test_rank_prints_results_and_keeps_progress_and_warnings_apart(lofar, logs, tmp_path):
    ended = lofar(
        "rank", logs, "--label=click", "--key=event", "--methods=lofar", "--out", tmp_path / "run"
    )
    assert ended.status == 0
    assert [file.name for file in (tmp_path / "run" / "rankings").iterdir()] == ["lofar.parquet"]
    best = Run(tmp_path / "run").of().iloc[0]
    assert f"{best['ne']:.4f}" in ended.out
    without_signal = sum("no_signal" in flags for flags in Run(tmp_path / "run").of()["flags"])
    assert f"{without_signal} of 5 features show no signal" in ended.out
    assert r"[red]\x1b[2J" in ended.out
    assert "\x1b" not in ended.out + ended.err
    assert re.search(r"[Ss]coring features: (\d+)/\1 ", ended.err)
    assert "warning: Label 'click' has only" in ended.err
    assert (tmp_path / "run" / "report.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.parquet", "--label", "click"], "no file or folder at"),
        (["no.such_table", "--label", "click"], "no file, folder or catalog table"),
        (["{}", "--label", "clik"], "Did you mean 'click'?"),
        (["{}", "--label", "weak"], "must be binary"),
        (["{}", "--label", "click", "--k", "many"], "rank.k"),
        (["{}", "--label", "click", "--config", "nowhere.yaml"], "no file at nowhere.yaml"),
        (["{}", "--label", "click", "--table-version", "1"], "needs a Delta table"),
        (["{}"], "label is needed"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_no_run(lofar, logs, tmp_path, arguments, message):
    ended = lofar("rank", *(a.format(logs) for a in arguments), "--out", tmp_path / "run")
    assert (ended.status, ended.out, ended.err.count("error:")) == (2, "", 1)
    assert message in ended.err
    assert not (tmp_path / "run").exists()


def test_a_failed_start_leaves_the_users_own_files(lofar, logs, tmp_path):
    assert lofar("rank", logs, "--label", "weak", "--out", tmp_path).status == 2
    assert list(tmp_path.iterdir()) == [logs]


@pytest.mark.slow
def test_the_demo_ends_with_a_decision_for_both_labels_and_runs_again(spark, lofar, tmp_path):
    arguments = ["demo", "--rows", 30_000, "--features", 10, "--out", tmp_path / "demo"]
    ended = lofar(*arguments)
    assert ended.status == 0
    assert "only together" in ended.out
    assert "Cost      NE for 'cvr' " in ended.out
    assert lofar(*arguments).out == ended.out


def test_inspect_writes_a_config_that_ranks(lofar, logs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ended = lofar("inspect", logs, "--write-config", "first.yaml")
    lines = {line.split()[0]: line for line in ended.out.splitlines() if line}
    assert lines["event"].endswith("row ID")
    assert lines["click"].endswith("outcome")
    assert "dense" in lines["price"]
    covered = sum(map(bool, small_logs()["tags"].to_pylist())) / 3000
    assert lines["tags"].split()[2:] == ["feature", f"{covered:.0%}", "10", "2.0", "3"]

    assert lofar("rank", "--config", "first.yaml").status == 0
    assert set(Run(tmp_path / "runs/first").record["columns"]["skipped"]) == {"click", "event"}
    assert "exists already" in lofar("inspect", logs, "--write-config", "first.yaml").err


def test_inspect_does_not_take_amounts_for_lists(spark, lofar, tmp_path):
    (tmp_path / "x.tsv").write_text("click\tprice\n1\t1.5\n0\t1,200.25\n0\t3.75\n")
    lines = lofar("inspect", tmp_path / "x.tsv").out.splitlines()
    assert next(line for line in lines if "price" in line).endswith("amounts")


def test_the_command_loads_without_spark_or_the_compiler():
    code = (
        "import sys, lofar_spark.cli.app; print({'pyspark', 'numba', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
