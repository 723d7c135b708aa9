from pathlib import Path

import pytest

from benchmarks.study_tables import BestFeature, study_tables
from lofar_spark.config.file import load_section, validated
from lofar_training.config import ModelConfig, RetrainConfig, TrainRankConfig
from lofar_training.methods import METHODS
from tests.training.planted import write_ranking

CONF = Path(__file__).parents[2] / "conf"
STUDIES = sorted(file for file in CONF.glob("*.yaml") if "\nmodel:" in file.read_text())


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.name)
def test_each_study_is_a_valid_config(file):
    load_section(ModelConfig, "model", str(file))
    assert load_section(RetrainConfig, "retrain", str(file), run="-").budgets
    for name, trials in load_section(
        TrainRankConfig, "train_rank", str(file), run="-"
    ).settings.items():
        assert len({validated(METHODS[name], keys, name) for keys in trials}) == len(trials)


def test_the_tables_show_any_ranking_in_the_run_with_its_mean_and_spread(small, lofar_train):
    write_ranking(small, "novel", small.features)
    lofar_train("retrain", small.run, "--budgets", 2, "--methods", "novel", "--repeats", 2)
    rows = small.run.read_retrains().to_pandas().query("label == 'click' and method == 'novel'")
    first, second = -100 * rows["delta_ne"]
    tables = study_tables(small.run, [2], {"click": BestFeature(feature="strong_id", ne=0.9)})
    assert (
        f"| `novel` | {(first + second) / 2:.2f} ± {abs(first - second) / 2**0.5:.2f} |" in tables
    )
