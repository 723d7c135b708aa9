"""Which kept feature carries the most of a dropped one's own signal, under `joint`."""

from dataclasses import dataclass

import numpy as np

from lofar_spark.decision.gain_model import GainModel


@dataclass(frozen=True)
class StandIn:
    """The kept features carry the share `carried` of a signal, and this one alone `own`."""

    feature: str
    own: float
    carried: float


def stand_in(model: GainModel, label: str, feature: str, kept: frozenset[str]) -> StandIn | None:
    if not (relations := model.scores.relations.get(label)):
        return None
    found = _correlated(model, label, feature, kept)
    if (cover := relations.covered_by.get(feature)) in kept and relations.alone[feature] > 0:
        # The search has measured this on the rows, which beats an estimate.
        left = max(float(model.scores.scores[label][feature]), 0) / relations.alone[feature]
        own = found.own if found and found.feature == cover else 0.0
        return StandIn(str(cover), min(own, 1 - left), 1 - left)
    return found


def _correlated(model: GainModel, label: str, feature: str, kept: frozenset[str]) -> StandIn | None:
    signals = model.signals.get(label)
    if not signals or (index := signals.own.get(feature)) is None or not signals.gains[index]:
        return None
    others = [i for i in np.flatnonzero(signals.correlations[index] > 0).tolist() if i != index]
    others = [i for i in others if len(signals.names[i]) == 1 and signals.names[i][0] in kept]
    if not others:
        return None
    own, carried = signals.carried_by(others, index), 1 - model.unexplained(label, kept)[index]
    best = int(own.argmax())
    return StandIn(signals.names[others[best]][0], float(min(own[best], carried)), float(carried))
