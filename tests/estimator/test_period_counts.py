import numpy as np
import pyarrow as pa
import pytest

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.estimator.period_counts import Cells
from lofar_spark.estimator.rows import Lessons


@pytest.mark.parametrize("lag", [0, 2])
def test_a_cell_has_the_lessons_of_its_ids_earlier_periods_and_no_others(lag):
    random = np.random.default_rng(lag)
    lists = [random.integers(1, 9, random.integers(4)).tolist() for _ in range(300)]
    periods, residuals = random.integers(0, 12, 300, np.int32), random.normal(size=300)
    coded = id_lists(pa.chunked_array([pa.array(lists, pa.list_(pa.int64()))])).coded
    cells, _ = Cells.of(coded.explode(np.arange(40, dtype=np.int32)), periods[:40])

    sums = cells.no_sums()
    cells.add(
        sums, coded.offsets, coded.codes, None, Lessons(periods + 1 + lag, residuals, np.ones(300))
    )

    def expected(id, period):
        shares = np.array(
            [own.count(id) / len(own) if own else id == coded.ids[0] for own in lists]
        )
        return (shares * residuals)[periods < period - lag].sum()

    wanted = list(map(expected, coded.ids[cells.codes], cells.periods))
    assert cells.running(sums)[:, 0] == pytest.approx(wanted, abs=1e-5)
