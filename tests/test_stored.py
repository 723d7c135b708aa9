"""What earlier releases wrote still opens. The files in `stored/` are never written again."""

import json
import shutil
from pathlib import Path

import pytest

from lofar_spark import LoFarSelectorModel
from lofar_spark.runs.record import FORMAT_VERSION

VERSIONS = [Path(__file__).parent / "stored" / f"format-{n + 1}" for n in range(FORMAT_VERSION)]


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_stored_run_reports_its_selection_and_retrains(lofar, stored):
    assert lofar("report", stored / "run").status == 0
    page = (stored / "run" / "report.html").read_text()
    assert "Checked by a retrain" in page
    assert "This is a suggestion" not in page


def test_a_stored_run_gives_the_same_selection_again_but_for_its_noise(lofar, stored):
    file = stored / "run" / "selection.json"
    before = json.loads(file.read_text())
    assert lofar("select", stored / "run", "--max-bytes", before["goal"]["max_bytes"]).status == 0
    after = json.loads(file.read_text())
    assert after["keep"] == [f for f in before["keep"] if after["causes"][f] != "no signal"] != []
    assert lofar("diff", stored / "run", stored / "run", "--fail-under", 1).status == 0


def test_a_stored_selector_loads(spark, stored):
    model = LoFarSelectorModel.load(str(stored / "selector"))
    assert (len(model.selectedFeatures), len(model.droppedFeatures)) == (3, 5)
