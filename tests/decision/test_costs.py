import pytest

from lofar_spark.config.decision import GB, Prices
from lofar_spark.decision.costs import recurring_costs
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.timing import Timing
from tests.made_runs import add_ranking, add_references, add_retrains, made_run, table

SCORES = {"a": 0.3, "b": 0.2, "c": 0.1}
TABLES = (table("a", 4 * GB), table("b", 1 * GB), table("c", 5 * GB))
PRICES = Prices(
    refreshes=10,
    cpu_hour=3,
    gpu_hour=7,
    train_hour=2,
    train_scale=100,
    store_gb=0.5,
    serve_gb=2,
    serve_feature=1,
)


def costs_of(run, prices):
    costs = recurring_costs(Evidence.read(run), TableSizes(TABLES), prices)
    return {(cost.method, cost.budget): cost for cost in costs}


def test_the_recurring_cost_is_the_papers_sum_of_measured_times_and_prices(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "bsn", {"b": 1, "c": 0.5, "a": 0}, timing=Timing(3_600, 3_600, 7_200))
    add_references(run, 0.9, seconds=72)
    add_retrains(run, "lofar", {("a", "b"): 0.9}, seconds=36)
    add_retrains(run, "bsn", {("b", "c"): 0.9}, seconds=18)

    costs = costs_of(run, PRICES)

    assert costs["lofar", 2].terms == pytest.approx((1, 20, 25, 120))
    assert costs["bsn", 2].terms == pytest.approx((170, 10, 30, 140))
    assert costs["all_features", 3].terms == pytest.approx((0, 40, 50, 230))
    assert costs["bsn", 2].total == pytest.approx(350)


def test_a_missing_price_or_retrain_is_unknown_and_not_free(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "bsn", SCORES, timing=Timing(10, 10, 10))

    costs = costs_of(run, Prices(refreshes=1, cpu_hour=3, train_hour=1, serve_feature=1))

    assert costs["lofar", 1].terms == (pytest.approx(0.1), None, None, 1)
    assert costs["bsn", 1].rank is None
    assert not costs["lofar", 1].is_complete


def test_a_staged_method_pays_for_its_first_stage(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_ranking(run, "bsn@lofar-2", {"a": 1, "b": 0}, timing=Timing(1, 240, 0))

    assert costs_of(run, PRICES)["bsn@lofar-2", 1].rank == pytest.approx(1 + 2)
