"""What validation rows and control variates do in a search with background rows."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.in_memory import InMemory
from benchmarks.weak_logs import WeakLogs
from lofar_spark.estimator.joint.fitting.controls import Controls
from lofar_spark.metrics import Outcomes, blocks_of
from lofar_spark.runs.sample import Role
from lofar_spark.sampling.background import ROLE
from tests.searches import by_name, drawn, signs

LOGS = WeakLogs(400_000, weak=6, noise=3, repeats=0, rate=0.3)
NAMES = [feature.name for feature in LOGS.features]


@pytest.fixture(scope="module")
def table():
    return pa.concat_tables(LOGS.tables())


def with_shuffled_ids(search, role):
    """In the rows of one role, no feature goes with the label any more."""
    roles, rows = search.counted[ROLE].copy(), np.arange(len(search.table))
    roles[search.rows] = search.sample.roles
    rows[roles == role] = np.random.default_rng(0).permutation(rows[roles == role])
    columns = {name: search.table[name].take(rows) for name in NAMES}
    keys = {name: search.table[name] for name in ("click", "session", "second")}
    return replace(search, table=pa.table(keys | columns))


@pytest.mark.parametrize("split", ["random", "group", "time"])
def test_validation_rows_move_only_the_validated_gains_and_test_rows_nothing(table, split):
    search = InMemory(table, 20_000, split)
    found = by_name(search.search(NAMES))
    blind, untested = (
        by_name(with_shuffled_ids(search, role).search(NAMES))
        for role in (Role.VALIDATION, Role.TEST)
    )
    assert list(found) == list(blind) == list(untested)
    for name, entry in found.items():
        assert blind[name].score == pytest.approx(entry.score, abs=entry.ne_se / 20)
        assert untested[name].validated.gain == pytest.approx(entry.validated.gain, abs=1e-7)
        if name in LOGS.useful:
            margin = 3 * np.hypot(entry.ne_se, entry.validated.error)
            assert entry.validated.gain == pytest.approx(entry.score, abs=margin)
            assert blind[name].validated.gain < entry.score / 4


def test_control_variates_shrink_an_error_and_state_it_honestly():
    random, rows, found = np.random.default_rng(0), 4_000, []
    effect = np.tanh(0.25) / 2
    for seed in range(150):
        flags = signs(random.integers(0, 2, rows))
        outcomes = Outcomes.of(drawn(0.5 * flags, seed), np.ones(rows))
        falls = outcomes.losses(0.5) - outcomes.losses(0.5 + effect * flags)
        error = outcomes.standard_error((outcomes.positive - 0.5) * flags) / 5
        known = np.array([random.normal(effect, error)])
        controls = Controls.of(outcomes, flags[None], known, np.array([error]))
        if controls:
            found.append(
                [*controls.mean_and_error(outcomes, falls), outcomes.standard_error(falls)]
            )
    assert len(found) > 145
    means, errors, plain = np.transpose(found)
    rates = 0.5 + effect, 0.5 - effect
    assert means.mean() == pytest.approx(np.log(2) + rates @ np.log(rates), abs=errors.mean() / 3)
    assert 0.7 < means.std() / errors.mean() < 1.1
    assert errors.mean() < plain.mean() / 3


def test_an_error_allows_for_days_that_differ():
    random, days = np.random.default_rng(0), np.arange(32_000) // 1_000
    values, outcomes = random.normal(size=32_000), Outcomes(days > 3, np.ones(32_000))
    by_day = replace(outcomes, blocks=blocks_of(days))
    assert by_day.standard_error(values + random.normal(size=32)[days]) == pytest.approx(
        32**-0.5, rel=0.3
    )
    assert by_day.standard_error(values) >= outcomes.standard_error(values)


def test_a_rate_that_rises_after_the_scored_rows_does_not_lower_the_validated_gains():
    random, seconds = np.random.default_rng(0), np.arange(600_000)
    flags = random.integers(0, 2, len(seconds))
    logits = 0.5 * signs(flags) - 2 + 0.12 * (seconds >= 480_000)
    table = pa.table({"click": drawn(logits), "flag": flags, "second": seconds})
    (entry,) = InMemory(table, 20_000, "time").search(["flag"]).entries
    rates = 1 / (1 + np.exp(1.88 + np.array([-0.5, 0.5])))
    with_flag, without = (
        np.mean(p * np.log(p) + (1 - p) * np.log1p(-p)) for p in (rates, rates.mean())
    )
    assert entry.validated.gain == pytest.approx(
        1 - with_flag / without, abs=2 * entry.validated.error
    )
