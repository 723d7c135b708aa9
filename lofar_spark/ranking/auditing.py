"""Runs the audit within a job, and writes what it finds into the run's record."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from pyspark.sql import types as T

from lofar_spark.audit.timeline import first_unripe_time, spelled
from lofar_spark.columns.times import timestamp_sql
from lofar_spark.config.names import is_among
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.estimator.flags import UNDECIDED
from lofar_spark.metrics import Ints
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.lofar import lofar_rows
from lofar_spark.ranking.scoring import Scores
from lofar_spark.runs.record import Doubt, Repeats, RunRecord
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sources.source import sql_name
from lofar_spark.store.columns import Read, Unit

_MOST_REPEATS = 0.6
"""Rows that were delivered twice are at most half of a log. More are one entity's many rows."""
_FAIR_ROWS = 0.05


def with_float_ids(context: Context) -> Context:
    """Floats that may be IDs become features if all their sampled values are whole numbers."""
    record, config, columns = context.record, context.record.config, context.record.columns
    maybe = set(context.plan.keys.source.maybe_ids if record.audit.moves_columns else ())
    names = [name for name in columns.dense if name in maybe and not is_among(name, config.dense)]
    are_whole = context.store.map(_is_whole, list(zip(names)))
    ids = tuple(name for name, is_whole in zip(names, are_whole, strict=True) if is_whole)
    asked = [
        n for n in ids if config.goes_by_type(n) or is_among(n, (*config.features, *config.trust))
    ]
    moved = {
        "features": (*columns.features, *asked),
        "dense": tuple(name for name in columns.dense if name not in ids),
        "skipped": columns.skipped
        | {n: "it holds IDs that were not asked for" for n in ids if n not in asked},
    }
    return _amended(context, moved, {"float_ids": tuple(asked)})


def find_repeats(context: Context) -> Repeats | None:
    """Rows that repeat across roles. It refuses a log in which an ID settles the label.

    Under `--group` or `--key`, repeats share a role as it is.
    """
    record, config, store = context.record, context.record.config, context.store
    fields, columns = context.plan.fields, record.columns
    units: list[Unit] = [
        (name,)
        for name in columns.features
        if isinstance(fields[name].type, T.AtomicType) and not is_among(name, config.trust)
    ]
    fixing = store.map(partial(_fixed_label, store.sample, config), units)
    repeats = None
    if not (config.group or config.split or config.key):
        task = partial(_repeats, store.sample, config, frozenset(columns.dense))
        (repeats,) = store.map(task, [(*columns.features, *columns.dense)])
    if any(fixing) and not (repeats and repeats.share <= _MOST_REPEATS):
        # The feature with the fewest IDs holds the groups of all the others.
        _, label, name = min(filter(None, fixing))
        raise InputError(
            f"all rows of one {name!r} have the same {label!r}, so the held-out rows would reward "
            f"any feature that tells which {name!r} a row has.\n"
            f"Keep such rows together with --group {shlex.quote(name)}, in place of any --time. "
            "If it is known only after the outcome, name it in --exclude instead."
        )
    if not repeats:
        return None
    stored = (".".join(f.path) for n in repeats.key for f in fields[n].members or [fields[n]])
    key = dict.fromkeys([*filter(None, [config.time]), *stored])
    return repeats.model_copy(update={"key": tuple(key)})


def settled(context: Context, scores: Scores) -> tuple[Context, Scores]:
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
    doubts = _doubts(context, Scores(features, scores.dense | amounts, ()))
    dense = {name: own for name, own in (scores.dense | amounts).items() if name not in doubts}
    unripe = {
        label: _condition(context, "<", time)
        for label in sample.labels
        if sample.times is not None and (time := first_unripe_time(sample, label)) is not None
    }
    columns = {"features": tuple(features), "dense": tuple(dense)}
    found = {"amounts": tuple(amounts), "doubts": doubts, "unripe": unripe}
    fresh = tuple(name for name in scores.fresh if name in features)
    return _amended(context, columns, found), Scores(features, dense, fresh)


def with_doubts(context: Context, doubts: Mapping[str, Doubt]) -> Context:
    return _amended(context, {}, {"doubts": context.record.audit.doubts | dict(doubts)})


def _amended(
    context: Context, columns: Mapping[str, object], audit: Mapping[str, object]
) -> Context:
    record: RunRecord = context.record
    parts = {
        "columns": record.columns.model_copy(update=columns),
        "audit": record.audit.model_copy(update=audit),
    }
    return replace(context, record=record.model_copy(update=parts))


def _doubts(context: Context, scores: Scores) -> dict[str, Doubt]:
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


# The tasks below import their work late, since the driver has no use for the compiler. A column
# that cannot be read is passed over here, and fails alone when it is scored.
def _is_whole(unit: Unit, read: Read) -> bool:
    from lofar_spark.columns.id_lists import dense_values

    try:
        values = dense_values(read(unit[0]))
    except InputError:
        return False
    known = values[~np.isnan(values)]
    return bool(len(known) and (known == known.round()).all())


def _fixed_label(
    sample: SampleRef, settings: ColumnSettings, unit: Unit, read: Read
) -> tuple[int, str, str] | None:
    from lofar_spark.audit.repeats import label_fixed_by
    from lofar_spark.columns.id_lists import id_lists

    try:
        lists = id_lists(read(unit[0]), settings.format_of(unit[0]))
    except InputError:
        return None
    label = label_fixed_by(unit[0], lists, sample.load())
    return (len(lists.coded.ids), label, unit[0]) if label else None


def _repeats(
    sample: SampleRef, settings: ColumnSettings, dense: frozenset[str], unit: Unit, read: Read
) -> Repeats | None:
    from lofar_spark.audit.repeats import repeated_rows, row_hashes
    from lofar_spark.columns.id_lists import dense_values, id_lists

    def hashed() -> Iterator[tuple[str, Ints]]:
        for name in unit:
            with suppress(InputError):
                if name in dense:
                    yield name, np.nan_to_num(dense_values(read(name))).view(np.int64)
                else:
                    yield name, row_hashes(id_lists(read(name), settings.format_of(name)))

    return repeated_rows(hashed(), sample.load())
