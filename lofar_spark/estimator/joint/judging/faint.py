"""Puts what all rows say of the faint features in place of what the sample said of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from heapq import merge
from itertools import accumulate

import numpy as np

from lofar_spark.estimator.joint.correlations import MAX_SKETCHES, EffectCorrelations
from lofar_spark.estimator.joint.judging.posterior import shares_left, true_squares
from lofar_spark.estimator.joint.judging.tasks import Explained, Measured
from lofar_spark.estimator.joint.results import COVERED_SHARE, Entry, JointResult, Signal, Validated
from lofar_spark.estimator.results import has_signal
from lofar_spark.metrics import Floats

_RIDGE = 0.02
"""Near copies differ mostly by noise, which an exact regression would take for a signal."""
_WORTH_OF_A_COVERED_FEATURE = 1e-5
"""In NE. A network still gets a little from one, so it comes before what shows next to nothing."""
_CLEAR_Z = 3.0
_MOST_UNTAUGHT = 0.05
_SHARES_THAT_COUNTS_RESOLVE = -1.0, 0.7
"""If the clear features explain more of a covariance, what is left is lost in what they have."""


def with_faint_features(
    result: JointResult,
    measured: Mapping[str, Measured],
    correlate: Callable[[Sequence[str]], EffectCorrelations],
) -> JointResult:
    """What the sample said of a feature stands wherever the counts cannot tell more."""
    sampled = {entry.feature: entry for entry in result.entries}
    resolved = {f: own for f, own in measured.items() if _is_resolved(own, result.faint)}
    entries = [
        entry
        for entry in _beside_clear_features(resolved, sampled)
        if _replaces(entry, sampled[entry.feature], resolved[entry.feature])
    ]
    if not entries:
        return result
    entries.sort(key=lambda entry: (-entry.score, entry.feature))
    faint = result.faint / max(own.covariance.more_rows for own in resolved.values())
    related = [entry for entry in entries[:MAX_SKETCHES] if entry.score > faint]
    names = [entry.feature for entry in related]
    correlations = _beyond_clear_features(correlate(names), [resolved[name] for name in names])
    judged = {entry.feature for entry in entries}

    signals = _without(result.signals, judged)
    first = len(signals)
    for name, entry in zip(correlations.names, related, strict=True):
        overlaps = {first + i: r for i, r in correlations.overlaps(name).items()}
        signals.append(Signal(name.features, entry.score, overlaps))
    in_turn = _in_turn(related, correlations.correlations) + entries[len(related) :]
    others = [entry for entry in result.entries if entry.feature not in judged]
    return replace(result, entries=_merged(others, in_turn), signals=tuple(signals), faint=faint)


def _is_resolved(measured: Measured, sample_resolves: float) -> bool:
    """Whether the counts are more precise than the sample, and can be told from the model."""
    covariance, model = measured.covariance, measured.by_clear_features
    if not 0 < model.unit * covariance.error**2 < sample_resolves:
        return False
    least, most = (share * covariance.value for share in _SHARES_THAT_COUNTS_RESOLVE)
    return abs(model.value) < _CLEAR_Z * model.error or least < model.value < most


def _replaces(judged: Entry, sampled: Entry, measured: Measured) -> bool:
    """Counts miss what it means that an ID is new, and effects that show only beside others."""
    if measured.covariance.untaught > _MOST_UNTAUGHT:
        return (
            has_signal(judged.score, judged.ne_se) and sampled.score < judged.score + sampled.ne_se
        )
    return sampled.score <= judged.score + _CLEAR_Z * sampled.ne_se


def _beside_clear_features(
    measured: Mapping[str, Measured], sampled: Mapping[str, Entry]
) -> list[Entry]:
    if not measured:
        return []
    scores, errors, *again = _gains([(m, m.by_clear_features) for m in measured.values()])
    alone = _gains([(m, m.by_dense_inputs) for m in measured.values()])[0]
    entries = []
    for at, feature in enumerate(measured):
        # Without validation counts, what the sample's validation rows said still stands.
        validated = sampled[feature].validated
        if validated and np.isfinite(again[0][at]):
            validated = Validated(again[0][at], again[1][at])
        entry = replace(sampled[feature], score=scores[at], ne_se=errors[at], alone=alone[at])
        entries.append(replace(entry, covered_by=None, judged_on="source", validated=validated))
    return entries


def _gains(features: Sequence[tuple[Measured, Explained]]) -> list[list[float]]:
    """Each feature's expected gain in NE beside a model and its error, and both as validated."""
    covariances = (measured.covariance for measured, _ in features)
    values, errors, *validated = np.transpose(
        [(c.value, c.error, c.validated, c.validated_error) for c in covariances]
    )
    explained, its_errors, units = np.transpose(
        [(by.value, by.error, by.unit * m.covariance.bend) for m, by in features]
    )
    squares, of_squares, again, of_again = true_squares(values, errors, *validated)
    left, of_left = shares_left(values, errors, explained, its_errors)

    def deviation(variances: Floats) -> Floats:
        return np.sqrt(variances * (np.square(left) + of_left) + np.square(squares) * of_left)

    # The prior may not suit a feature, so two errors reach at least as far as its own rows allow.
    reach = left * (np.square(values.clip(0) + 2 * errors) - squares) / 2
    error = np.maximum(deviation(of_squares), reach)
    figures = squares * left, error, again * left, deviation(of_again)
    return [(units * own).tolist() for own in figures]


