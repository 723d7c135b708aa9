"""Before format 3, runs had no audit: a suspected leak was a warning and a flag."""

from itertools import product

from lofar_spark.estimator.flags import Flag
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.record import Audit, Doubt, RunRecord

_WITH_AUDIT = 3
_HIGH_GAIN = 0.4
_DENSE_LEAK = "The dense input {!r} may leak label {!r}"


def upgraded(record: RunRecord) -> RunRecord:
    """Finds the dense inputs that may leak a label in the record's warnings."""
    if record.format_version >= _WITH_AUDIT:
        return record
    starts = {warning.partition(": alone it scores")[0] for warning in record.warnings}
    doubts = {
        name: Doubt(flag=Flag.LEAK, label=label)
        for name, label in product(record.columns.dense, record.label_names)
        if _DENSE_LEAK.format(name, label) in starts
    }
    return record.model_copy(update={"audit": Audit(doubts=doubts)})


def merely_strong(ranking: Ranking) -> set[str]:
    """Formats 1 and 2 also gave the flag `leak` to a feature that only stood far above the next."""
    if ranking.method != "lofar" or ranking.provenance.format_version >= _WITH_AUDIT:
        return set()
    rows = ranking.table.select(["feature", "score", "flags"]).to_pylist()
    flagged = [row for row in rows if Flag.LEAK in row["flags"]]
    high = {row["feature"] for row in flagged if row["score"] > _HIGH_GAIN}
    return {row["feature"] for row in flagged} - high
