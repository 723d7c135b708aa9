import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.flags import Flag, flags_of
from lofar_spark.estimator.lists import IdLists, encode
from lofar_spark.estimator.score import score_feature
from lofar_spark.runs.sample import Role, Sample, SampleFacts
from lofar_spark.runs.targets import rows_and_targets
from tests.estimator import oracle
from tests.estimator.oracle import Row


def scored(fit, held_out, **options):
    rows = [*fit, *held_out]
    weights, groups = np.array([row.weight for row in rows], float), [row.group for row in rows]
    sample = Sample(
        facts=SampleFacts(input_rows=len(rows), unlabelled={}, cutoffs={}),
        labels={"y": np.array([-1 if row.label is None else row.label for row in rows], np.int8)},
        roles=np.repeat(np.array([Role.FIT, Role.SCORE], np.int8), [len(fit), len(held_out)]),
        fingerprints=np.arange(len(rows)),
        weights=weights if (weights != 1).any() else None,
        groups=None if None in groups else np.array(groups),
    )
    column = pa.array([row.ids for row in rows], pa.list_(pa.int64()))
    return score_feature(id_lists(column), *rows_and_targets(sample), EstimatorSettings(**options))


def figures(result):
    label = result.labels["y"]
    return {"k": label.k, "score": label.score, "ne_se": label.ne_se, **vars(label.quality)}


@st.composite
def logs(draw):
    """Skewed IDs that have an effect, so that every K and both sides of the back-off get used."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    pool = draw(
        st.lists(st.integers(-2, 40) | st.integers(-(2**63), 2**63 - 1), min_size=1, max_size=30)
    )
    longest, effect = draw(st.sampled_from([1, 3, 7])), draw(st.sampled_from([0, 0.2, 0.45]))
    is_weighted, is_grouped = draw(st.booleans()), draw(st.booleans())

    def row(label=...):
        picks = (len(pool) * random.random(random.integers(longest + 1)) ** 2).astype(int)
        ids = [None if random.random() < 0.05 else pool[pick] for pick in picks]
        if label is ...:
            rate = 0.5 + effect * (1 if len(picks) and picks[0] % 2 else -1)
            label = None if random.random() < 0.1 else int(random.random() < rate)
        weight = random.uniform(0.1, 5) if is_weighted else 1
        return Row(ids or None, label, weight, int(random.integers(5)) if is_grouped else None)

    sizes = draw(st.integers(0, 120)), draw(st.integers(0, 30))
    return [[row(0), row(1), *(row() for _ in range(size))] for size in sizes]


estimators = st.fixed_dictionaries(
    {"k": st.just("auto") | st.integers(1, 40), "neighbors": st.just("frequency")}
) | st.fixed_dictionaries({"k": st.integers(1, 40), "neighbors": st.just("id")})


@settings(max_examples=300)
@given(logs(), estimators, st.sampled_from(["mean", "median", "max"]))
def test_the_kernel_agrees_with_the_oracle(rows, estimator, aggregate):
    result = scored(*rows, **estimator, aggregate=aggregate)
    expected = oracle.score(*rows, **estimator, aggregate=aggregate)
    assert figures(result) == pytest.approx(expected, abs=1e-9, rel=0)
    profile = oracle.profile(rows[0])
    assert {key: getattr(result.profile, key) for key in profile} == pytest.approx(
        profile, abs=1e-9
    )


@given(logs(), st.integers(0, 2**32))
def test_renaming_ids_does_not_change_the_score(rows, seed):
    random, names = np.random.default_rng(seed), {-1: -1, None: None}

    def renamed(row):
        return row._replace(
            ids=[names.setdefault(v, int(random.integers(2**62))) for v in row.ids or []]
        )

    assert scored(*([renamed(row) for row in part] for part in rows)) == scored(*rows)


def test_a_small_case_worked_by_hand():
    # 1 is frequent: 3/4. 2 is rare, and with K = 2 pools with 1: (0 + 1 * 3/5) / 2 = 0.3.
    fit = [Row([1], y, 1, None) for y in (1, 1, 1, 0)] + [Row([2], 0, 1, None)]
    held_out = [Row([1], 1, 1, None), Row([1, 2], 0, 1, None)]
    expected = -(np.log(0.75) + np.log(1 - (0.75 + 0.3) / 2)) / 2
    assert figures(scored(fit, held_out, k=2))["log_loss"] == pytest.approx(expected)


def test_encoding_survives_the_growth_of_its_table():
    ids = np.random.default_rng(0).integers(0, 200_000, 400_000) << 32
    coded = encode(IdLists(np.arange(len(ids) + 1, dtype=np.int32), ids))
    assert (coded.ids[coded.codes] == ids).all()
    assert len(coded.ids) == len(np.unique(ids)) + 1


def flagged(ids_of_row, rows=2000):
    labels = np.random.default_rng(0).integers(0, 2, rows).tolist()
    table = [Row(ids_of_row(index, y), y, 1, None) for index, y in enumerate(labels)]
    result = scored(table[: rows * 3 // 4], table[rows * 3 // 4 :])
    return set(flags_of(result.profile, result.labels["y"])), figures(result)


@pytest.mark.parametrize(
    ("ids_of_row", "expected"),
    [
        (lambda i, y: [], {Flag.EMPTY}),
        (lambda i, y: [[], None, [None], [-1]][i % 4], {Flag.EMPTY}),
        (lambda i, y: [7], {Flag.CONSTANT}),
        (lambda i, y: [[7, 8], [8, 7]][i % 2], {Flag.CONSTANT}),
        (lambda i, y: [i], {Flag.ROW_ID}),
        (lambda i, y: [i, i], {Flag.ROW_ID}),
        (lambda i, y: [i // 2], set()),
        (lambda i, y: [i % 3, 3, 4, 5, 6], {Flag.LONG_LISTS}),
    ],
)
def test_a_feature_without_signal_has_an_ne_near_one_and_its_flag(ids_of_row, expected):
    flags, found = flagged(ids_of_row)
    assert flags == expected | {Flag.NO_SIGNAL}
    assert found["ne"] == pytest.approx(1, abs=0.01)
