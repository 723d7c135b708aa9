import math

import numpy as np
import pytest

from lofar_spark.errors import InputError
from lofar_spark.runs.selection import selection_file
from tests.made_runs import made_run, select, written

GOALS = [{"budget": 2}, {"max_bytes": "67%"}]


@pytest.mark.parametrize("goal", GOALS)
def test_a_newcomer_within_the_error_does_not_displace_a_kept_feature(tmp_path, goal):
    run = made_run(tmp_path, {"top": 0.5, "new": 0.1015, "old": 0.1})
    previous = written(tmp_path / "last.json", ["top", "old"])

    selection = select(run, previous=previous, **goal)

    assert select(run, **goal).keep == ("top", "new")
    assert (selection.keep, selection.entered, selection.left) == (("top", "old"), (), ())
    assert selection.causes["old"] == selection.causes["new"] == "previous"


@pytest.mark.parametrize("goal", GOALS)
def test_a_clearly_better_newcomer_displaces_it(tmp_path, goal):
    run = made_run(tmp_path, {"top": 0.5, "new": 0.103, "old": 0.1})
    previous = written(tmp_path / "last.json", ["top", "old", "retired"])

    selection = select(run, previous=previous, **goal)

    assert (selection.entered, selection.left) == (("new",), ("old", "retired"))


@pytest.mark.parametrize("seed", range(15))
def test_whatever_enters_beats_whatever_leaves_by_two_standard_errors(tmp_path, seed):
    random = np.random.default_rng(seed)
    features = [f"f{n}" for n in range(30)]
    scores = dict(zip(features, random.uniform(0, 0.1, 30), strict=True))
    errors = dict(zip(features, random.uniform(0, 0.01, 30), strict=True))
    run = made_run(tmp_path, scores, facts={f: {"ne_se": errors[f]} for f in features})
    previous = written(tmp_path / "last.json", features[:12])

    selection = select(run, budget=12, previous=previous)

    assert selection.entered
    for new in selection.entered:
        for old in selection.left:
            assert scores[new] - scores[old] > 2 * math.hypot(errors[new], errors[old])


def test_noise_alone_changes_nothing_in_a_selection_for_two_labels(tmp_path):
    random = np.random.default_rng(0)

    def weekly_run(name):
        scores = {
            label: {f"f{n}": 0.1 + random.uniform(0, 0.002) for n in range(40)}
            for label in ("click", "like")
        }
        return made_run(tmp_path / name, scores)

    last_week, this_week = weekly_run("a"), weekly_run("b")
    last = select(last_week, budget=10)
    last.write(selection_file(last_week))

    assert set(select(this_week, budget=10).keep) != set(last.keep)
    assert set(select(this_week, budget=10, previous=str(last_week)).keep) == set(last.keep)


def test_a_plain_list_of_names_serves_as_the_previous_selection(tmp_path):
    run = made_run(tmp_path, {"new": 0.1001, "old one": 0.1})
    (tmp_path / "keep.txt").write_bytes("\ufeffold one\r\n\r\n".encode())

    assert select(run, budget=1, previous=str(tmp_path / "keep.txt")).keep == ("old one",)


@pytest.mark.parametrize(
    "content", [b'{"keep": ["a"]}', b'{"keep": "a"}', b'{"keep": ["a"', b"[1]", b"\xff\xfe"]
)
def test_a_damaged_previous_selection_is_refused(tmp_path, content):
    (tmp_path / "last.json").write_bytes(content)

    with pytest.raises(InputError, match="neither a selection nor a list"):
        select(made_run(tmp_path, {"a": 0.1}), budget=1, previous=str(tmp_path / "last.json"))
