from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.background import Background
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.flags import Flag, flags_of
from lofar_spark.estimator.score import score_feature
from lofar_spark.runs.sample import Role, Sample, SampleFacts
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.folds import folds_of
from lofar_spark.sources.generated import AdLogs
from tests.estimator import oracle
from tests.estimator.drawn_samples import Drawn
from tests.estimator.oracle import Row
from tests.estimator.test_score import estimators, figures, logs
from tests.searches import drawn, signs


def sample_of(fit, held_out):
    """The second label, `z`, is the opposite of the first."""
    rows = [*fit, *held_out]
    labels = np.array([-1 if row.label is None else row.label for row in rows], np.int8)
    weights = np.array([oracle.full_weight(row) for row in rows], float)
    sampling, groups = np.array([row.sampling for row in rows], float), [row.group for row in rows]
    return Sample(
        facts=SampleFacts(input_rows=len(rows), unlabelled={}, cutoffs={}),
        labels={"z": np.where(labels < 0, labels, 1 - labels), "y": labels},
        roles=np.repeat(np.array([Role.FIT, Role.SCORE], np.int8), [len(fit), len(held_out)]),
        fingerprints=np.arange(len(rows)),
        identities=np.arange(len(rows)),
        weights=weights if (weights != 1).any() else None,
        sampling_weights=sampling if (sampling != 1).any() else None,
        groups=None if None in groups else np.array(groups),
        times=None if rows[0].time is None else np.array([row.time for row in rows], float),
    )


def background_of(sampled, *parts):
    ids = [-1, *sorted({v for row in sampled for v in oracle.occurrences(row)} - {-1})]

    def counted(rows, positive):
        cells = np.zeros((4, len(ids) + 1))
        for row in (row for row in rows if row.label is not None):
            for v in oracle.occurrences(row):
                y = row.label == positive
                cells[:, ids.index(v) if v in ids else -1] += 1, y, row.weight, y * row.weight
        return IdCounts(*cells[:2].astype(np.int64), *cells[2:])

    counts = {name: tuple(counted(p, y) for p in parts) for name, y in (("y", 1), ("z", 0))}
    return Background(np.array(ids), counts)


def lists_of(rows):
    return id_lists(pa.array([row.ids for row in rows], pa.list_(pa.int64())))


def scored(fit, held_out, background, **options):
    rows, targets = rows_and_targets(sample_of(fit, held_out))
    lists = lists_of([*fit, *held_out])
    return score_feature(lists, rows, targets, EstimatorSettings(**options), background)


def favoured(rows):
    return [r._replace(sampling=(0.2, 0.05)[i % 2] if r.label else 1) for i, r in enumerate(rows)]


@pytest.fixture(params=[1, 6])
def small_pools(request, monkeypatch):
    """Small tables have fewer IDs than the real minimum, so every pool would hold them all."""
    monkeypatch.setattr(
        "lofar_spark.estimator.extensions.background_rates.MIN_NEIGHBORS", request.param
    )
    monkeypatch.setattr(oracle, "MIN_NEIGHBORS", request.param)


@pytest.mark.usefixtures("small_pools")
@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(logs(), estimators, st.floats(0, 1), st.booleans(), st.sampled_from(["mean", "max"]))
def test_the_kernel_agrees_with_the_oracle(rows, estimator, share, is_favoured, aggregate):
    cut = 2 + int(share * (len(rows[0]) - 2))
    fit, others, held_out = rows[0][:cut], rows[0][cut:], rows[1]
    if is_favoured:
        fit, held_out = favoured(fit), favoured(held_out)
    options = {**estimator, "aggregate": aggregate}
    result = scored(fit, held_out, background_of([*fit, *held_out], others), **options)
    expected = oracle.score(fit, held_out, **options, background=others)
    assert figures(result) == pytest.approx(expected, abs=1e-9, rel=0)
    fit_z, held_out_z, others_z = (
        [row._replace(label=None if row.label is None else 1 - row.label) for row in part]
        for part in (fit, held_out, others)
    )
    expected = oracle.score(fit_z, held_out_z, **options, background=others_z)
    assert result.labels["z"].score == pytest.approx(expected["score"], abs=1e-9, rel=0)
    profile = oracle.profile(fit, others)
    assert {key: getattr(result.profile, key) for key in profile} == pytest.approx(profile)


@given(logs())
def test_a_background_without_rows_changes_nothing(rows):
    assert scored(*rows, background_of([*rows[0], *rows[1]], [])) == scored(*rows, None)


