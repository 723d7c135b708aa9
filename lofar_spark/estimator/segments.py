"""Segments: named sets of rows, such as new users, whose gain is reported beside the whole."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lofar_spark.metrics import Bools, Floats, Ints, Outcomes

MIN_ROWS = 10
"""With fewer evaluated rows of either class, an error cannot be trusted, and no gain is given."""
_COLD_FEATURES = 2
_MIN_COLD_SHARE, _MAX_COLD_SHARE = 0.01, 0.8


@dataclass(frozen=True)
class SegmentGain:
    """A fall in a segment's own NE, and its error. `share` is the segment's share of the rows."""

    name: str
    share: float
    gain: float
    error: float


@dataclass(frozen=True)
class Segment:
    """`rows` are places among the evaluated rows, and `outcomes` what happened in those."""

    name: str
    rows: Ints
    outcomes: Outcomes
    whole: Outcomes

    def gain(self, falls: Floats) -> SegmentGain:
        """From the fall in each evaluated row's loss."""
        own = falls.take(self.rows) / self.outcomes.entropy
        share = self.outcomes.total_weight / self.whole.total_weight
        return SegmentGain(
            self.name, share, self.outcomes.mean(own), self.outcomes.standard_error(own)
        )


def segments_of(outcomes: Outcomes, members: Mapping[str, Bools]) -> tuple[Segment, ...]:
    """`members` marks each segment's rows among the evaluated ones."""
    found = []
    for name, is_member in members.items():
        rows = np.flatnonzero(is_member)
        labels = outcomes.positive[rows]
        if min(np.count_nonzero(labels > 0), np.count_nonzero(labels < 1)) >= MIN_ROWS:
            groups = None if outcomes.groups is None else outcomes.groups[rows]
            within = Outcomes(labels, outcomes.weights[rows], groups)
            found.append(Segment(name, rows, within, outcomes))
    return tuple(found)


def cold_segments(scalars: Mapping[str, tuple[int, float]]) -> dict[str, str]:
    """The built-in segments, each with its feature: the rows whose ID training hardly saw.

    `scalars` has the distinct IDs, and the share of such rows, of each feature with one ID a row.
    Those with the most IDs are taken, since they are the users and the items.
    """
    able = {
        facts: name
        for name, facts in sorted(scalars.items(), reverse=True)
        if _MIN_COLD_SHARE <= facts[1] <= _MAX_COLD_SHARE
    }
    largest = sorted(able, reverse=True)[:_COLD_FEATURES]
    return {f"cold {able[facts]}": able[facts] for facts in largest}
