"""Stores in a run folder what was measured of a model, as a ranking."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, listed
from lofar_spark.estimator.joint.results import ROW_SHARES
from lofar_spark.progress import log
from lofar_spark.runs.current import current_rankings
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import Provenance, Ranking
from lofar_spark.runs.widths import CURVES_NOTE, ROW_CURVES_NOTE, WidthCurve
from lofar_training.bridge.curves import Curve


def label_in(run: RunFolder, label: str | None) -> str:
    labels = run.read_record().label_names
    if label is None and len(labels) > 1:
        raise InputError(
            f"{run} has the labels {listed(labels)}. Say with label= whose loss it is."
        )
    return Names(labels, "label").one(label or labels[0], "label=")


def store_ranking(run: RunFolder, label: str, found: pd.DataFrame, provenance: Provenance) -> None:
    """Keeps what is stored for the other labels. A feature that the run lacks is left out.

    The columns of `found` that are neither its `feature`, `score` nor `ne_se` go into the notes.
    """
    names = Names(run.read_record().columns.features, "feature")
    spelled = found.assign(feature=found["feature"].map(names.find))
    if unknown := found["feature"][spelled["feature"].isna()].tolist():
        if len(unknown) == len(found):
            raise InputError(f"{run} has none of the model's features, such as {unknown[0]!r}.")
        log.warning("The run has no %s, so the stored ranking leaves that out.", listed(unknown))
    rows: dict[str, Any] = {}
    notes: dict[str, Any] = {}
    if earlier := current_rankings(run).get(provenance.method):
        rows = {name: earlier.of(name).to_dict("records") for name in earlier.labels}
        notes = dict(earlier.provenance.notes)
    spelled = spelled.dropna(subset="feature")
    rows[label] = spelled.to_dict("records")
    notes[label] = (
        spelled.set_index("feature").drop(columns=["score", "ne_se"], errors="ignore").to_dict()
    )
    columns = {"ne_se": pa.float64()} if all("ne_se" in own[0] for own in rows.values()) else {}
    provenance = provenance.model_copy(update={"notes": notes})
    run.write_ranking(Ranking.in_order(provenance, dict(sorted(rows.items())), columns))


def curves_as_ranking(curves: Mapping[Curve, tuple[str, ...]], loss: float) -> pd.DataFrame:
    """A feature's score is its part of what dropping its tables costs, as a share of the `loss`.

    Of several tables of one feature, the widest gives the curves.
    """
    rows = [
        {
            "feature": feature,
            "score": curve.of_dropping / len(features) / loss,
            "ne_se": curve.error_of_dropping / len(features) ** 0.5 / loss,
            CURVES_NOTE: _by_width(curve).model_dump(),
            ROW_CURVES_NOTE: _by_rows(curve),
        }
        for curve, features in sorted(curves.items(), key=lambda own: -own[0].dims[0])
        for feature in features
    ]
    ways = {"score": "sum", "ne_se": "sum", CURVES_NOTE: "first", ROW_CURVES_NOTE: "first"}
    found = pd.DataFrame(rows).groupby("feature", as_index=False).agg(ways)
    return found.sort_values(["score", "feature"], ascending=[False, True], ignore_index=True)


def _kept(curve: Curve, costs: np.ndarray) -> np.ndarray:
    """From the smallest size up. A smaller table is never credited with more gain."""
    return np.minimum.accumulate((1 - costs / max(curve.of_dropping, 1e-30)).clip(0, 1))[::-1]


def _by_width(curve: Curve) -> WidthCurve:
    return WidthCurve(
        basis="weights",
        shares=tuple(curve.dims[::-1] / curve.dims[0]),
        kept=tuple(_kept(curve, curve.costs[0])),
        of_rounding=tuple(curve.of_rounding[::-1] / max(curve.of_dropping, 1e-30)),
    )


def _by_rows(curve: Curve) -> list[float]:
    if len(curve.hot) == 1:
        return []
    shares, kept = curve.hot[::-1] / curve.hot[0], _kept(curve, curve.costs[:, 0])
    return [float(own) for own in np.interp(ROW_SHARES, np.append(0, shares), np.append(0, kept))]