def zipf_rows(count, seed, groups=None):
    random = np.random.default_rng(seed)
    lists = [random.zipf(1.5, random.integers(4)).clip(max=60).tolist() for _ in range(count)]
    return [
        Row(
            ids, int(random.random() < 0.2 + 0.5 * (1 in ids)), random.uniform(1, 9), None
        )._replace(group=groups and index * groups // count)
        for index, ids in enumerate(lists)
    ]


@pytest.mark.usefixtures("small_pools")
@pytest.mark.parametrize("groups", [None, 12])
def test_a_fold_learns_from_the_background_of_all_other_folds(groups):
    table = favoured(zipf_rows(150, 0, groups))
    parts = [zipf_rows(100, seed) for seed in range(1, 4 if groups else 2)]
    sample = sample_of(table[:120], table[120:])
    folds, rows = folds_of(sample, 3), rows_and_targets(sample)[0]
    background = background_of(table, *parts)
    found = score_feature(lists_of(table), rows, folds, EstimatorSettings(), background)

    losses, sizes, unit = [], [], oracle.mean_user_weight(table)
    for index, own in enumerate(np.split(folds.rows, folds.bounds[1:-1])):
        fit, held_out = [r for i, r in enumerate(table) if i not in own], [table[i] for i in own]
        others = [row for i, part in enumerate(parts) if i != index or not groups for row in part]
        expected = oracle.score(fit, held_out, "auto", "frequency", "mean", others, unit)
        losses.append(expected["log_loss"])
        sizes.append(sum(map(oracle.full_weight, held_out)))
    expected = np.average(losses, weights=sizes)
    assert found.labels["y"].quality.log_loss == pytest.approx(expected, abs=1e-9)


@pytest.mark.usefixtures("small_pools")
@pytest.mark.parametrize("aggregate", ["mean", "max"])
@pytest.mark.parametrize("moments", [1, 3, 1000])
@pytest.mark.parametrize("seed", range(4))
def test_under_time_the_kernel_agrees_with_the_oracle(seed, moments, aggregate):
    random, table = np.random.default_rng(seed), zipf_rows(500, seed)
    table = [
        row._replace(time=random.integers(moments), label=row.label if index % 9 else None)
        for index, row in enumerate(table)
    ]
    fit, others = table[:200], table[240:]
    held_out = [row._replace(time=moments) for row in table[200:240]]
    if seed % 2:
        fit, held_out = favoured(fit), favoured(held_out)
    cut = sorted(row.time for row in fit)[160]
    parts = [r for r in others if r.time < cut], [r for r in others if r.time >= cut]
    background = replace(background_of([*fit, *held_out], *parts), is_by_time=True)
    expected = oracle.score(fit, held_out, "auto", "frequency", aggregate, others)
    result = scored(fit, held_out, background, aggregate=aggregate)
    assert figures(result) == pytest.approx(expected, abs=1e-9, rel=0)

    empty = replace(background_of([*fit, *held_out], [], []), is_by_time=True)
    timeless = ([row._replace(time=None) for row in rows] for rows in (fit, held_out))
    assert scored(fit, held_out, empty).labels == scored(*timeless, None).labels


def test_with_more_ids_than_a_pool_needs_the_kernel_agrees_with_the_oracle():
    random = np.random.default_rng(0)
    ids = (3000 * random.random(30_000) ** 2).astype(int).tolist()
    table = [Row([v], int(random.random() < 0.3), 1, None) for v in ids]
    fit, held_out, others = table[:3000], table[3000:3060], table[3060:]
    assert len(set(ids[:3000])) > 1.5 * oracle.MIN_NEIGHBORS
    expected = oracle.score(fit, held_out, 32, "frequency", "mean", others)
    result = scored(fit, held_out, background_of([*fit, *held_out], others), k=32)
    assert figures(result) == pytest.approx(expected, abs=1e-9, rel=0)


def test_a_search_is_refused_counts_by_fold_which_hold_scored_groups():
    table, parts = zipf_rows(120, 0, 12), [zipf_rows(50, seed) for seed in (1, 2, 3)]
    background = background_of(table, *parts)
    with pytest.raises(ValueError, match="scored groups"):
        background.of("y")


def test_counts_above_32_bits_give_the_rates_that_they_stand_for():
    fit = [Row([v], y, 1, None) for v in (1, 2) for y in (0, 1)]
    held_out = [Row([1], 1, 1, None), Row([2], 0, 1, None)]
    counts = IdCounts.plain(np.array([0, 4, 8, 0]) << 40, np.array([0, 3, 3, 0]) << 40)
    background = Background(np.array([-1, 1, 2]), {"y": (counts,), "z": (counts,)})
    expected = -(np.log(3 / 4) + np.log(5 / 8)) / 2
    assert figures(scored(fit, held_out, background))["log_loss"] == pytest.approx(expected)


def users(rows, count, base, seed=0):
    """A user ID with an effect, a look-alike with none, and the labels."""
    random = np.random.default_rng([3, seed])
    user, look_alike = random.integers(count, size=(2, rows))
    return user, look_alike, drawn(base + 0.9 * random.normal(size=count)[user], seed)


def flags(result, rows_unread):
    return set(flags_of(result.profile, result.labels["y"], rows_unread))


def test_a_rare_id_gets_from_a_sample_the_gain_that_all_rows_give_it():
    user, _, labels = users(600_000, 30_000, -1.5)
    sample, whole = Drawn.of(labels, 0.05), Drawn.of(labels, 1).scored(user).labels["y"]
    # The sample holds fewer rows out, so it has more to learn from and may gain more.
    assert sample.scored(user).labels["y"].score > 0.9 * whole.score
    assert sample.scored(user, with_background=False).labels["y"].score < whole.score / 5


@pytest.mark.parametrize("positive_share", [None, 0.1])
def test_ids_without_effect_stay_at_zero_with_few_positives(positive_share):
    scores = []
    for seed in range(8):
        _, look_alike, labels = users(400_000, 20_000, -5.7, seed)
        sample = Drawn.of(labels, 0.03, positive_share=positive_share, seed=seed)
        assert sample.scored(np.arange(len(labels))).labels["y"].score == pytest.approx(0, abs=1e-9)
        found = sample.scored(look_alike)
        assert flags(found, False) == {Flag.NO_SIGNAL}
        scores.append(found.labels["y"].score)
    # With some 40 positives to choose K by, about one draw in 30 gets a small K by chance.
    assert np.count_nonzero(np.abs(scores) > 2e-4) <= 1


def test_a_constant_scores_zero_though_the_rate_drifts():
    labels = drawn(np.linspace(-2, 0, 100_000))
    found = Drawn.of(labels, 0.02, by_time=True).scored(np.zeros(len(labels), int))
    assert found.labels["y"].score == pytest.approx(0, abs=1e-9)


def test_favoured_positives_do_not_bias_a_frequent_id_when_little_background_is_read():
    ids = np.random.default_rng(0).integers(4, size=600_000)
    labels = drawn(-5 + signs(ids))
    sample = Drawn.of(labels, 0.02, positive_share=0.5)
    found = replace(sample, others=sample.others[:5000]).scored(ids).labels["y"].score
    assert found == pytest.approx(sample.scored(ids).labels["y"].score, rel=0.05)


def test_unseen_ids_are_those_that_more_rows_would_repeat():
    logs = AdLogs(250_000, 12, users=12_500)
    table = next(logs.tables())
    sample = Drawn.of(table["click"].to_numpy(), 1 / 60)
    columns = {feature.name: table[feature.name].combine_chunks() for feature in logs.truth()}
    columns |= {"row_id": np.arange(len(table)), "huge": np.arange(len(table)) // 2}
    found = {name: sample.scored(ids, with_background=False) for name, ids in columns.items()}
    small = {feature.name for feature in logs.truth() if feature.vocabulary < 3000}
    unseen = {name for name in found if Flag.UNSEEN_IDS in flags(found[name], True)}
    assert unseen >= {"user_id", "visitor_id", "huge"}
    assert small
    assert unseen.isdisjoint({"row_id", *small})
    assert [name for name in found if Flag.ROW_ID in flags(found[name], True)] == ["row_id"]
    assert not any(Flag.UNSEEN_IDS in flags(result, False) for result in found.values())
    assert Flag.UNSEEN_IDS not in flags(sample.scored(columns["user_id"]), True)


def test_an_id_that_repeats_in_the_background_is_no_row_id():
    ids = np.arange(100_000) // 2
    sample = Drawn.of(drawn(np.zeros(len(ids))), 0.01)
    assert Flag.ROW_ID in flags(sample.scored(ids, with_background=False), False)
    assert Flag.ROW_ID not in flags(sample.scored(ids), False)


def test_the_rise_on_doubling_is_about_what_twice_the_rows_give():
    user, _, labels = users(800_000, 40_000, -2)
    half, whole = (Drawn.of(labels[:n], 0.3).scored(user[:n]) for n in (400_000, 800_000))
    rise = whole.labels["y"].score / half.labels["y"].score - 1
    assert half.labels["y"].rise_on_doubling == pytest.approx(rise, abs=0.15)
    assert flags(half, False) == {Flag.STILL_RISING}
    assert flags(half, True) == flags(half, None) == set()


def test_a_gain_that_needs_no_more_rows_is_not_rising():
    random = np.random.default_rng(0)
    few, many = random.integers(20, size=100_000), random.integers(10_000, size=100_000)
    sample = Drawn.of(drawn(signs(few)), 0.2)
    only_its_presence = np.where(few % 2, many, -1)
    assert (
        flags(sample.scored(few), False) == flags(sample.scored(only_its_presence), False) == set()
    )


def test_the_generator_plants_a_user_effect_and_leaves_the_other_features_alone():
    logs = AdLogs(100_000, 6, users=500)
    table, plain = next(logs.tables()), next(replace(logs, users=0).tables())
    kinds = {feature.name: feature.kind for feature in logs.truth()}
    assert (kinds.pop("user_id"), kinds.pop("visitor_id")) == ("signal", "noise")
    assert table.select(list(kinds)) == plain.select(list(kinds))
    sample = Drawn.of(table["click"].to_numpy(), 0.2)
    assert sample.scored(table["user_id"].combine_chunks()).labels["y"].score > 0.04
    assert abs(sample.scored(table["visitor_id"].combine_chunks()).labels["y"].score) < 1e-3
