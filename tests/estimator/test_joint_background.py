import numpy as np
import pytest
from scipy.special import expit

from lofar_spark.estimator.joint.fitting.prediction import Prediction, Training
from lofar_spark.estimator.joint.fitting.slope import admit_slope
from tests.estimator.drawn_samples import Drawn
from tests.searches import by_name, drawn, signs

ROWS, USERS = 400_000, 20_000


@pytest.fixture(scope="module")
def logs():
    random = np.random.default_rng(0)
    user, look_alike = random.integers(USERS, size=(2, ROWS))
    context, effects = random.integers(10, size=ROWS), 0.9 * random.normal(size=USERS)
    features = {"user": user, "look_alike": look_alike, "context": context, "row": np.arange(ROWS)}
    logits = -1.5 + effects[user] + 0.3 * signs(context)
    return features, effects, logits, drawn(logits)


def test_a_rare_id_leads_only_with_its_background(logs):
    features, _, _, labels = logs
    sample = Drawn.of(labels, 0.04)
    found, whole = (
        by_name(sample.searched(features)),
        by_name(Drawn.of(labels, 1).searched(features)),
    )
    assert list(found)[:2] == ["user", "context"]
    assert found["user"].score == pytest.approx(whole["user"].score, rel=0.25)
    assert [found[name].score for name in ("look_alike", "row")] == pytest.approx([0, 0], abs=5e-4)
    assert sample.searched(features, with_background=False).entries[0].feature == "context"


def test_a_gain_too_small_to_admit_is_not_reported_as_a_precise_zero():
    inputs = np.tile([-1, 1], 1000).astype(np.float32)
    labels = np.arange(2000) // 2 % 2
    labels[1001:1040:4] = 1
    before = Prediction(Training.of(labels, np.ones(2000), None, 1000), np.zeros(2000, "f"))
    slope, after = admit_slope(inputs, before)
    gain, missed = after.gain_over(before), before.plus(0.02 * inputs).gain_over(before)
    assert slope == gain.measured == 0 < missed.measured < 2 * gain.error


def test_a_background_without_rows_changes_nothing(logs):
    sample = Drawn.of(logs[3][:20_000], 1)
    features = {name: ids[:20_000] for name, ids in logs[0].items()}
    assert sample.searched(features) == sample.searched(features, with_background=False)


def test_copies_and_covers_are_found_when_their_signal_is_in_the_background(logs):
    features, effects, _, labels = logs
    user = features["user"]
    household = np.argsort(np.argsort(effects + np.arange(USERS) % 2 * 100))[user] // 2
    halved = np.where(np.arange(ROWS) % 2, user, -1)
    sample = Drawn.of(labels, 0.02)
    found = sample.searched({**features, "user_copy": user * 7 + 1, "halved": halved}).entries
    assert found[-1].feature == "user_copy"
    covers = {entry.feature: entry.covered_by for entry in found if entry.covered_by}
    assert covers == {"user_copy": "user", "halved": "user"}
    assert sample.searched({"user": user, "household": household}).entries[0].feature == "household"


def test_a_user_that_the_base_score_knows_adds_nothing(logs):
    features, effects, _, labels = logs
    known = expit(2 * effects[features["user"]])
    found = by_name(Drawn.of(labels, 0.04).searched(features, base_score=known))
    assert next(iter(found)) == "context"
    assert abs(found["user"].score) < 1e-3


@pytest.mark.parametrize("length", [1, 3000], ids=["never crosses", "seldom crosses"])
def test_a_session_id_gains_nothing_later_and_takes_nothing_from_the_user(length):
    random = np.random.default_rng(1)
    session = np.argsort(np.arange(ROWS) + random.uniform(0, length, ROWS)) // 40
    user = random.integers(2000, size=ROWS // 40)[session]
    logits = 0.7 * random.normal(size=2000)[user] + 1.2 * random.normal(size=ROWS // 40)[session]
    sample = Drawn.of(drawn(logits - 1), 0.05, by_time=True)
    (alone,) = sample.searched({"user": user}).entries
    first, second = sample.searched({"user": user, "session": session}).entries
    assert first.score == alone.score > 2 * alone.ne_se
    assert second.score < 2 * second.ne_se + 1e-6


def test_a_slope_is_not_credited_with_its_own_fit():
    """Over many draws, the stated gain is on average that of the same slope on new rows."""
    excess = []
    inputs = np.tile([-1, 1], 1000).astype(np.float32)
    rates = expit(0.25 * inputs[1000:])
    for seed in range(400):
        labels = drawn(0.25 * inputs, seed)
        labels[:1000] = np.arange(1000) // 2 % 2
        before = Prediction(Training.of(labels, np.ones(2000), None, 1000), np.zeros(2000, "f"))
        after = admit_slope(inputs, before)[1]
        # Subtracting the true logits' gain on the same rows takes out most of the noise.
        truth = before.plus(0.25 * inputs)
        on_new_rows = [
            -(rates * np.logaddexp(0, -z) + (1 - rates) * np.logaddexp(0, z)).sum()
            for z in (after.scored.logits, truth.scored.logits)
        ]
        excess.append(after.gain_over(truth).measured - (on_new_rows[0] - on_new_rows[1]))
    assert np.mean(excess) == pytest.approx(0, abs=0.3)


def test_ids_without_effect_stay_at_zero_when_positives_are_few_and_favoured(logs):
    features, effects, _, _ = logs
    labels = drawn(-5.7 + effects[features["user"]])
    found = by_name(Drawn.of(labels, 0.04, positive_share=0.1).searched(features))
    assert [found[name].score for name in ("look_alike", "row")] == pytest.approx([0, 0], abs=1e-3)
