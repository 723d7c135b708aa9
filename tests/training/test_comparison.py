import re
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest

from benchmarks.comparison import show_gates, show_quality, show_sweep
from benchmarks.ml1m import convert
from lofar_spark.config.file import load_section
from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError
from lofar_spark.report.page import write_report
from lofar_training.methods import METHODS, ShuffleGate
from lofar_training.methods.base import GateSearch
from tests.training.planted import planted_logs, prepared, task_of

ML1M = load_section(
    RankConfig, "rank", str(Path(__file__).parents[2] / "conf/ml1m.yaml"), input="-"
)


@pytest.fixture
def tiny(tmp_path):
    columns, click = planted_logs(1_000)
    chosen = {name: columns[name] for name in ("strong_list", "noise_few")}
    return prepared(tmp_path / "run", chosen, {"click": click})


def test_every_method_reaches_the_retrains_the_table_and_the_report(tiny, lofar_train, capsys):
    settings = {name: {"steps": 3} for name, m in METHODS.items() if issubclass(m, GateSearch)}
    sections = {
        "model": {"network": "wide_deep", "embedding_optimizer": "adam", "max_epochs": 1},
        "train_rank": {"methods": list(METHODS), "settings": settings},
    }
    assert lofar_train("rank", tiny.run, **sections) == 0
    assert lofar_train("retrain", tiny.run, "--budgets", 1, **sections) == 0
    capsys.readouterr()

    show_quality(tiny.run, "click", {1}, {"lasso": (0.1234, 0.5678)})
    shown = {line.split()[0]: line.split() for line in capsys.readouterr().out.strip().splitlines()}
    aucs = tiny.run.read_retrains().to_pandas().set_index("method")["auc"]
    page = write_report(tiny.run).read_bytes().decode()
    for name in METHODS:
        assert shown[name][2] == f"{aucs[name]:.4f}"
        assert re.search(rf"<td class=.name.>{name}\s", page)
    assert shown["lasso"][4:6] == ["0.1234", "0.5678"]


def test_a_swept_set_is_shown_beside_its_retrain(tiny, workers, capsys):
    task = task_of(tiny, workers, embedding_optimizer="adam", max_epochs=1)
    gate = ShuffleGate(steps=10, penalty=1)
    show_gates(task, gate)
    show_sweep(task, gate, tolerance=1)
    lines = capsys.readouterr().out.splitlines()
    [chosen] = [line.split() for line in lines if line.endswith("chosen")]
    dense_only = tiny.run.read_retrains().to_pandas().set_index("method").loc["dense_only"]
    assert (chosen[1], chosen[3]) == ("0", f"{dense_only['validation_ne']:.4f}")


def archived(file, ratings, users, movies):
    with ZipFile(file, "w") as archive:
        for name, rows in {"ratings": ratings, "users": users, "movies": movies}.items():
            text = "".join("::".join(map(str, row)) + "\n" for row in rows)
            archive.writestr(f"ml-1m/{name}.dat", text.encode("latin-1"))
    return file


def test_the_archive_becomes_the_columns_that_the_study_reads(tmp_path):
    ratings = [(1, 7, 1 + second % 5, second) for second in range(20)]
    title = '"Café": One, Two (1999)'
    file = archived(tmp_path / "a.zip", ratings, [(1, "F", 18, 3, "02139")], [(7, title, "A|B")])
    convert(file, tmp_path / "out.parquet")
    rows = pd.read_parquet(tmp_path / "out.parquet")
    assert set(rows) == {*ML1M.features, *ML1M.label, ML1M.split, "genre_list", "title_tokens"}
    assert list(rows.loc[0, "title_tokens"]) == ["café", "one", "two"]
    assert rows["label"].tolist() == [0, 0, 0, 1, 1] * 4
    assert rows.loc[0, ["title", "zip"]].tolist() == [title, "02139"]
    shuffled = rows.sample(frac=1, random_state=43)["split"].tolist()
    assert shuffled == ["train"] * 16 + ["validation"] * 2 + ["test"] * 2


def test_another_archive_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be read as MovieLens-1M"):
        convert(archived(tmp_path / "a.zip", [(1, 2)], [], []), tmp_path / "out.parquet")


@pytest.mark.slow
def test_the_conversion_gives_back_the_file_that_was_measured(shared_data, tmp_path):
    rows = pd.read_parquet(shared_data / "ml1m.parquet").assign(rating=lambda r: 3 + r["label"])
    tables = (
        rows[["user_id", "movie_id", "rating", "timestamp"]],
        rows[["user_id", "gender", "age", "occupation", "zip"]].drop_duplicates(),
        rows[["movie_id", "title", "genres"]].drop_duplicates(),
    )
    file = archived(tmp_path / "a.zip", *(table.itertuples(index=False) for table in tables))
    convert(file, tmp_path / "out.parquet")
    converted = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(converted, rows[converted.columns])
