"""What earlier releases wrote still opens. The files in `stored/` are never written again."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

from lofar_spark import LoFarSelectorModel, Run
from lofar_spark.runs.record import FORMAT_VERSION
from tests.made_runs import add_ranking, change_record, made_run

VERSIONS = [Path(__file__).parent / "stored" / f"format-{n + 1}" for n in range(FORMAT_VERSION)]
UNSURE = ("spare room", "cannot tell", "no signal")


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_stored_run_reports_its_selection_and_retrains(lofar, stored):
    assert lofar("report", stored / "run").status == 0
    page = (stored / "run" / "report.html").read_text()
    assert "Checked by a retrain" in page
    assert "This is a suggestion" not in page


def test_a_stored_run_gives_the_same_selection_again_but_for_its_spare_room(lofar, stored):
    file = stored / "run" / "selection.json"
    before = json.loads(file.read_text())
    assert lofar("select", stored / "run", "--max-bytes", before["goal"]["max_bytes"]).status == 0
    after = json.loads(file.read_text())
    sure = [f for f, cause in after["causes"].items() if cause not in UNSURE]
    assert [f for f in after["keep"] if f in sure] == [f for f in before["keep"] if f in sure] != []
    assert lofar("diff", stored / "run", stored / "run", "--fail-under", 1).status == 0


def test_reading_a_stored_run_writes_nothing(lofar, stored, tmp_path):
    archive, today = stored / "run", shutil.copytree(stored / "run", tmp_path / "today")

    def entries():
        return [archive, *sorted(archive.rglob("*"))]

    def state():
        """Modes do not stop root, so the test also looks for any change."""
        return [(e, e.stat().st_mtime_ns, e.is_file() and e.read_bytes()) for e in entries()]

    for entry in entries():
        entry.chmod(0o555 if entry.is_dir() else 0o444)
    before, opened = state(), Run.open(archive)

    assert len(opened.ranking()) == 8
    for command in (
        ["diff", archive, today, "--max-change", 0],
        ["explain", archive, opened.selection.keep[0]],
        ["select", today, "--budget", 2, "--previous", archive],
    ):
        ended = lofar(*command)
        assert (ended.status, "left out" in ended.err) == (0, False)
    assert state() == before


def as_format_2(run):
    old = run.read_record().model_copy(update={"format_version": 2})
    run.record_file.write_bytes(old.model_dump_json(exclude={"audit"}).encode())
    return run


@pytest.mark.parametrize(
    ("alone", "best_feature", "is_leak"),
    [
        (0.9, 0.05, True),
        (0.2, 0.05, True),
        (0.5, 0.3, True),
        (0.2, 0.1, False),
        (0.1, 0.01, False),
    ],
)
def test_a_dense_leak_of_format_2_makes_the_proposal_inconclusive(
    lofar, tmp_path, alone, best_feature, is_leak
):
    scores = {"a": best_feature, "b": 0.008, "c": 0.0}
    run = made_run(tmp_path, scores)
    change_record(run, columns={"dense": ("watched",)})
    dense = [{"name": "watched", "score": alone, "ne_se": 0.01, "alone": alone}]
    columns = {"ne_se": pa.float64(), "vocabulary": pa.int64(), "flags": pa.list_(pa.string())}
    notes = {"click": {"dense": dense}}
    add_ranking(run, "lofar", scores, columns=columns, notes=notes, format_version=2)
    add_ranking(run, "shuffle", scores, interaction_aware=True, format_version=2)

    ended = lofar("select", as_format_2(run), "--budget", 2, "--method", "shuffle")

    first, second, *_ = ended.out.splitlines()
    assert first.startswith("The choice is inconclusive: 'watched' may leak the label") == is_leak
    assert second.startswith("Inconclusive") == is_leak


def test_a_stored_selector_loads(spark, stored):
    model = LoFarSelectorModel.load(str(stored / "selector"))
    assert (len(model.selectedFeatures), len(model.droppedFeatures)) == (3, 5)
