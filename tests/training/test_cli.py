import subprocess
import sys
from pathlib import Path

import pytest

from lofar_spark.runs.manifest import column_file, column_key
from tests.training.planted import planted_logs, prepared


def lofar_train_without(packages, *arguments):
    """A None in `sys.modules` makes an import fail, as if the package were not installed."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages})); "
    code += "from lofar_training.cli import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_without_torch_it_says_how_to_install_it(small):
    result = lofar_train_without(["torch"], "retrain", small.run, "--budgets", 2)
    assert result.returncode == 1
    assert "uv sync --extra cpu" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_training_needs_no_spark_and_prints_only_its_own_messages(small):
    result = lofar_train_without(["pyspark", "py4j"], "retrain", small.run, "--budgets", 2)
    assert result.returncode == 0, result.stderr
    assert "all_features" in result.stdout
    assert "warn" not in result.stderr.lower()


@pytest.mark.parametrize("command", [["rank"], ["retrain", "--budgets", "2"]])
def test_a_run_that_is_not_prepared_names_the_command_to_run(small, lofar_train, capsys, command):
    small.run.private("shards.json").delete()
    assert lofar_train(*command, small.run) == 2
    assert f"Run: lofar prepare {small.run}" in capsys.readouterr().err


def test_shards_of_other_columns_than_the_runs_are_refused(small, lofar_train, capsys):
    columns = small.record.columns.model_copy(update={"dense": ()})
    small.run.write_record(small.record.model_copy(update={"columns": columns}))
    assert lofar_train("rank", small.run) == 2
    assert "have changed since it was prepared" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(Path.unlink, "is missing"), (lambda file: file.write_bytes(b"ARROW1"), "is damaged")],
)
def test_a_spoilt_column_is_named(small, lofar_train, capsys, spoil, message):
    table = small.manifest.tables[0]
    file = column_file(small.run, column_key(table.key, table.features[0]))
    spoil(Path(str(file)))
    assert lofar_train("rank", small.run) == 2
    assert f"{file} {message}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give --budgets"),
        (["--budgets", "2,half"], "'half' is neither a count"),
        (["--budgets", "2", "--repeats", "0"], "retrain.repeats"),
        (["--budgets", "2", "--methods", "bsn"], "no ranking by 'bsn'"),
        (["--selection", "absent.txt"], "no file at absent.txt"),
    ],
)
def test_a_bad_retrain_is_refused(small, lofar_train, capsys, flags, message):
    assert lofar_train("retrain", small.run, *flags) == 2
    assert message in capsys.readouterr().err


def test_a_second_sweep_in_the_same_folder_is_refused(small, lofar_train, capsys):
    with small.run.exclusive("retrain"):
        assert lofar_train("retrain", small.run, "--budgets", 2) == 2
    assert "is at work" in capsys.readouterr().err


def test_odd_names_are_trained_and_stay_text(tmp_path, lofar_train, capsys):
    columns, click = planted_logs(1_000)
    names = ["../a.b@c", "[red]é `x`", "\x1b[2J"]
    odd = dict(zip(names, columns.values(), strict=False))
    shards = prepared(tmp_path / "my run", odd, {"../[b]y": click})
    assert lofar_train("rank", shards.run, "--methods", "shuffle") == 0
    assert set(shards.run.read_ranking("shuffle").top("../[b]y", 3)) == set(names)
    shown = capsys.readouterr().out
    assert "[red]é `x`" in shown
    assert "\x1b" not in shown
    assert {path.name for path in tmp_path.iterdir()} == {"my run", "config.yaml"}
