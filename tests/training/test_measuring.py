from lofar_spark.runs.widths import width_curves
from tests.training.planted import NOISE, STRONG


def test_one_training_gives_each_table_its_curve_for_every_label(small, lofar_train):
    assert (
        lofar_train("measure", small.run, model={"dim": 16, "max_epochs": 4, "batch_size": 64}) == 0
    )
    ranking = small.run.read_ranking("measured")
    assert ranking.labels == ["click", "cvr"]
    assert set(ranking.top("click", len(STRONG))).isdisjoint(NOISE)
    curves = width_curves(ranking.provenance)
    assert set(curves) == set(small.features)
    for feature in STRONG:
        assert curves[feature].shares == (0.25, 0.5, 0.75, 1)
        assert 0.8 < curves[feature].kept[0] <= curves[feature].kept[-1] == 1
