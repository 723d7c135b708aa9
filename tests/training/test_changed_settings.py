"""After any changes of settings, a folder decides as a fresh one does, or says what to run."""

import json
import random
import re
import shutil
from functools import cache

import pytest

from tests.ranked_runs import rank_into, small_logs, with_columns, written

SHAPES = {"strong": 4, "tags": 8, "weak": 8, "leak": 8}
SETTINGS = {
    "plain": {},
    "exclude": {"exclude": "leak"},
    "dense": {"dense": "noise"},
    "list cap": {"list_cap": 1},
    "tables": {"tables": "tables.json"},
}
TRAINING = {
    "rankings/shuffle.parquet": ["rank", "--methods", "shuffle"],
    "retrains.parquet": ["retrain", "--budgets", 2, "--methods", "lofar"],
}
# Times differ from run to run.
TIMED = re.compile(r'(?s)<section id="costs">.*?</section>|<section id="warnings">.*?</section>')


def walk(seed):
    """Every setting once, then two again. After each, only some of the training is repeated."""
    draw = random.Random(seed)
    names = draw.sample(list(SETTINGS), len(SETTINGS))
    later = [*names[1:], *draw.sample(names[:-1], 2)]
    steps = [(name, [file for file in TRAINING if draw.random() < 0.4]) for name in later]
    return [(names[0], list(TRAINING)), *steps]


@pytest.fixture
def build(spark, lofar, lofar_train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = small_logs(800)
    table = with_columns(table, leak=table["click"].to_numpy() + 5).drop_columns("event")
    logs = written(table, tmp_path / "logs.parquet")
    tables = [{"name": n, "rows": 99, "dim": dim, "features": n} for n, dim in SHAPES.items()]
    (tmp_path / "tables.json").write_text(json.dumps(tables))

    def build(run, name, files):
        rank_into(run, logs, features="strong,tags,weak,l*", **SETTINGS[name])
        if files:
            assert lofar("prepare", run).status == 0
        for file in files:
            assert lofar_train(*TRAINING[file], run) == 0
        return run

    return build


def decisions(lofar, run, baseline):
    """What the three commands give, and the files that they say to make again."""
    selected = lofar("select", run, "--budget", 2)
    reported, compared = lofar("report", run), lofar("diff", baseline, run)
    assert (selected.status, reported.status, compared.status) == (0, 0, 0)
    named = [
        set(re.findall(r"(\S+\.parquet) .*left out\. Run: .*lofar-train", ended.err))
        for ended in (selected, reported, compared)
    ]
    assert named[0] == named[1] == named[2] | (named[0] & {"retrains.parquet"})
    page = (run / "report.html").read_text().partition("<main>")[2].partition("</main>")[0]
    given = {
        "select": selected.out.partition("\nThis is now the plan in ")[0],
        "selection": json.loads((run / "selection.json").read_text()),
        "report": TIMED.sub("", page),
        "diff": compared.out,
    }
    return given, named[0]


@pytest.mark.slow
def test_a_folder_with_a_history_decides_as_a_fresh_one(build, lofar, tmp_path):
    fresh = cache(lambda name: build(tmp_path / "fresh" / name, name, list(TRAINING)))
    run, made_under, ever_named = tmp_path / "run", {}, set()

    for step, (name, files) in enumerate(walk(seed=0)):
        build(run, name, files)
        made_under |= dict.fromkeys(files, name)
        given, named = decisions(lofar, run, fresh("plain"))

        assert named == {file for file, settings in made_under.items() if settings != name}
        expected = shutil.copytree(fresh(name), tmp_path / f"expected-{step}")
        for file in named:
            (expected / file).unlink()
        assert (given, set()) == decisions(lofar, expected, fresh("plain")), (step, name)
        ever_named |= named

    assert ever_named == set(TRAINING)
