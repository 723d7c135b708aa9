"""The features that a retrain could not have learned, for lack of rows or of a match input."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.estimator.flags import Flag
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.manifest import CountShares
from lofar_spark.runs.plans import Resize, resizes_of
from lofar_spark.runs.searches import JOINT
from lofar_spark.runs.selection import Selection
from lofar_spark.runs.shards import Shards
from lofar_spark.runs.training_data import TrainingData

_AS_GOOD_AS_UNSEEN = 3
"""The ranking's `unseen_ids` flag draws the same line."""
_PRIOR_COUNT = 50.0
"""The beta-binomial `k` of effects with a deviation of 0.5 in the logit, at 9% positives."""
_MOST = 0.5


@dataclass(frozen=True)
class Planned:
    """A model that has not been trained yet."""

    label: str
    features: frozenset[str]
    resizes: tuple[Resize, ...]


def rows_for_a_check(
    evidence: Evidence, selection: Selection, shards: Shards
) -> int | Literal["all"] | None:
    """How many training rows would leave a retrain of this plan no blind spot, if these do not."""
    features, training_data = (
        frozenset(selection.keep) & {*evidence.trainable},
        TrainingData.of(shards),
    )
    resizes = resizes_of(selection.plan, features)
    models = [Planned(label, features, resizes) for label in evidence.record.label_names]
    times = 1
    while times * training_data.rows < training_data.available:
        # More rows raise each ID's count as more epochs would.
        longer = training_data.model_copy(update={"epochs": times})
        if not any(unlearned(evidence, model, longer) for model in models):
            break
        times *= 2
    if times == 1:
        return None
    return (
        times * training_data.rows
        if times * training_data.rows < training_data.available
        else "all"
    )


def with_lost_ids(evidence: Evidence, retrained: RetrainedSet | Planned) -> list[str]:
    """The features that this model does without, and those whose tables lose rows."""
    cut = {f for resize in retrained.resizes if resize.hot_share < 1 for f in resize.features}
    return [f for f in evidence.trainable if f in cut or f not in retrained.features]


def unlearned(
    evidence: Evidence, retrained: RetrainedSet | Planned, training_data: TrainingData | None = None
) -> list[str]:
    """The features whose drop or shrinking this retrain had too few rows to show the cost of."""
    narrowed = [
        f for resize in retrained.resizes if resize.width_share < 1 for f in resize.features
    ]
    cut = dict.fromkeys([*with_lost_ids(evidence, retrained), *narrowed])
    training_data = training_data or evidence.training_data
    blind = blind_spots(evidence, cut, retrained.label, training_data)
    if (shards := evidence.results.shards) and training_data.can_add_rows:
        # Where most IDs were too rare for a row, a cut may have taken no row that was trained.
        table_of = {f: table for table in shards.manifest.tables for f in table.features}
        for resize in retrained.resizes:
            table = table_of[resize.features[0]]
            if resize.hot_share < 1 and resize.hot_share * table.vocabulary >= table.rows - 2:
                blind += [feature for feature in resize.features if feature not in blind]
    return blind


def blind_spots(
    evidence: Evidence, features: Iterable[str], label: str, training_data: TrainingData
) -> list[str]:
    """Those whose IDs were mostly unseen, or yield under half of what all rows would give.

    An ID that was seen `n` times yields `n / (n + k)` of what its true effect would.
    """
    if not training_data.can_add_rows and training_data.epochs == 1:
        return []
    with_label = training_data.label_rows.get(label, 0) / max(training_data.rows, 1)
    now = with_label * training_data.epochs
    with_all_rows = with_label * training_data.available / max(training_data.rows, 1)

    def is_blind(shares: CountShares) -> bool:
        unseen = sum(share for count, share in shares.items() if count * now <= _AS_GOOD_AS_UNSEEN)
        return unseen > _MOST or _yield(shares, now) < _MOST * _yield(shares, with_all_rows)

    # No number of rows would teach a model IDs that never come again.
    known = set(evidence.trainable).difference(evidence.flagged(Flag.ROW_ID))
    return [
        f for f in features if f in known and is_blind(_count_shares(evidence, f, training_data))
    ]


def _count_shares(evidence: Evidence, feature: str, training_data: TrainingData) -> CountShares:
    """Shards of an earlier release have no counts, so there all IDs are taken as equally common."""
    if feature in training_data.seen:
        return training_data.seen[feature]
    if not (ids := evidence.vocabulary.get(feature)):
        return {}
    return {round(training_data.rows * evidence.coverage.get(feature, 1) / ids): 1.0}


def _yield(shares: CountShares, scale: float) -> float:
    return sum(share * n * scale / (n * scale + _PRIOR_COUNT) for n, share in shares.items())


def unseen_matches(evidence: Evidence, dropped: Collection[str], label: str) -> list[str]:
    """The dropped features of a match that `joint` confirmed, and the network was not shown."""
    if JOINT not in evidence.rankings:
        return []
    shown = set(map(frozenset, evidence.training_data.matches))
    pairs = (
        found.features
        for found in interactions_of(evidence.rankings[JOINT].provenance, label)
        if found.kind is Kind.MATCH and frozenset(found.features) not in shown
    )
    return sorted({feature for pair in pairs for feature in pair if feature in dropped})
