"""The features that a retrain could not have learned, for lack of rows or of a match input."""

from collections.abc import Collection, Iterable

from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import RetrainedSet
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.searches import JOINT
from lofar_spark.runs.shards import CountShares

_AS_GOOD_AS_UNSEEN = 3
"""The ranking's `unseen_ids` flag draws the same line."""
_PRIOR_COUNT = 50.0
"""The beta-binomial `k` of effects with a deviation of 0.5 in the logit, at 9% positives."""
_MOST = 0.5


def with_lost_ids(evidence: Evidence, retrained: RetrainedSet) -> list[str]:
    """The features that this model does without, and those whose tables lose rows."""
    cut = {f for resize in retrained.resizes if resize.hot_share < 1 for f in resize.features}
    return [f for f in evidence.features if f in cut or f not in retrained.features]


def unlearned(evidence: Evidence, retrained: RetrainedSet) -> list[str]:
    """The features whose drop or shrinking this retrain had too few rows to show the cost of."""
    narrowed = [
        f for resize in retrained.resizes if resize.width_share < 1 for f in resize.features
    ]
    cut = dict.fromkeys([*with_lost_ids(evidence, retrained), *narrowed])
    blind = blind_spots(evidence, cut, retrained.label)
    if (shards := evidence.results.shards) and evidence.exposure.can_add_rows:
        # Where most IDs were too rare for a row, a cut may have taken no row that was trained.
        table_of = {f: table for table in shards.manifest.tables for f in table.features}
        for resize in retrained.resizes:
            table = table_of[resize.features[0]]
            if resize.hot_share < 1 and resize.hot_share * table.vocabulary >= table.rows - 1:
                blind += [feature for feature in resize.features if feature not in blind]
    return blind


def blind_spots(evidence: Evidence, features: Iterable[str], label: str) -> list[str]:
    """Those whose IDs were mostly unseen, or yield under half of what all rows would give.

    An ID that was seen `n` times yields `n / (n + k)` of what its true effect would.
    """
    exposure = evidence.exposure
    if not exposure.can_add_rows and exposure.epochs == 1:
        return []
    with_label = exposure.label_rows.get(label, 0) / max(exposure.rows, 1)
    now = with_label * exposure.epochs
    with_all_rows = with_label * exposure.available / max(exposure.rows, 1)

    def is_blind(shares: CountShares) -> bool:
        unseen = sum(share for count, share in shares.items() if count * now <= _AS_GOOD_AS_UNSEEN)
        return unseen > _MOST or _yield(shares, now) < _MOST * _yield(shares, with_all_rows)

    known = set(evidence.features)
    return [f for f in features if f in known and is_blind(_count_shares(evidence, f))]


def _count_shares(evidence: Evidence, feature: str) -> CountShares:
    """Shards of an earlier release have no counts, so there all IDs are taken as equally common."""
    if feature in evidence.exposure.seen:
        return evidence.exposure.seen[feature]
    if not (ids := evidence.vocabulary.get(feature)):
        return {}
    return {round(evidence.exposure.rows * evidence.coverage.get(feature, 1) / ids): 1.0}


def _yield(shares: CountShares, scale: float) -> float:
    return sum(share * n * scale / (n * scale + _PRIOR_COUNT) for n, share in shares.items())


def unseen_matches(evidence: Evidence, dropped: Collection[str], label: str) -> list[str]:
    """The dropped features of a match that `joint` confirmed, and the network was not shown."""
    if JOINT not in evidence.rankings:
        return []
    shown = set(map(frozenset, evidence.exposure.matches))
    pairs = (
        found.features
        for found in interactions_of(evidence.rankings[JOINT].provenance, label)
        if found.kind is Kind.MATCH and frozenset(found.features) not in shown
    )
    return sorted({feature for pair in pairs for feature in pair if feature in dropped})
