"""Runs the audit within a job, and writes what it finds into the run's record."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from lofar_spark.audit.timeline import first_unripe_time, spelled
from lofar_spark.columns.times import timestamp_sql
from lofar_spark.config.names import is_among
from lofar_spark.errors import InputError, LofarError, listed
from lofar_spark.estimator.flags import UNDECIDED, Flag
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.lofar import lofar_rows
from lofar_spark.ranking.scoring import ScoredColumns
from lofar_spark.report.proposal.findings import undecided_sentences
from lofar_spark.runs.record import Doubt
from lofar_spark.scan.batches import Failure
from lofar_spark.sources.source import sql_name

_FAIR_ROWS = 0.05


def settled(context: Context, scores: ScoredColumns) -> tuple[Context, ScoredColumns]:
    """Makes dense inputs of the amounts, notes each doubt, and takes out dense inputs that leak."""
    record, config, sample = context.record, context.record.config, context.store.sample.load()
    amounts = {
        name: scored.as_amount
        for name, scored in scores.by_feature.items()
        if scored.as_amount and record.audit.moves_columns and config.goes_by_type(name)
    }
    features = {name: own for name, own in scores.by_feature.items() if name not in amounts}
    if not features:
        raise InputError(
            f"there is no feature to rank: {listed(amounts)} hold amounts, and no IDs.\n"
            "If they are IDs after all, name them in --features."
        )
    doubts = _doubts(context, ScoredColumns(features, scores.dense | amounts, ()))
    dense = {name: own for name, own in (scores.dense | amounts).items() if name not in doubts}
    unripe = {
        label: _condition(context, "<", time)
        for label in sample.labels
        if sample.times is not None and (time := first_unripe_time(sample, label)) is not None
    }
    columns = {"features": tuple(features), "dense": tuple(dense)}
    found = {"amounts": tuple(amounts), "doubts": doubts, "unripe": unripe}
    fresh = tuple(name for name in scores.fresh if name in features)
    return amended(context, columns, found), ScoredColumns(features, dense, fresh)


def job_warnings(
    context: Context, scores: ScoredColumns, failed: Mapping[str, Exception]
) -> Iterator[str]:
    """Says what could make a ranking mislead."""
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
            f"A longer log would show {listed(rising)} to be worth more, so dropping or shrinking "
            "it may cost more in production."
        )
    for name, scored in scores.dense.items():
        if scored.error:
            yield f"The dense input {name!r} cannot be read: {scored.error}"


def amended(
    context: Context, columns: Mapping[str, object], audit: Mapping[str, object]
) -> Context:
    record = context.record
    parts = {
        "columns": record.columns.model_copy(update=columns),
        "audit": record.audit.model_copy(update=audit),
    }
    return replace(context, record=record.model_copy(update=parts))


def _doubts(context: Context, scores: ScoredColumns) -> dict[str, Doubt]:
    """Each column's gravest doubt, of those that the audit or its score's flags raise."""
    raised = {
        name: list(scored.doubts) for name, scored in (scores.by_feature | scores.dense).items()
    }
    for label in context.record.label_names:
        for row in lofar_rows(context, scores, label):
            raised[row["feature"]] += [Doubt(flag=f) for f in row["flags"] if f in UNDECIDED]
    return {
        name: _spelled_out(context, min(own, key=lambda doubt: UNDECIDED.index(doubt.flag)))
        for name, own in raised.items()
        if own and not is_among(name, context.record.config.trust)
    }


def _spelled_out(context: Context, doubt: Doubt) -> Doubt:
    sample = context.store.sample.load()
    if doubt.time is None or sample.times is None:
        return doubt
    is_fair = sample.times >= doubt.time if doubt.is_fair_after else sample.times <= doubt.time
    where = _condition(context, ">=" if doubt.is_fair_after else "<=", doubt.time)
    is_useful = _FAIR_ROWS <= is_fair.mean() <= 1 - _FAIR_ROWS
    return doubt.model_copy(
        update={"when": spelled(sample, doubt.time), "where": where if is_useful else None}
    )


def _condition(context: Context, comparison: str, time: float) -> str:
    field, sample = context.plan.keys.named["time"], context.store.sample.load()
    if not sample.facts.times_are_dates:
        return f"{sql_name(field.path)} {comparison} {time:.17g}"
    column = timestamp_sql(field, context.record.config.time_format, sql_name(field.path))
    return f"{column} {comparison} timestamp '{spelled(sample, time)}'"
