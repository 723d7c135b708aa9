"""What could make a sample or a ranking mislead: refused if it must be, and else a warning."""

import math
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import combinations

import numpy as np

from lofar_spark.errors import LofarError, Problems, listed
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
from lofar_spark.runs.record import LabelSummary, lack_for_retrain
from lofar_spark.runs.sample import UNLABELLED, Role, Sample
from lofar_spark.runs.targets import effective_training_rows
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sources.source import quoted
from lofar_spark.store.pieces import Failure

_FEW_POSITIVES = 1000
_FEW_EFFECTIVE_ROWS = 0.1
_MANY_REPEATS = 0.2
_BEYOND_CHANCE = 3.0


def summarize_labels(sample: Sample, keys: RowKeys) -> tuple[LabelSummary, ...]:
    """Refuses a sample on which a label cannot be both fitted and scored."""

    def by_role(chosen: np.ndarray) -> dict[str, int]:
        counts = np.bincount(sample.roles[chosen], minlength=len(Role)).tolist()
        return dict(zip(map(str, Role), counts, strict=True))

    summaries = tuple(
        LabelSummary(
            name=label.name,
            expression=label.expression,
            rows=by_role(sample.labels[label.name] != UNLABELLED),
            positives=by_role(sample.labels[label.name] == 1),
            unlabelled=sample.facts.unlabelled[label.name],
        )
        for label in keys.labels
    )
    problems = Problems()
    for label in summaries:
        for role in map(str, (Role.FIT, Role.SCORE)):
            if not 0 < label.positives[role] < label.rows[role]:
                problems.add(
                    f"label {label.name!r} is too rare to split: {label.positives[role]:,} of the "
                    f"{label.rows[role]:,} {role!r} rows are positive, and they need both kinds.\n"
                    "Take more rows, or split them another way."
                )
                break
    if sample.times is not None and sample.times.min() == sample.times.max():
        problems.add(f"--time {keys.named['time'].name!r} has one value, so it orders nothing.")
    problems.raise_any()
    return summaries


def sample_warnings(
    sample: Sample, labels: Sequence[LabelSummary], folds: int | None
) -> Iterator[str]:
    scored = (Role.FIT, Role.SCORE) if folds else (Role.SCORE,)
    advice = "" if folds or sample.times is not None else " --folds 5 scores more of the rows."
    for label in labels:
        if (positives := sum(label.positives[str(role)] for role in scored)) < _FEW_POSITIVES:
            yield (
                f"Label {label.name!r} has only {positives:,} positive rows to score on, so small "
                f"differences between features are noise.{advice}"
            )
        if sample.weights is not None:
            effective, actual = effective_training_rows(sample, label.name)
            if effective < _FEW_EFFECTIVE_ROWS * actual:
                yield (
                    f"The weights are so uneven that the {actual:,} training rows of "
                    f"{label.name!r} count as only {effective:,.0f}. The errors allow for that, "
                    "but the order of the features may mean little. Cap the weights."
                )
        if rates := _differing_rates(label):
            yield f"The positive rate of {label.name!r} differs between roles: {rates}."
    if lack := lack_for_retrain(labels):
        yield lack
    if groups := sample.facts.row_groups:
        yield (
            f"The sample comes from {groups.count:,} of {groups.of:,} row groups, and the counts "
            "of input rows are theirs. If the logs are stored in order of time or user, it is "
            "narrower than they are: see whether another --seed gives the same ranking."
        )
    if sample.facts.repeated_share > _MANY_REPEATS:
        yield (
            f"{sample.facts.repeated_share:.0%} of the rows repeat another's identity, and share "
            "its role. If they are separate events, give a key that tells them apart."
        )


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
    by_separator: dict[str, list[str]] = {}
    for name, scored in scores.items():
        if scored.result and scored.result.profile.shift:
            yield _shift_warning(name, scored.result.profile.shift, sample, keys)
        if scored.apparent_separator:
            by_separator.setdefault(scored.apparent_separator, []).append(name)
    for separator, names in by_separator.items():
        yield (
            f"The values of {listed(names)} look like lists, but each was ranked as one ID. To "
            f"split them, give --list-separator {separator!r}."
        )


def _differing_rates(label: LabelSummary) -> str | None:
    rates = {role: label.positives[role] / rows for role, rows in label.rows.items() if rows}
    overall = sum(label.positives.values()) / sum(label.rows.values())
    for a, b in combinations(rates, 2):
        chance = math.sqrt(overall * (1 - overall) * (1 / label.rows[a] + 1 / label.rows[b]))
        low, high = sorted((rates[a], rates[b]))
        if high > 1.2 * low and high - low > _BEYOND_CHANCE * chance:
            return ", ".join(f"{role} {rate:.2%}" for role, rate in rates.items())
    return None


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
