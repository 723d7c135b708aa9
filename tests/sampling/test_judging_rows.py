import numpy as np
import pytest

from lofar_spark.config.rank import Shares
from lofar_spark.estimator.rows import FIRST_BLOCK, JUDGING_BLOCKS, TEACHING, UNUSED, VALIDATING
from lofar_spark.runs.sample import Role, Sample, SampleFacts, SampleRef
from lofar_spark.sampling.background import BackgroundRule
from lofar_spark.sampling.judging_rows import pooled_rows_in, with_pooled_rows
from lofar_spark.sampling.splits import assign_roles
from lofar_spark.sampling.strata import Strata
from lofar_spark.scan.batches import ROW

ROWS = 40_000


def slots_by(split, order=None, held_out=None):
    """The slot of each row, and its role if it is one of the tenth that is sampled."""
    random, strata = np.random.default_rng(0), Strata(["y"])
    identities, labels = random.integers(-(2**63), 2**63 - 1, ROWS), random.integers(0, 2, ROWS)
    keys = {ROW: np.arange(ROWS), "identity": identities, "stratum": strata.encode([labels])}
    keys |= {split: order} if split else {}
    rows = np.argsort(identities)[: ROWS // 10]
    times, hashes = (keys[name][rows] if name in keys else None for name in ("time", "group"))
    groups = None if hashes is None else np.unique(hashes, return_inverse=True)[1]
    sample = Sample(
        SampleFacts(input_rows=ROWS, unlabelled={"y": 0}, cutoffs={0: 0}),
        {"y": labels[rows]},
        assign_roles(identities[rows], keys["stratum"][rows], Shares(), times, groups),
        fingerprints=rows,
        identities=identities[rows],
        times=times,
        group_hashes=hashes,
    )
    found = with_pooled_rows(
        BackgroundRule(SampleRef(sample), strata, False, False, None, held_out), keys
    )
    roles = np.full(ROWS, -1)
    roles[rows] = sample.roles
    return pooled_rows_in(found, "y").slots, roles


def test_a_fifth_of_the_other_rows_judge_at_random_and_no_sampled_row_counts_twice():
    slots, roles = slots_by(None)
    assert (slots[roles >= 0] == UNUSED).all()
    shares = np.bincount(slots[roles < 0]) / (roles < 0).sum()
    assert shares == pytest.approx([0, 0.8, 0, *[0.2 / JUDGING_BLOCKS] * JUDGING_BLOCKS], abs=0.01)


@pytest.mark.parametrize("distinct", [ROWS, 30, 3])
def test_judging_rows_come_after_all_teaching_rows_and_before_the_validation_rows(distinct):
    times = (np.arange(ROWS) * distinct // ROWS).astype(float)
    slots, roles = slots_by("time", times)
    judged = times[slots >= FIRST_BLOCK]
    assert len(judged) > 0.1 * ROWS or distinct == 3
    assert (judged > times[(slots == TEACHING) | (roles == Role.FIT)].max()).all()
    assert (judged < times[roles > Role.SCORE].min()).all()


def test_a_group_teaches_or_judges_in_one_block_and_a_held_out_one_does_neither():
    groups = np.random.default_rng(1).integers(-(2**63), 2**63 - 1, ROWS // 8).repeat(8)
    slots, roles = slots_by("group", groups)
    assert (slots[np.isin(groups, groups[roles > Role.SCORE])] == UNUSED).all()
    assert (slots[np.isin(groups, groups[roles == Role.FIT])] < FIRST_BLOCK).all()
    assert len({*zip(groups[slots > 0], slots[slots > 0], strict=True)}) == len(
        {*groups[slots > 0]}
    )
    assert (slots >= FIRST_BLOCK).mean() == pytest.approx(0.16 * 0.9, abs=0.02)


@pytest.mark.parametrize(("held_out", "share"), [(10**6, 0.1), (1_800, 0.05)])
def test_at_random_the_source_holds_out_the_samples_share_up_to_a_number(held_out, share):
    slots, roles = slots_by(None, held_out=held_out)
    found = np.bincount(slots[roles < 0].clip(max=FIRST_BLOCK)) / (roles < 0).sum()
    left = 1 - 2 * share
    assert found == pytest.approx([share, 0.8 * left, share, 0.2 * left], abs=0.01)


@pytest.mark.parametrize("split", ["time", "group"])
def test_the_sources_validation_rows_lie_between_the_judging_and_the_test_rows(split):
    order = np.random.default_rng(1).integers(-(2**50), 2**50, ROWS // 8).repeat(8)
    slots, roles = slots_by(split, order, held_out=10**6)
    validating = order[slots == VALIDATING]
    assert len(validating) == pytest.approx(0.09 * ROWS, rel=0.15)
    assert order[slots >= FIRST_BLOCK].max() < validating.min()
    assert validating.max() < order[roles == Role.TEST].min()
    assert not np.isin(order[slots == TEACHING], [*validating, *order[roles == Role.TEST]]).any()
