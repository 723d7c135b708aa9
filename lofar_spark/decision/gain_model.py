"""The one model of gain. Every choice of features, and every stated cost, comes from here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lofar_spark.decision.blind_spots import blind_spots
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.rise import Lost, Steps
from lofar_spark.decision.scores import SIGNIFICANT, Scores
from lofar_spark.decision.shrinking.options import kept_by_rows
from lofar_spark.decision.signals import Regression, Signals
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.estimator.joint.results import Name, RowCurve
from lofar_spark.metrics import Floats
from lofar_spark.runs.plans import Size
from lofar_spark.runs.rankings import MEASURED, MODEL_MEASURED, PER_DIMENSION
from lofar_spark.runs.searches import JOINT
from lofar_spark.runs.selection import Cost, Rise
from lofar_spark.runs.widths import ASSUMED, ROW_CURVES_NOTE, WidthCurve, width_curves


@dataclass(frozen=True)
class Part:
    """A share of a label's gain, which takes all these features. Each has a row curve.

    A match compares IDs and reads no vector, so it needs neither width nor precision.
    """

    features: Name
    gain: float
    row_curves: tuple[RowCurve, ...]
    is_match: bool = False


@dataclass(frozen=True)
class _Held:
    """`lost` is the share of the gain that goes with the others, by the rows that choose."""

    parts: list[Part]
    lost: float
    measured: Lost
    unexplained: Floats


@dataclass(frozen=True, eq=False)
class GainModel:
    """Under `joint` a signal counts once, whichever features carry it. Other scores are summed.

    The gain of one of the `incumbents` counts two standard errors higher.
    """

    evidence: Evidence
    scores: Scores
    sizes: TableSizes
    incumbents: frozenset[str] = frozenset()
    _held: dict[tuple[str, tuple[str, ...]], _Held] = field(default_factory=dict, init=False)
    _unexplained: dict[tuple[str, frozenset[str]], Floats] = field(default_factory=dict, init=False)

    @cached_property
    def signals(self) -> dict[str, Signals]:
        searches = self.evidence.joint_searches if self.scores.method == JOINT else {}
        labels = filter(searches.__contains__, self.scores.labels)
        return {label: Signals.of(searches[label], self.incumbents) for label in labels}

    @cached_property
    def steps(self) -> dict[str, Steps]:
        searches = self.evidence.joint_searches
        return {x: Steps(searches[x], own, self.incumbents) for x, own in self.signals.items()}

    @cached_property
    def row_curves(self) -> dict[str, dict[str, RowCurve]]:
        """By label and feature. A run with no joint search of this release has none.

        Nor has one with `--refresh`, since a fixed list of hot IDs would shut out the new ones.
        """
        if self.evidence.record.config.refresh:
            return {}
        if self.scores.method == MODEL_MEASURED:
            notes = self.scores.provenance.notes.items()
            return {
                x: {f: tuple(c) for f, c in own[ROW_CURVES_NOTE].items() if c} for x, own in notes
            }
        searches = self.evidence.joint_searches
        return {
            label: {entry.feature: entry.row_curve for entry in search.entries if entry.row_curve}
            for label, search in searches.items()
        }

    @cached_property
    def widths(self) -> dict[str, WidthCurve]:
        """Each table's, from the user's model, or else from ours, its gates or an assumption.

        Our model has measured no width for IDs that it saw too seldom to learn.
        """
        evidence, curves = self.evidence, dict[str, WidthCurve]()
        for method in (PER_DIMENSION, MEASURED):
            curves |= (
                width_curves(evidence.rankings[method].provenance)
                if method in evidence.rankings
                else {}
            )
        for label in evidence.record.label_names if curves else ():
            blind = set(blind_spots(evidence, curves, label, evidence.training_data))
            curves = {feature: own for feature, own in curves.items() if feature not in blind}
        if MODEL_MEASURED in evidence.rankings:
            curves |= width_curves(evidence.rankings[MODEL_MEASURED].provenance)
        found = {
            table.name: [curves.get(f, ASSUMED) for f in table.features]
            for table in self.sizes.tables
        }
        return {
            name: ASSUMED if ASSUMED in own else min(own, key=lambda curve: curve.kept[0])
            for name, own in found.items()
        }

    def own_part(self, label: str, feature: str, gain: float) -> Part:
        return Part((feature,), gain, (self.row_curves.get(label, {}).get(feature, ()),))

    def parts(self, label: str, order: Iterable[str]) -> list[Part]:
        """What each of these features adds to those before it."""
        if label in self.signals:
            return self.added(label, Regression(self.signals[label]), order)
        worth = self._worth[label]
        return [self.own_part(label, f, worth[f]) for f in order if worth.get(f, 0) > 0]

    def cheapest_first(self, features: Iterable[str]) -> list[str]:
        """Small tables are the last to go, so a large one is credited with what it adds to them."""
        return sorted(features, key=self._cheapness.__getitem__)

    def expected_share(
        self, label: str, kept: frozenset[str], resized: Mapping[str, Size]
    ) -> float:
        """The share of the gain that a plan keeps, for choosing. It reads no validation row."""
        held, by_shrinking = self._plan(label, kept, resized)
        return (1 - held.lost) * by_shrinking

    def cost(self, label: str, kept: frozenset[str], resized: Mapping[str, Size]) -> Cost:
        """What a plan costs, as it is stated. Not every ranking's scores add up to a rise in NE."""
        held, by_shrinking = self._plan(label, kept, resized)
        if not (steps := self.steps.get(label)):
            share = min((1 - held.lost) * by_shrinking, 1)
            whole, rise = float(self.scores.scores[label].clip(lower=0).sum()), None
            if self.scores.method == MODEL_MEASURED:
                rise = Rise(value=(1 - share) * whole, interval=None, is_validated=False)
            return Cost(score_kept=share if whole > 0 else None, ne_rise=rise)
        left, lost = steps.total * max(1 - held.lost, 0), held.measured
        rise = (lost + Lost(left * (1 - by_shrinking))).as_rise(steps.full_ne, steps.is_validated)
        # The cost of a size has no error yet, and that of a feature with no score is unknown.
        if resized or not kept.issuperset(self._unsearched[label]):
            # Drops that seem to help, by chance, must not pay for the shrinking.
            value = rise.value - min(lost.mean, 0) / steps.full_ne
            unseen = sum(self._lost_by_faint(label, kept, self.shrunk(resized)).values(), lost)
            top = (left * (1 - by_shrinking) + unseen.mean + unseen.margin) / steps.full_ne
            changes = {"value": value, "interval": None, "up_to": max(top, rise.top, value)}
            rise = rise.model_copy(update=changes)
        whole = left + max(lost.mean, 0)
        return Cost(score_kept=left * by_shrinking / whole if whole > 0 else None, ne_rise=rise)

    def shrinking_costs(
        self, label: str, kept: frozenset[str], resized: Mapping[str, Size]
    ) -> dict[str, Rise]:
        """What the plan would get back from each table that shrinks, if that alone stayed whole."""
        held, shrunk = self._plan(label, kept, resized)[0], self.shrunk(resized)
        if steps := self.steps.get(label):
            gain = steps.total / steps.full_ne
        elif self.scores.method == MODEL_MEASURED:
            gain = float(self.scores.scores[label].clip(lower=0).sum())
        else:
            return {}
        unit = gain * max(1 - held.lost, 0) / (sum(part.gain for part in held.parts) or 1)
        costs = dict.fromkeys(shrunk, 0.0)
        for part in held.parts:
            own = {name: shrunk[name] for name in self.curves_by_table(part) if name in shrunk}
            for name in own:
                others = {other: size for other, size in own.items() if other != name}
                costs[name] += unit * part.gain * (self.left(part, others) - self.left(part, own))
        rises = {name: Rise(value=cost, interval=None) for name, cost in costs.items()}
        for name, lost in self._lost_by_faint(label, kept, shrunk).items():
            top = costs[name] + max(lost.mean + lost.margin, 0) / self.steps[label].full_ne
            rises[name] = Rise(value=costs[name], interval=None, up_to=top)
        return rises

    def _lost_by_faint(
        self, label: str, kept: frozenset[str], shrunk: Mapping[str, tuple[float, float]]
    ) -> dict[str, Lost]:
        """By table, what the validation rows say of shrinking features that seemed to gain nothing.

        The planner shrinks those the most, and some of them only had bad luck.
        """
        lost: dict[str, Lost] = {}
        for entry in self.steps[label].search.entries if label in self.steps else ():
            name, found = self.sizes.table_of[entry.feature].name, entry.validated
            is_faint = entry.score <= SIGNIFICANT * entry.ne_se
            if found and is_faint and entry.feature in kept and name in shrunk:
                share = 1 - self.left(self.own_part(label, entry.feature, 0), shrunk)
                own = Lost(share * found.gain, (share * found.error) ** 2)
                lost[name] = lost.get(name, Lost()) + own
        return lost

    def _plan(
        self, label: str, kept: frozenset[str], resized: Mapping[str, Size]
    ) -> tuple[_Held, float]:
        """With it comes the share of the kept features' gain that shrinking leaves."""
        tables = (table for table in self.sizes.tables if table.name in resized)
        hot = {table.name: resized[table.name].hot_share(table.rows) for table in tables}
        held = self._holding(label, self._in_order(kept, hot))
        if not (resized and (whole := sum(part.gain for part in held.parts))):
            return held, 1.0
        shrunk = self.shrunk(resized)
        return held, sum(part.gain * self.left(part, shrunk) for part in held.parts) / whole

    def curves_by_table(self, part: Part) -> dict[str, RowCurve]:
        """Two features of one table lose the same IDs, so the worse curve stands for both."""
        curves: dict[str, RowCurve] = {}
        for feature, curve in zip(part.features, part.row_curves, strict=True):
            name = self.sizes.table_of[feature].name
            curves[name] = tuple(map(min, curve, curves[name])) if name in curves else curve
        return curves

    def unexplained(self, label: str, kept: frozenset[str]) -> Floats:
        """The share of each of the label's `signals` that these features do not carry."""
        if (label, kept) not in self._unexplained:
            held = self._holding(label, self._in_order(kept, {}))
            self._unexplained[label, kept] = held.unexplained
        return self._unexplained[label, kept]

    @cached_property
    def _worth(self) -> dict[str, dict[str, float]]:
        worth = self.scores.worth(self.incumbents)
        return {x: dict(zip(worth.index, worth[x].tolist(), strict=True)) for x in worth.columns}

    @cached_property
    def _unsearched(self) -> dict[str, set[str]]:
        return {
            label: set(self.sizes.table_of).difference(e.feature for e in steps.search.entries)
            for label, steps in self.steps.items()
        }

    @cached_property
    def _cheapness(self) -> dict[str, tuple[int, int]]:
        order = dict.fromkeys([*self.scores.order(self.incumbents), *self.sizes.table_of])
        return {f: (self.sizes.table_of[f].bytes, place) for place, f in enumerate(order)}

    def _in_order(self, kept: frozenset[str], hot: Mapping[str, float]) -> tuple[str, ...]:
        """A signal that two tables carry is credited to the one that loses fewer rows."""
        table_of, cheapest = self.sizes.table_of, self.cheapest_first(kept)
        return tuple(sorted(cheapest, key=lambda feature: -hot.get(table_of[feature].name, 1)))

    def _holding(self, label: str, kept: tuple[str, ...]) -> _Held:
        if (label, kept) in self._held:
            return self._held[label, kept]
        if steps := self.steps.get(label):
            regression, names = Regression(steps.signals), frozenset(kept)
            parts = self.added(label, regression, kept)
            unexplained, carried = regression.unexplained(), self.scores.relations[label].carried
            expected, measured = steps.lost(regression, names, carried(names))
            held = _Held(parts, expected / (steps.total or 1), measured, unexplained)
        else:
            worth, shares = self._worth[label], self.scores.carried(dict.fromkeys(kept), label)
            parts = [self.own_part(label, f, worth.get(f, 0) * s) for f, s in shares.items()]
            lost = 1 - sum(part.gain for part in parts) / (sum(worth.values()) or 1)
            held = _Held(parts, lost, Lost(), np.empty(0))
        return self._held.setdefault((label, kept), held)

    def added(self, label: str, regression: Regression, order: Iterable[str]) -> list[Part]:
        """Adds these features to the regression, and returns what they bring."""
        signals = self.signals[label]
        return [
            Part(signals.names[index], gain, signals.row_curves[index], signals.is_match[index])
            for feature in order
            if feature in signals.of_feature
            for index, gain in regression.add([feature]).items()
        ]

    def shrunk(self, resized: Mapping[str, Size]) -> dict[str, tuple[float, float]]:
        """For each table that shrinks, its share of hot IDs, and what its other changes leave."""
        shrunk = {}
        for table in self.sizes.tables:
            if size := resized.get(table.name):
                measures = np.array([size.dim / table.dim]), np.array([size.bytes_per_value])
                left = self.widths[table.name].kept_at(*measures, table.bytes_per_value).item()
                shrunk[table.name] = size.hot_share(table.rows), left
        return shrunk

    def left(self, part: Part, shrunk: Mapping[str, tuple[float, float]]) -> float:
        """The share of a part's gain that the tables have at their new sizes."""
        left = 1.0
        for name, curve in self.curves_by_table(part).items():
            hot, otherwise = shrunk.get(name, (1.0, 1.0))
            left *= float(kept_by_rows(curve, hot)) if hot < 1 else 1
            left *= 1 if part.is_match else otherwise
        return left
