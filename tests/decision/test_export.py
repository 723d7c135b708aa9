import csv
import json
import re
from pathlib import Path

import pytest

from lofar_spark.config.tables import Table, load_tables
from lofar_spark.decision.evidence import Evidence
from lofar_spark.report.selection.export import export_selection
from lofar_spark.runs.selection import read_kept_names
from tests.made_runs import AWKWARD_NAMES, made_run, select, table

ROOT = Path(__file__).parents[2]


def exported(run, **settings):
    selection = select(run, **settings)
    export_selection(Evidence.read(run), selection)
    return selection


@pytest.fixture
def build_model(tmp_path, monkeypatch):
    """Runs the snippet that the docs give, on the run in the folder RUN."""
    pytest.importorskip("torchrec")
    monkeypatch.chdir(tmp_path)
    [snippet] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/selecting.md").read_text(), re.S
    )

    def build():
        names = {}
        exec(snippet, names)
        return names["embeddings"]

    return build


def bytes_of(model):
    return sum(weights.numel() * weights.element_size() for weights in model.parameters())


def test_a_torchrec_model_has_the_promised_bytes_and_the_users_tables(tmp_path, build_model):
    tables = [
        Table(name="item", rows=5_000, dim=32, pooling="mean", features=("ad", "seen", "liked")),
        Table(name="user", rows=777, dim=8, bytes_per_value=2, features=("user",)),
        Table(name="noise", rows=9_000, features=("noise",)),
    ]
    scores = {"ad": 0.4, "user": 0.3, "liked": 0.2, "seen": 0.1, "noise": 0.0}
    selection = exported(made_run(tmp_path / "RUN", scores, tables=tables), budget=3)

    model = build_model()

    assert bytes_of(model) == selection.bytes_kept == 5_000 * 32 * 4 + 777 * 8 * 2
    assert [
        (c.name, c.num_embeddings, c.embedding_dim, c.pooling.value, c.feature_names)
        for c in model.embedding_bag_configs()
    ] == [("item", 5_000, 32, "MEAN", ["ad", "liked"]), ("user", 777, 8, "SUM", ["user"])]


def test_any_feature_name_gives_a_table_that_torchrec_accepts(tmp_path, build_model):
    from torch import nn

    attributes = [name for name in dir(nn.ModuleDict()) if not name.startswith("_")]
    names = [*AWKWARD_NAMES, *attributes, "a.b", "a_b", "items_"]
    run = made_run(tmp_path / "RUN", dict.fromkeys(names, 0.1))
    selection = exported(run, budget=len(names))

    model = build_model()

    assert bytes_of(model) == selection.bytes_kept
    assert sorted(f for c in model.embedding_bag_configs() for f in c.feature_names) == sorted(
        names
    )


def test_a_width_that_torchrec_cannot_train_gets_a_warning(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("lofar_spark.progress.log.warning", lambda *parts: warnings.append(parts))

    exported(made_run(tmp_path, {"a": 0.1}, tables=[table("a", 10)]), budget=1)

    [config] = json.loads((tmp_path / "export/torchrec_tables.json").read_text())["tables"]
    assert config["data_type"] == "INT8"
    assert [names for _, names in warnings] == ["'a'"]


def test_a_name_that_looks_like_a_formula_stays_text_in_the_csv(tmp_path):
    names = ["=1+1", "+1", "-a", "@SUM(A1)", "\t=1", " =1", 'a,"b"\n=1']
    scores = {name: -0.1 * place for place, name in enumerate(names, start=1)}
    exported(made_run(tmp_path, {"=label": scores}), budget=1)

    with (tmp_path / "export/lofar.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))

    assert [row["feature"] for row in rows] == [*(f"'{name}" for name in names[:-1]), names[-1]]
    assert (rows[0]["label"], rows[0]["score"]) == ("'=label", "-0.1")


def test_the_list_of_names_has_one_line_for_each_kept_feature(tmp_path):
    exported(made_run(tmp_path, {"=1+1": 0.3, "two\nlines": 0.2, "weak": 0.1}), budget=2)

    assert (tmp_path / "export/keep.txt").read_text() == "=1+1\ntwo\\nlines\n"


@pytest.mark.parametrize("odd", ["two\nlines", "a\r\nb", "a\u2028b\x85", r"back\nslash"])
def test_the_list_of_names_reads_back(tmp_path, odd):
    exported(made_run(tmp_path, {odd: 0.3, "plain": 0.2, "weak": 0.1}), budget=2)

    file = tmp_path / "export/keep.txt"
    assert len(file.read_text().splitlines()) == 2
    assert read_kept_names(str(file), "", [odd, "plain", "weak"]).names == (odd, "plain")


def test_the_example_tables_file_loads_with_its_sharing():
    tables = load_tables(str(ROOT / "conf/tables.yaml"))

    assert max(len(table.features) for table in tables) > 1
