"""Why a retrain is no check: its model with all features cannot be the yardstick."""

import math

from lofar_spark.config.decision import share_in
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.decision.scores import SIGNIFICANT
from lofar_spark.decision.units import format_gain, format_rise, format_share
from lofar_spark.runs.record import LabelSummary
from lofar_spark.runs.searches import JOINT

_MISCALIBRATION = 1.25
"""Positive rates drift by a tenth from one day to the next, and a model cannot know that."""
_GAIN_RATIO = 3.0
"""On groceries and KuaiRand, a retrain's gain is within a fifth of what `joint` finds."""
_SHARE_GAP = 0.25


def why_no_check(
    evidence: Evidence,
    label: LabelSummary,
    plan: RetrainedSet,
    estimate: float | None,
    max_loss: str | None = None,
) -> str | None:
    """`estimate` is the share of the gain that the ranking expects the `plan` to keep."""
    full, dense = (evidence.retrains.exactly(f, label.name) for f in (evidence.trainable, ()))
    if not (full and dense and dense.test):
        return None
    gain, error = dense.test.lost, dense.test.error
    model = "the model with all features"
    if gain <= SIGNIFICANT * error or full.ne >= 1:
        return (
            f"{model} is not shown to beat the one with none. Its NE on test rows is "
            f"{full.ne:.4f}, against {dense.ne:.4f}. Retrain on more rows, or set the config's "
            "`model` section to a network like yours"
        )
    positives = label.positives.get("test", 0) or label.rows.get("test", 1)
    allowed = math.log(_MISCALIBRATION) + SIGNIFICANT / math.sqrt(positives)
    if full.calibration and abs(math.log(full.calibration)) > allowed:
        return (
            f"{model} predicts {full.calibration:.2f} times as many positives as the test rows "
            "have. If the rate changed, choose a steady span of time with --where"
        )
    if (found := _disagreeing_gain(evidence, label.name, gain, error)) is not None:
        gains = format_gain(gain, error), format_gain(found)
        return f"{model} gains {gains[0]}, where the ranking found {gains[1]}. Trust neither yet"
    loss, limit = plan.test, share_in(max_loss) if max_loss else math.inf
    if loss and loss.lost - loss.margin > limit * loss.full_ne:
        return (
            f"NE rises by {format_rise(loss.rise.value)}, and all of its interval is over "
            f"--max-loss {max_loss}. Do not apply the plan, but give a lower limit"
        )
    if estimate is not None and plan.test and plan.test.retained is not None:
        margin = _SHARE_GAP + SIGNIFICANT * (plan.test.retained_error or 0)
        if plan.test.retained < estimate - margin:
            return (
                f"the plan keeps {format_share(plan.test.retained)} of the gain, where the ranking "
                f"expected {format_share(estimate)}. Do not apply it, but give it more bytes"
            )
    return None


def _disagreeing_gain(evidence: Evidence, label: str, gain: float, error: float) -> float | None:
    """The gain of all features by `joint`, if the retrain's is far from it.

    It may rightly be higher where `joint` could not judge some features.
    """
    if (scores := evidence.all_scores.get(JOINT)) is None or label not in scores.labels:
        return None
    found = float(scores.scores[label].sum())
    margin = SIGNIFICANT * math.hypot(error, float((scores.errors[label] ** 2).sum()) ** 0.5)
    is_lower = found > _GAIN_RATIO * gain + margin
    is_all_judged = evidence.doubts.keys().isdisjoint(evidence.trainable)
    is_higher = gain > _GAIN_RATIO * found + margin and is_all_judged
    return found if is_lower or (is_higher and not evidence.record.columns.group) else None
