import numpy as np
import pytest

from lofar_spark.estimator.flags import Flag, flags_of
from lofar_spark.runs.targets import effective_training_rows
from tests.estimator.drawn_samples import Drawn
from tests.searches import drawn, signs

ROWS = 60_000
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def logs(seed):
    random = np.random.default_rng([8, seed])
    features = {str(size): random.integers(size, size=ROWS) for size in (50, 2000, 30_000)}
    real = random.integers(10, size=ROWS)
    return features, real, drawn(-2 + 0.5 * signs(real), seed), random


@pytest.mark.parametrize("share", [1, 0.5], ids=["all rows", "with background"])
@pytest.mark.parametrize(("heavy", "light"), [(1e5, 1), (1e300, 1), (1, 1e-300)])
def test_a_few_heavy_rows_give_noise_no_signal_and_no_leak(heavy, light, share):
    for seed in range(6):
        noise, real, labels, random = logs(seed)
        weights = np.full(ROWS, float(light))
        weights[random.choice(ROWS, 12, replace=False)] = heavy
        sample = Drawn.of(labels, share, weights=weights, seed=seed)
        for ids in noise.values():
            found = sample.scored(ids)
            assert np.isfinite([found.labels["y"].score, found.labels["y"].quality.auc]).all()
            assert flags_of(found.profile, found.labels["y"]) == [Flag.NO_SIGNAL]
        result = sample.searched(noise | {"real": real}, dense={"x": random.normal(size=ROWS)})
        assert all(e.score <= 2 * e.ne_se for e in result.entries if e.feature in noise)


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_the_scale_of_the_weights_does_not_matter(scale):
    noise, real, labels, random = logs(0)
    weights = random.lognormal(size=ROWS)

    def figures(weights):
        sample = Drawn.of(labels, 0.3, weights=weights)
        alone = sample.scored(real).labels["y"]
        best = sample.searched(noise | {"real": real}).entries[0]
        return alone.score, alone.ne_se, alone.quality.auc, best.score, best.ne_se

    assert figures(weights * scale) == pytest.approx(figures(weights), rel=1e-4)


def test_ordinary_weights_add_next_to_nothing_to_the_error():
    _, real, labels, random = logs(0)
    uneven = Drawn.of(labels, 1, weights=random.lognormal(size=ROWS)).scored(real).labels["y"]
    assert 0 < uneven.weight_error < uneven.ne_se / 5
    by_class = Drawn.of(labels, 1, weights=np.where(labels, 1.0, 100.0)).scored(real).labels["y"]
    assert by_class.weight_error == pytest.approx(0, abs=1e-12)


def test_only_uneven_weights_of_the_user_lower_the_effective_rows():
    labels = logs(0)[2]

    def effective(**options):
        return effective_training_rows(Drawn.of(labels, 0.5, **options).sample(), "y")

    for options in ({}, {"positive_share": 0.9}, {"weights": np.where(labels, 1.0, 100.0)}):
        rows, actual = effective(**options)
        assert rows == pytest.approx(actual)
    assert effective(weights=np.where(np.arange(ROWS) % 5000, 1, 1e5))[0] < 50
