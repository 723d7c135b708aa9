import numpy as np
import pytest

from lofar_spark.estimator.joint.results import ROW_SHARES
from tests.estimator.drawn_samples import Drawn
from tests.histories import holding
from tests.searches import by_name, drawn, searched, signs

ROWS = 100_000


def skewed(ids, rows=ROWS):
    """The lowest share s of the IDs is the hottest, and is in the share √s of the rows."""
    return (ids * np.random.default_rng(0).random(rows) ** 2).astype(np.int64)


def test_a_gain_that_all_ids_share_falls_with_the_lookups_that_keep_their_row():
    ids = skewed(640)
    curve = searched({"f": ids}, drawn(signs(ids))).entries[0].row_curve
    assert curve == pytest.approx(np.sqrt(ROW_SHARES), abs=0.04)


def test_rows_whose_ids_have_no_effect_can_go_for_nothing():
    ids = skewed(640)
    curve = searched({"f": ids}, drawn(signs(ids) * (ids < 60))).entries[0].row_curve
    assert min(curve[:3]) > 0.97
    assert curve[-1] < 0.5


def test_hot_means_hot_in_the_source_although_the_sample_misses_most_ids():
    ids = skewed(40_000, 1_000_000)
    sample = Drawn.of(drawn(signs(ids)), 0.02)
    curve = sample.searched({"f": ids}).entries[0].row_curve
    assert curve[:4] == pytest.approx(np.sqrt(ROW_SHARES[:4]), abs=0.08)


def test_a_match_is_lost_with_the_row_of_its_id():
    item = np.random.default_rng(1).integers(2_000, size=40_000)
    history, holds = holding(item, 4, 2_000, 0)
    found = searched({"history": history, "item": item}, drawn(2.0 * holds - 1))
    [match] = [signal for signal in found.signals if len(signal.features) == 2]
    for curve in match.row_curves:
        assert 0.3 < curve[0] < 0.6
        assert curve[-1] < 0.05


def test_the_rows_whose_id_was_hardly_seen_are_a_segment_in_which_it_gains_nothing():
    ids = np.where(np.arange(ROWS) % 5, skewed(100), 1_000 + np.arange(ROWS))
    context = np.random.default_rng(2).integers(2, size=ROWS)
    logits = np.where(ids < 1_000, signs(ids), signs(context))
    found = by_name(searched({"user": ids, "context": context}, drawn(logits)))
    [of_user], [of_context] = found["user"].segments, found["context"].segments
    assert (of_user.name, of_user.share) == ("cold user", pytest.approx(0.2))
    assert abs(of_user.gain) < 0.002 < 0.1 < found["user"].score
    assert of_context.gain > 5 * found["context"].score > 0
