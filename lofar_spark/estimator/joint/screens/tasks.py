"""The pieces of the three screens that run on executors, and the checks of what they propose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.joint.arrays import ModelRef, SearchArrays
from lofar_spark.estimator.joint.fitting.effects import fit_term
from lofar_spark.estimator.joint.fitting.model import Model
from lofar_spark.estimator.joint.fitting.newton import sigmoid
from lofar_spark.estimator.joint.fitting.terms import BUCKETS, Term
from lofar_spark.estimator.joint.hot_rows import match_curve
from lofar_spark.estimator.joint.results import Gain, Kind, Name, RowCurve, TermName, own
from lofar_spark.estimator.joint.screens.affinities import (
    affinity_score,
    rows_by_id,
    weighted_components,
)
from lofar_spark.estimator.joint.screens.crosses import cross_scores
from lofar_spark.estimator.joint.screens.factorisation import (
    affinity_inputs,
    candidate_term,
    is_owner,
)
from lofar_spark.estimator.joint.screens.matches import Block, match_scores, sorted_entries
from lofar_spark.estimator.joint.screens.subsample import Proposals, Subsample, proposals
from lofar_spark.estimator.joint.tasks import SearchTasks
from lofar_spark.estimator.lists import IdLists, binned
from lofar_spark.estimator.match_cells import NO_MATCH
from lofar_spark.estimator.matches import cells_and_matches
from lofar_spark.metrics import Ints

ReadLists = Callable[[str, Ints], IdLists]
"""Gives a feature's raw IDs in these of the training rows."""

_CONFIRMED_Z = 3.0
# For scale, the best match in a public log of grocery purchases gains 0.09.
_LEAK_GAIN, _LEAK_ROWS, _LEAK_RATIO = 0.3, 100, 20


@dataclass(frozen=True)
class Confirmed:
    gain: Gain
    is_leak: bool = False
    row_curves: tuple[RowCurve, ...] = ()


