"""Warnings about what could make a ranking mislead."""

from collections.abc import Iterator, Mapping

from lofar_spark.errors import LofarError, listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.lofar import lofar_rows
from lofar_spark.ranking.scoring import ScoredColumns
from lofar_spark.report.proposal.findings import undecided_sentences
from lofar_spark.scan.batches import Failure


def job_warnings(
    context: Context, scores: ScoredColumns, failed: Mapping[str, Exception]
) -> Iterator[str]:
    rows = [row for x in context.record.label_names for row in lofar_rows(context, scores, x)]

    def flagged(flag: Flag) -> list[str]:
        return list(dict.fromkeys(row["feature"] for row in rows if flag in row["flags"]))

    for method, error in failed.items():
        cause = str(error) if isinstance(error, LofarError) else Failure.of(error).message
        yield f"{method} failed, and is tried again on a rerun: {cause}"
    yield from undecided_sentences(context.record.audit.doubts)
    if row_ids := [f for f in flagged(Flag.ROW_ID) if f not in context.record.audit.doubts]:
        yield f"Nearly every ID of {listed(row_ids)} is in one row only, as a row's ID would be."
    if rising := flagged(Flag.STILL_RISING):
        yield (
            f"The gain of {listed(rising)} still rises steeply with the number of rows, so a "
            "longer log would rate it higher."
        )
    for name, scored in scores.dense.items():
        if scored.error:
            yield f"The dense input {name!r} cannot be read: {scored.error}"
