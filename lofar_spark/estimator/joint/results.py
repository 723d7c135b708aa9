"""What the joint ranking finds. Reading these does not load the compiler."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lofar_spark.enums import StrEnum
from lofar_spark.estimator.segments import SegmentGain

JOINT_VERSION = 10
"""Part of every stored result's key. Raise it with any change that alters one."""

FAINT = 0.5
"""A gain, in nats over all scored rows, that counts for nothing."""
WORTH_A_STEP = 3.0
"""The least gain for which a feature enters the model."""
ALONE_SHARE = 0.02
"""What a covered feature is taken to be worth to a network, as a share of its gain alone."""

COVERED_SHARE = 0.1
"""A feature is covered if those above it leave it less than this share of its gain."""

ROW_SHARES = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64)
"""The shares of a feature's IDs, hottest first, at which its gain is measured again."""

RowCurve = tuple[float, ...]
"""The share of a gain that is left at each of `ROW_SHARES`. It is empty if that is not known."""

Name = tuple[str, ...]
"""A column, or a pair of them."""


class Kind(StrEnum):
    OWN = "own"
    MATCH = "match"
    CROSS = "cross"
    AFFINITY = "affinity"


class TermName(NamedTuple):
    """A column's own effects, or an interaction of two. In a match, the history comes first."""

    features: Name
    kind: Kind = Kind.OWN


Copies = Mapping[TermName, set[TermName]]


def own(column: str) -> TermName:
    return TermName((column,))


@dataclass(frozen=True)
class Validated:
    """A gain with its standard error, as validation rows measure it. Those choose nothing."""

    gain: float
    error: float


@dataclass(frozen=True)
class Gain:
    """A fall in log loss, in nats over all scored rows.

    `measured` and its `error` come from those rows alone, `promised` from the size of the fitted
    effects, and `expected` from both. `promised` is what those effects would gain if true.
    """

    measured: float
    error: float
    promised: float
    expected: float
    segments: tuple[SegmentGain, ...] = ()
    validated: Validated | None = None

    def exceeds(self, errors: float) -> bool:
        return self.measured > errors * self.error + FAINT


@dataclass(frozen=True)
class Step:
    """A feature, or a pair that enters together, and what it adds to a model."""

    features: Name
    gain: Gain

    @property
    def worth(self) -> float:
        return self.gain.expected / len(self.features)


@dataclass(frozen=True)
class Signal:
    """What a feature gains alone, or an interaction beyond its two features, in units of NE.

    `overlaps` holds the correlation of its effects with those of each earlier signal, by index,
    where that is beyond chance. An interaction has one of `row_curves` for each feature.
    """

    features: Name
    gain: float
    overlaps: dict[int, float]
    row_curves: tuple[RowCurve, ...] = ()
    is_match: bool = False


@dataclass(frozen=True)
class Entry:
    """A feature's place. `score`, `ne_se` and `alone` are in units of NE.

    It is `judged_on` the sample's `score` rows, or on all such rows of the source. `validated` is
    its score again, and None if the run has no validation rows for the search.
    """

    feature: str
    score: float
    ne_se: float
    alone: float
    covered_by: str | None
    paired_with: tuple[str, ...]
    row_curve: RowCurve = ()
    segments: tuple[SegmentGain, ...] = ()
    judged_on: Literal["sample", "source"] = "sample"
    validated: Validated | None = None

    @classmethod
    def of(cls, feature: str, step: Step, alone: Gain, unit: float) -> "Entry":
        """`unit` is the nats in a unit of NE. The features of a step share its gain equally."""
        gain, parts = step.gain, len(step.features)
        scores = gain.measured / parts / unit, gain.error / parts / unit, alone.measured / unit
        segments = (replace(s, gain=s.gain / parts, error=s.error / parts) for s in gain.segments)
        again, share = gain.validated, 1 / parts / unit
        validated = again and Validated(share * again.gain, share * again.error)
        return cls(feature, *scores, None, (), segments=tuple(segments), validated=validated)


@dataclass(frozen=True)
class Interaction:
    """What two features gain together beyond all features' own effects, in units of NE."""

    kind: Kind
    features: Name
    score: float
    ne_se: float
    is_leak: bool


@dataclass(frozen=True)
class ScreenSize:
    features: int
    rows: int


@dataclass(frozen=True)
class JointResult:
    """`faint` is `FAINT` in units of NE. The best of the `interactions` comes first.

    `dense_inputs` ranks those among themselves, with no feature in the model.
    """

    entries: tuple[Entry, ...]
    signals: tuple[Signal, ...]
    faint: float
    screened: ScreenSize
    rounds: int
    interactions: tuple[Interaction, ...] = ()
    dense_inputs: tuple[Entry, ...] = ()