def _beyond_clear_features(
    found: EffectCorrelations, measured: Sequence[Measured]
) -> EffectCorrelations:
    """Takes out what two features may share through the model, since their gains lack it too."""
    shares = np.array([own.explained_share for own in measured])
    raw = found.correlations[: len(shares), : len(shares)]
    shared, own = np.sqrt(np.outer(shares, shares)), np.sqrt(np.outer(1 - shares, 1 - shares))
    partial = np.where(raw > 0, ((raw - shared) / own).clip(0, 1), raw)
    return replace(found, correlations=partial.astype(np.float32))


def _in_turn(entries: Sequence[Entry], correlations: np.ndarray) -> list[Entry]:
    """Forward selection among the faint features, by linear regression on their effects."""
    gains, ordered = np.array([entry.score for entry in entries]), []
    matrix = correlations + (1 + _RIDGE) * np.eye(len(gains))
    covariances, variances = (gains * (1 + _RIDGE)) ** 0.5, np.full(len(gains), 1 + _RIDGE)
    factor, is_placed = np.zeros(matrix.shape), np.zeros(len(gains), np.bool_)
    for turn in range(len(entries)):
        left = (np.square(covariances.clip(0)) / variances / gains).clip(max=1)
        best = int(np.where(is_placed, -1, left * gains).argmax())
        entry, share, deviation = entries[best], float(left[best]), variances[best] ** 0.5
        if share < COVERED_SHARE and has_signal(entry.score, entry.ne_se):
            cover = entries[int((matrix[best] * gains**0.5 * is_placed).argmax())]
            entry = replace(entry, covered_by=cover.feature)
        ordered.append(_with_share(entry, share))
        is_placed[best] = True
        if share >= COVERED_SHARE:
            factor[turn] = (matrix[best] - factor[:turn, best] @ factor[:turn]) / deviation
            covariances = covariances - factor[turn] * covariances[best] / deviation
            variances = np.maximum(variances - np.square(factor[turn]), _RIDGE)
    return ordered


def _with_share(entry: Entry, share: float) -> Entry:
    of_error, again = max(share, _RIDGE) ** 0.5, entry.validated
    again = again and Validated(again.gain * share, again.error * of_error)
    return replace(entry, score=entry.score * share, ne_se=entry.ne_se * of_error, validated=again)


def _without(signals: Sequence[Signal], features: set[str]) -> list[Signal]:
    kept = [at for at, signal in enumerate(signals) if features.isdisjoint(signal.features)]
    moved = {old: new for new, old in enumerate(kept)}
    return [
        replace(own, overlaps={moved[i]: r for i, r in own.overlaps.items() if i in moved})
        for own in map(signals.__getitem__, kept)
    ]


def _merged(*orders: Sequence[Entry]) -> tuple[Entry, ...]:
    """Each order stays as it is. A feature stands as high as the best of those from it on."""

    def standings(order: Sequence[Entry]) -> list[tuple[float, Entry]]:
        best = list(accumulate(map(_worth, reversed(order)), max))
        return list(zip(reversed(best), order, strict=True))

    return tuple(entry for _, entry in merge(*map(standings, orders), key=lambda pair: -pair[0]))


def _worth(entry: Entry) -> float:
    """The sample's gains are not shrunk, so one that it hardly shows must displace no sure one."""
    if entry.judged_on == "source":
        return entry.score
    return max(entry.score - 2 * entry.ne_se, _WORTH_OF_A_COVERED_FEATURE)
