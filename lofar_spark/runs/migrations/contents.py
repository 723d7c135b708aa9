"""Gives the files of formats 1 and 2 the fields, columns and flags that format 3 has."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.estimator.flags import Flag
from lofar_spark.runs.dense_inputs import dense_inputs_of
from lofar_spark.runs.plans import plan_of
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.record import Audit, Doubt, RunRecord
from lofar_spark.runs.retrains import RETRAIN_COLUMNS

_WITH_AUDIT = 3
_HIGH_GAIN = 0.4
"""The audit takes a column that gains this much NE alone for a leak."""
_OUTLIER_GAIN, _OUTLIER_RATIO = 0.1, 3
"""Format 2 suspected a score above the first that was so many times the next one."""
_LATER_RETRAIN_COLUMNS = ("calibration", "segments", "selection", "resizes")


def record(stored: RunRecord, read_ranking: Callable[[str], Ranking]) -> RunRecord:
    """Format 1 learned from the sample alone. Format 2 had no audit, but scored dense inputs."""
    if stored.format_version >= _WITH_AUDIT:
        return stored
    learn_from, doubts = stored.config.learn_from or "sample", {}
    with suppress(InputError):
        doubts = _dense_leaks(read_ranking("lofar"), stored) if stored.columns.dense else {}
    config = stored.config.model_copy(update={"learn_from": learn_from})
    return stored.model_copy(update={"config": config, "audit": Audit(doubts=doubts)})


def _dense_leaks(lofar: Ranking, stored: RunRecord) -> dict[str, Doubt]:
    doubts = {}
    for label in lofar.labels:
        best = max(lofar.of(label)["score"].dropna(), default=0.0)
        limit = min(max(_OUTLIER_RATIO * best, _OUTLIER_GAIN), _HIGH_GAIN)
        for dense in dense_inputs_of(lofar.provenance, label):
            if dense.alone > limit and dense.name in stored.columns.dense:
                doubts[dense.name] = Doubt(flag=Flag.LEAK, label=label)
    return doubts


def ranking(stored: Ranking) -> Ranking:
    """Formats 1 and 2 also gave the flag `leak` to a feature that only stood far above the next."""
    if stored.method != "lofar" or stored.provenance.format_version >= _WITH_AUDIT:
        return stored
    rows = stored.table.select(["feature", "score", "flags"]).to_pylist()
    flagged = [row for row in rows if Flag.LEAK in (row["flags"] or ())]
    high = {row["feature"] for row in flagged if row["score"] > _HIGH_GAIN}
    return replace(stored, merely_strong=frozenset(row["feature"] for row in flagged) - high)


def retrains(stored: pa.Table) -> pa.Table:
    """The columns that were added later read as null."""
    for column in map(RETRAIN_COLUMNS.field, _LATER_RETRAIN_COLUMNS):
        if column.name not in stored.column_names:
            stored = stored.append_column(column, pa.nulls(len(stored), column.type))
    return stored


def selection(stored: dict[str, Any]) -> dict[str, Any]:
    """A selection that has no plan shrank nothing."""
    if stored.get("plan"):
        return stored
    tables = map(Table.model_validate, stored["tables"])
    return stored | {"plan": plan_of(tables, set(stored["keep"]), {})}
