"""Stores the sampled columns, and looks at each for what must be settled before any is scored."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lofar_spark.columns.value_checks import Check
from lofar_spark.config.names import is_among
from lofar_spark.errors import InputError, Problems
from lofar_spark.metrics import Ints
from lofar_spark.ranking.auditing import amended
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.setup import with_repeats_together
from lofar_spark.runs.folder import SCORES
from lofar_spark.runs.record import Repeats
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.store.column import Read, Unit

_MOST_REPEATS = 0.6
"""Rows that were delivered twice are at most half of a log. More are one entity's many rows."""
_COLUMNS_IN_A_GROUP = 32


@dataclass(frozen=True)
class _Look:
    """`fixes` names a label that the column's IDs settle. `is_whole` is said of floats."""

    faults: tuple[str, ...] = ()
    distinct: int = 0
    is_whole: bool = False
    fixes: str | None = None


def stored_and_audited(context: Context) -> Context:
    """A run that has scores has passed the audit of its rows."""
    record, store, checks = context.record, context.store, context.plan.value_checks
    config, columns = record.config, record.columns
    is_new = not context.run.private(SCORES).files()
    maybe_ids = set(context.plan.keys.source.maybe_ids if record.audit.moves_columns else ())
    floats = [n for n in columns.dense if n in maybe_ids and not is_among(n, config.dense)]
    names = list(dict.fromkeys([*columns.features, *columns.dense, *checks]))
    due = names if is_new else list(dict.fromkeys([*store.lacking(names), *checks, *floats]))
    ids = frozenset(n for n in (*columns.features, *floats) if not is_among(n, config.trust))
    with context.stages.timed("store"):
        task = partial(_look, store.sample, checks, ids if is_new else frozenset())
        found = store.map("Storing the sampled columns", task, list(zip(due)))
        looks = dict(zip(due, found, strict=True))
    problems = Problems()
    for fault in (fault for look in found for fault in look.faults):
        problems.add(fault)
    problems.raise_any()
    context = _with_float_ids(context, [name for name in floats if looks[name].is_whole])
    with context.stages.timed("audit"):
        repeats = _repeats(context, looks) if is_new else None
    return stored_and_audited(with_repeats_together(context, repeats)) if repeats else context


def _with_float_ids(context: Context, ids: list[str]) -> Context:
    config, columns = context.record.config, context.record.columns
    asked = [
        n for n in ids if config.goes_by_type(n) or is_among(n, (*config.features, *config.trust))
    ]
    moved = {
        "features": (*columns.features, *asked),
        "dense": tuple(name for name in columns.dense if name not in ids),
        "skipped": columns.skipped
        | {n: "it holds IDs that were not asked for" for n in ids if n not in asked},
    }
    context = amended(context, moved, {"float_ids": tuple(asked)})
    return replace(context, store=replace(context.store, record=context.record))


def _repeats(context: Context, looks: Mapping[str, _Look]) -> Repeats | None:
    """Rows that repeat across roles. It refuses a log in which an ID settles the label.

    Under `--group` or `--key`, repeats share a role as it is.
    """
    config, columns, store = context.record.config, context.record.columns, context.store
    repeats = None
    if not (config.group or config.split or config.key):
        names = sorted([*columns.features, *columns.dense], key=lambda n: -looks[n].distinct)
        unit = tuple(names if store.is_shared else names[:_COLUMNS_IN_A_GROUP])
        task = partial(_repeated_rows, store.sample, frozenset(columns.dense))
        (repeats,) = store.map("Looking for repeated rows", task, [unit])
    # The feature with the fewest IDs holds the groups of all the others.
    fixing = sorted(
        (looks[n].distinct, looks[n].fixes, n) for n in columns.features if looks[n].fixes
    )
    if fixing and not (repeats and repeats.share <= _MOST_REPEATS):
        _, label, name = fixing[0]
        raise InputError(
            f"all rows of one {name!r} have the same {label!r}, so the held-out rows would reward "
            f"any feature that tells which {name!r} a row has.\n"
            f"Keep such rows together with --group {shlex.quote(name)}, in place of any --time. "
            "If it is known only after the outcome, name it in --exclude instead."
        )
    if not repeats:
        return None
    fields = context.plan.fields
    stored = (".".join(f.path) for n in repeats.key for f in fields[n].members or [fields[n]])
    key = dict.fromkeys([*filter(None, [config.time]), *stored])
    return repeats.model_copy(update={"key": tuple(key)})


# The tasks below import their work late, since the driver has no use for the compiler. A column
# that cannot be read is passed over here, and fails alone when it is scored.
def _look(
    sample: SampleRef, checks: Mapping[str, Check], ids: frozenset[str], unit: Unit, read: Read
) -> _Look:
    from lofar_spark.audit.repeats import label_fixed_by

    (name,), look = unit, _Look()
    try:
        column = read(name)
        look = _Look(tuple(checks[name](name, column.values)) if name in checks else ())
        if "numbers" in column.arrays:
            known = column.numbers[~np.isnan(column.numbers)]
            is_whole = bool(len(known) and (known == known.round()).all())
            look = replace(look, is_whole=is_whole, distinct=len(np.unique(known[:10_000])))
            if not is_whole:
                return look
        fixes = label_fixed_by(name, column.lists, sample.load()) if name in ids else None
        return replace(look, distinct=len(column.lists.coded.ids), fixes=fixes)
    except InputChangedError:
        raise
    except InputError:
        return look


def _repeated_rows(
    sample: SampleRef, dense: frozenset[str], unit: Unit, read: Read
) -> Repeats | None:
    from lofar_spark.audit.repeats import repeated_rows, row_hashes

    def hashed() -> Iterator[tuple[str, Ints]]:
        for name in unit:
            with suppress(InputError):
                if name in dense:
                    yield name, np.nan_to_num(read(name).numbers).view(np.int64)
                else:
                    yield name, row_hashes(read(name).lists)

    return repeated_rows(hashed(), sample.load())
