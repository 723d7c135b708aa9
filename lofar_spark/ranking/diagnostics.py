"""Warnings about what could make a ranking mislead."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from lofar_spark.errors import LofarError, listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.estimator.results import CoverageShift
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.dense_leaks import dense_leak_warnings
from lofar_spark.ranking.methods.base import Row
from lofar_spark.ranking.methods.lofar import lofar_rows
from lofar_spark.ranking.score_task import Scored
from lofar_spark.ranking.scoring import Scores
from lofar_spark.runs.current import current_rankings
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.sample import Sample
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sources.source import quoted
from lofar_spark.store.pieces import Failure


def job_warnings(
    context: Context, scores: Scores, failed: Mapping[str, Exception]
) -> Iterator[str]:
    rows = {label: lofar_rows(context, scores, label) for label in context.record.label_names}
    for method, error in failed.items():
        cause = str(error) if isinstance(error, LofarError) else Failure.of(error).message
        yield f"{method} failed, and is tried again on a rerun: {cause}"
    yield from _flag_warnings(rows, context.unread_rows)
    yield from dense_leak_warnings(
        {name: scored.result for name, scored in scores.dense.items() if scored.result},
        {label: [row["score"] for row in own] for label, own in rows.items()},
    )
    yield from _match_warnings(context)
    yield from _dense_warnings(context, scores.dense)
    yield from _feature_warnings(scores.by_feature, context.store.sample.load(), context.plan.keys)


def _flag_warnings(rows: Mapping[str, Sequence[Row]], unread_rows: int) -> Iterator[str]:
    def flagged(flag: Flag, labels: Iterable[str] = rows) -> list[str]:
        found = (row["feature"] for label in labels for row in rows[label] if flag in row["flags"])
        return list(dict.fromkeys(found))

    for label in rows:
        if leaks := flagged(Flag.LEAK, [label]):
            yield (
                f"{listed(leaks)} may leak label {label!r}. If that is not known before the "
                "outcome, leave it out with --exclude."
            )
    if row_ids := flagged(Flag.ROW_ID):
        yield f"Nearly every ID of {listed(row_ids)} is in one row only, as a row's ID would be."
    if unseen := flagged(Flag.UNSEEN_IDS):
        yield (
            f"Most IDs of {listed(unseen)} were hardly seen in the rows that were read, and "
            f"{unread_rows:,} rows were not read. They cannot be judged, so select keeps them. To "
            "judge them, rank into a new folder with --learn-from all."
        )
    if sized := flagged(Flag.WEIGHT_SIZE):
        yield (
            f"The size of the weights of {listed(sized)} predicts more than the IDs do, and a "
            "score does not see it, so select keeps them. If the keys name numbers, and not IDs, "
            "say `values: features` for the map in rank.columns."
        )
    if rising := flagged(Flag.STILL_RISING):
        yield (
            f"The gain of {listed(rising)} still rises steeply with the number of rows, so a "
            "longer log would rate it higher."
        )


def _match_warnings(context: Context) -> Iterator[str]:
    leaks = {
        (*found.features, label): None
        for ranking in current_rankings(context.run, context.record).values()
        for label in ranking.labels
        for found in interactions_of(ranking.provenance, label)
        if found.is_leak
    }
    for history, candidate, label in leaks:
        yield (
            f"{history!r} may leak label {label!r}: it matches {candidate!r} too well. If it was "
            "logged after the outcome, leave it out with --exclude."
        )


def _dense_warnings(context: Context, dense: Mapping[str, Scored]) -> Iterator[str]:
    for name, scored in dense.items():
        if scored.error:
            yield f"The dense input {name!r} cannot be read: {scored.error}"
    # In text, only a `.0` makes a column dense, and pandas adds one to IDs beside a null.
    if context.plan.keys.source.was_text:
        said = context.plan.fields.names.many(context.record.config.dense, "--dense")
        if whole := [n for n, scored in dense.items() if scored.is_whole_numbers and n not in said]:
            yield (
                f"The whole numbers of {listed(whole)} have a decimal mark, so they are dense "
                "inputs. Name them in --features if they are IDs, and in --dense if not."
            )


def _feature_warnings(scores: Mapping[str, Scored], sample: Sample, keys: RowKeys) -> Iterator[str]:
    if amounts := [name for name, scored in scores.items() if scored.looks_like_amounts]:
        yield (
            f"The values of {listed(amounts)} look like amounts, but were ranked as IDs: they are "
            "text, perhaps through a unit or a stray cell. Mend them, or name them in --dense."
        )
    alike: dict[tuple[tuple[str, str], ...], list[str]] = {}
    for name, scored in scores.items():
        if scored.result and scored.result.profile.shift:
            yield _shift_warning(name, scored.result.profile.shift, sample, keys)
        if scored.missing_settings:
            alike.setdefault(tuple(scored.missing_settings.items()), []).append(name)
    for settings, names in alike.items():
        yield _settings_warning(names, dict(settings))


def _settings_warning(names: Sequence[str], settings: Mapping[str, str]) -> str:
    # Imported here, since it loads the compiler.
    from lofar_spark.columns.advice import as_entry

    finding, flag = "look like IDs with weights, but each was ranked as one ID", ""
    if settings.keys() == {"separator"}:
        finding = "look like lists, but each was ranked as one ID"
        flag = (
            f"--list-separator {settings['separator']!r}, or " * settings["separator"].isprintable()
        )
    elif settings.keys() == {"padding"}:
        finding = f"look padded with {settings['padding']}, which was ranked as an ID"
        flag = f"--padding {settings['padding']}, or "
    entry = as_entry(names[0], settings)
    return f"The values of {listed(names)} {finding}. Give {flag}rank.columns: {entry}"


def _shift_warning(name: str, shift: CoverageShift, sample: Sample, keys: RowKeys) -> str:
    finding = (
        f"{name!r} has IDs in {shift.before:.0%} of the 'fit' rows but {shift.after:.0%} of later "
        "ones, so its score is not fair to it."
    )
    if sample.times is None or shift.first_time is None or shift.last_time is None:
        return finding
    is_new = shift.after > shift.before
    moment = shift.first_time if is_new else shift.last_time
    if np.mean(sample.times < moment if is_new else sample.times > moment) < 0.05:
        return f"{finding} Choose a span of steady coverage with --where."
    spelled = f"{moment:.17g}"
    if sample.facts.times_are_dates:
        spelled = f"timestamp '{datetime.fromtimestamp(moment, UTC).isoformat(' ')}'"
    column = ".".join(p if p.isidentifier() else quoted(p) for p in keys.named["time"].path)
    condition = f"{column} {'>=' if is_new else '<='} {spelled}"
    in_shell = f'"{condition}"' if column.isidentifier() else shlex.quote(condition)
    return f"{finding} To judge it, rank with --where {in_shell}."