@dataclass(frozen=True)
class ScreenTasks:
    """They look at what the model `start` leaves over, in a subsample of this many `rows`."""

    arrays: SearchArrays
    lists: ReadLists
    start: ModelRef
    rows: int

    def put_entries(self, block: Block) -> None:
        subsample = self._subsample()
        first = np.random.default_rng(0).permutation(len(subsample.rows))[: block.rows]
        entries = sorted_entries(self.lists(name, subsample.rows[first]) for name in block.features)
        arrays = {"entries": entries, "residuals": subsample.residuals[first]}
        self.arrays.put(("entries", block.features), arrays)

    def screen_matches(self, blocks: tuple[Block, Block]) -> Proposals:
        """The left block has the longer lists, and so no more rows than the right."""
        left, right = (self.arrays.get(("entries", block.features)) for block in blocks)
        scores = match_scores(left["entries"], right["entries"], left["residuals"])
        scores = np.triu(scores, 1) if blocks[0] == blocks[1] else scores
        return proposals(scores, blocks[0].features, blocks[1].features)

    def put_buckets(self, features: Name) -> None:
        subsample = self._subsample()
        buckets = [self.arrays.term(own(name)).buckets()[subsample.rows] for name in features]
        arrays = {"buckets": np.concatenate(buckets), "residuals": subsample.residuals}
        self.arrays.put(("buckets", features), arrays)

    def screen_crosses(self, blocks: tuple[Name, Name]) -> Proposals:
        stored = [self.arrays.get(("buckets", block)) for block in blocks]
        residuals = stored[0]["residuals"]
        left, right = (arrays["buckets"].reshape(-1, len(residuals)) for arrays in stored)
        found = proposals(cross_scores(left, right, residuals, blocks[0] == blocks[1]), *blocks)
        return [(z, tuple(sorted(pair))) for z, pair in found]

    def put_components(self, history: str) -> None:
        subsample, ids = self._subsample(), self.arrays.vocabulary(history).ids
        term = self.arrays.term(own(history)).take(subsample.rows)
        self.arrays.put(
            ("components", history), weighted_components(term, ids, subsample.residuals)
        )

    def screen_affinities(self, histories: Name, candidates: Name) -> Proposals:
        rows = self._subsample().rows
        by_id = [rows_by_id(self.lists(name, rows)) for name in candidates]
        stored = (self.arrays.get(("components", history)) for history in histories)
        scores = [[affinity_score(components, *ids) for ids in by_id] for components in stored]
        return proposals(np.array(scores), histories, candidates)

    def check(self, names: Sequence[TermName]) -> list[Confirmed | None]:
        """Fits each interaction on the fitted rows, and lets the scored rows confirm it."""
        model = self.arrays.model(self.start)
        return [self._checked(model, name) for name in names]

    def _checked(self, model: Model, name: TermName) -> Confirmed | None:
        rows = np.arange(len(model.prediction.logits), dtype=np.int32)
        if name.kind is Kind.MATCH:
            cells, matched = cells_and_matches(*(self.lists(f, rows) for f in name.features))
            self.arrays.put(name, {"cells": cells})
        elif name.kind is Kind.AFFINITY:
            left, right = name.features
            history, ids = self.arrays.term(own(left)), self.arrays.vocabulary(left).ids
            fit_rows = model.prediction.training.fit_rows
            candidate, codes = candidate_term(self.lists(right, rows), ids, fit_rows)
            if is_owner(candidate.between(0, fit_rows), history.between(0, fit_rows), ids):
                return None
            inputs = affinity_inputs(history, candidate, codes, model.prediction)
            self.arrays.put(name, {"inputs": inputs.astype(np.float16)})
        else:
            model = self._with_margins(model, name.features)
        if not model.prediction.training.outcomes.is_binary:
            model = _recalibrated(model)
        gain = SearchTasks(self.arrays).sketched(model, model.with_terms([name]), name)
        if not gain.exceeds(_CONFIRMED_Z):
            return None
        if name.kind is not Kind.MATCH:
            return Confirmed(gain)
        if _is_part_of_a_cross(model, name, gain):
            return None
        depths = (self.arrays.vocabulary(feature).depths_of(matched) for feature in name.features)
        curves = tuple(match_curve(cells, side, model.prediction, gain) for side in depths)
        return Confirmed(gain, _matches_too_well(model, cells, gain), curves)

    def _with_margins(self, model: Model, features: Name) -> Model:
        """Fits each side of a cross alone, so that it gains nothing from what is left of those."""
        for feature in features:
            margin = Term.of_scalars(self.arrays.term(own(feature)).buckets())
            model = replace(model, prediction=fit_term(margin, model.prediction).prediction)
        return model

    def _subsample(self) -> Subsample:
        return Subsample.of(self.arrays.model(self.start).prediction, self.rows)


def _recalibrated(model: Model) -> Model:
    """An amount's quantile is not linear in any logit, and an interaction could gain from that."""
    prediction = model.prediction
    fit = np.arange(prediction.training.fit_rows)
    curve = Term.of_scalars(binned(prediction.logits.astype(np.float64), fit, BUCKETS).ids)
    return replace(model, prediction=fit_term(curve, prediction).prediction)


def _is_part_of_a_cross(model: Model, match: TermName, gain: Gain) -> bool:
    """Where IDs are numbered from 0, the diagonal of any cross looks like a match."""
    crossed = model.with_terms([TermName(match.features, Kind.CROSS)])
    if crossed.gain_over(model).measured < 2 * gain.measured:
        return False
    return not crossed.with_terms([match]).gain_over(crossed).exceeds(_CONFIRMED_Z)


def _matches_too_well(model: Model, cells: Ints, gain: Gain) -> bool:
    """In a history that is logged after the outcome, some match is nearly always positive."""
    training = model.prediction.training
    is_counted = (training.weights > 0) & (cells != NO_MATCH)
    # Weights undo the favouring of positives, under which an honest match can look certain.
    weights = training.weights / training.weights[training.weights > 0].mean()
    expected, negatives = (
        np.bincount(cells[is_counted], (weights * (1 - positives))[is_counted])
        for positives in (sigmoid(model.prediction.logits), training.labels)
    )
    is_certain = (expected >= _LEAK_ROWS) & (_LEAK_RATIO * negatives < expected)
    return gain.measured > _LEAK_GAIN * training.base_loss or bool(is_certain.any())
