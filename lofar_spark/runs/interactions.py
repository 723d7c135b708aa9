"""The matches, crosses and affinities that a joint ranking lists in its provenance."""

from lofar_spark.estimator.joint.results import Kind
from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import Record

INTERACTIONS_NOTE = "interactions"
_VERBS = {Kind.MATCH: "matches", Kind.CROSS: "crossed with", Kind.AFFINITY: "has an affinity with"}


class ListedInteraction(Record):
    """`score` is its gain in NE beyond all features' own effects. `sql` builds it as a feature."""

    kind: Kind
    features: tuple[str, str]
    score: float
    ne_se: float
    is_leak: bool
    sql: str | None

    @property
    def phrase(self) -> str:
        return f"{self.features[0]} {_VERBS[self.kind]} {self.features[1]}"


def interactions_of(provenance: Provenance, label: str) -> list[ListedInteraction]:
    """The best come first. A ranking by another method lists none."""
    listed = provenance.notes.get(label, {}).get(INTERACTIONS_NOTE, ())
    return list(map(ListedInteraction.model_validate, listed))
