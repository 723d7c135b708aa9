import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from lofar_spark.cli.app import main
from lofar_spark.progress import log
from tests.made_runs import add_references, add_retrains, made_run, table, written

SCORES = {"a": 0.4, "b": 0.3, "c": 0.2, "d": 0.1}
EXAMPLE_CONFIG = Path(__file__).parents[2] / "conf/decide.yaml"


@pytest.fixture
def lofar(capsys, monkeypatch):
    """Runs a command in this process, and returns its exit status, its output and its messages."""
    for attribute in ("handlers", "level", "propagate"):
        monkeypatch.setattr(log, attribute, getattr(log, attribute))

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def run(tmp_path):
    made_run(tmp_path / "run", SCORES, tables=[table(name, 1_000) for name in SCORES])
    return tmp_path / "run"


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file: file.read_bytes() for file in files}


def kept(run):
    return json.loads((run / "selection.json").read_text())["keep"]


def test_select_leads_with_the_recommendation_and_says_that_it_is_unchecked(lofar, run):
    status, output, _ = lofar("select", run, "--budget", 1)

    assert (status, kept(run)) == (0, ["a"])
    assert output.splitlines()[0] == ("Drop 3 of 4 tables, which frees 3 kB (75.0%).")
    assert "Not checked by a retrain yet." in output
    assert "Train your own model with the plan" in output


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ("--budget 1 --keep a,b", "--budget 1 is less than the 2 features that must be kept"),
        ("--max-bytes 1.5kB --keep a,b", "less than the 2,000 bytes that must be kept"),
        ("--budget 2 --keep aa --drop zz", "Did you mean 'a'?\n  --drop names 'zz'"),
        ("--budget 2 --keep a --drop a", "--keep and --drop both name 'a'"),
        ("--retain-gain 0.99", "lofar-train retrain"),
        ("--retain-gain 99", "select.retain_gain: Input should be less than or equal to 1"),
        ("--budget 0", "select.budget: Input should be greater than 0"),
        ("--max-bytes lots", "'lots' is not a size"),
        ("--budget 2 --max-bytes 50%", "exactly one of"),
        ("", "exactly one of"),
        ("--budget 2 --method lofra", "Did you mean 'lofar'?"),
        ("--budget 2 --previous nowhere.json", "there is no file at nowhere.json"),
        ("--budget 2 --tables nowhere.yaml", "there is no file at nowhere.yaml"),
    ],
)
def test_an_impossible_request_is_refused_and_changes_nothing(lofar, run, request_, cause):
    lofar("select", run, "--budget", 3)
    before = contents(run)

    status, output, messages = lofar("select", run, *request_.split())

    assert (status, output) == (2, "")
    assert cause in messages
    assert contents(run) == before


@pytest.mark.parametrize("command", ["select --budget 1", "report", "diff ."])
def test_a_folder_that_is_no_run_is_refused_and_left_empty(lofar, tmp_path, command):
    status, _, messages = lofar(*command.split(), tmp_path)

    assert (status, list(tmp_path.iterdir())) == (2, [])
    assert "is not a run folder" in messages


def test_a_goal_given_as_a_flag_replaces_the_goal_in_the_file(lofar, run, tmp_path):
    config = written(tmp_path / "c.yaml", {"select": {"run": str(run), "budget": 1, "drop": "a"}})

    lofar("select", "--config", config)
    assert kept(run) == ["b"]
    lofar("select", "--config", config, "--max-bytes", "50%")
    assert kept(run) == ["b", "c"]


def test_the_example_config_serves_all_three_commands(lofar, run):
    for arguments in (["select", run], ["report", run], ["diff", run, run]):
        assert lofar(*arguments, "--config", EXAMPLE_CONFIG)[0] == 0

    assert "train the model 52 times" in (run / "report.html").read_text()


def test_names_and_paths_stay_text_on_the_terminal(lofar, tmp_path):
    folder = tmp_path / "my run; $(x)"
    made_run(folder, {"[red]\x1b[2J:smile:": {"[bold]a\x1b[0m": 0.1, "b": 0.2}, "like": {"b": 0.1}})

    _, output, messages = lofar("select", folder, "--budget", 1)

    assert "\x1b" not in output + messages
    assert r"[red]\x1b[2J:smile:" in output
    assert "[bold]a" in output
    assert shlex.split(output.splitlines()[-1])[:3] == ["lofar", "explain", str(folder)]


def test_diff_exits_with_4_only_under_the_limit(lofar, run, tmp_path):
    later = made_run(tmp_path / "later", SCORES | {"c": 0.0}, facts={"c": {"coverage": 0.02}})

    status, output, messages = lofar("diff", run, later, "--budget", 3, "--fail-under", 0.51)

    assert status == 4
    assert "click: Jaccard 0.500 for the top 3" in output
    assert ["c", "100.0%", "2.0%"] in [line.split() for line in output.splitlines()]
    assert "0.500 for 'click'" in messages
    assert lofar("diff", run, later, "--budget", 3, "--fail-under", 0.5)[0] == 0


def test_a_retrain_of_the_selection_changes_only_that_it_is_checked(lofar, run):
    lofar("select", run, "--budget", 2)
    before = (run / "selection.json").read_bytes()
    folder = made_run(run, SCORES, tables=[table(name, 1_000) for name in SCORES])
    add_references(folder, 0.9)
    add_retrains(folder, "selection", {("a", "b"): 0.91})

    _, output, _ = lofar("select", run, "--budget", 2)

    assert "Checked by a retrain of our test model" in output
    now_checked = before.replace(b'"checked": false', b'"checked": true')
    assert (run / "selection.json").read_bytes() == now_checked != before


def test_a_new_process_writes_the_same_bytes_and_loads_no_spark_or_torch(tmp_path):
    scores = {f"f{n}": None if n % 7 == 0 else n % 5 / 10 for n in range(30)}
    run = made_run(tmp_path / "run", {"click": scores, "like": scores})
    previous = written(tmp_path / "last.json", list(scores)[::2])
    script = f"""
import sys
from lofar_spark.cli.app import app
run = {str(run)!r}
app(["select", run, "--max-bytes", "50%", "--previous", {previous!r}], standalone_mode=False)
app(["report", run], standalone_mode=False)
app(["diff", run, run], standalone_mode=False)
assert not {{"pyspark", "torch", "numba"}} & sys.modules.keys()
"""

    def outcome(hash_seed):
        environment = {"PYTHONHASHSEED": hash_seed, "PYTHONUTF8": "1"}
        output = subprocess.check_output([sys.executable, "-c", script], env=environment)
        return output, contents(tmp_path / "run")

    assert outcome("1") == outcome("2")
