"""Which kept feature carries the most of a dropped one's own signal, under `joint`."""

import numpy as np

from lofar_spark.decision.gain_model import GainModel

MOST = 0.8
"""A feature is replaced if the kept ones carry this much of its signal."""


def stand_in(model: GainModel, label: str, feature: str, kept: frozenset[str]) -> str | None:
    """None unless the kept features together carry most of it."""
    relations, signals = model.scores.relations[label], model.signals.get(label)
    if (cover := relations.covered_by.get(feature)) in kept and relations.alone[feature] > 0:
        # The search has measured this on the rows, which beats an estimate.
        left = float(model.scores.scores[label][feature]) / relations.alone[feature]
        return cover if left <= 1 - MOST else None
    if not signals or (index := signals.own.get(feature)) is None or not signals.gains[index]:
        return None
    others = [i for i in np.flatnonzero(signals.correlations[index] > 0).tolist() if i != index]
    others = [i for i in others if len(signals.names[i]) == 1 and signals.names[i][0] in kept]
    if not others or model.unexplained(label, kept)[index] > 1 - MOST:
        return None
    return signals.names[others[int(signals.carried_by(others, index).argmax())]][0]
