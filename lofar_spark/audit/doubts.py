"""What a worker looks for in one column, once it has scored it."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lofar_spark.audit.leaks import leaked_label, presence_of
from lofar_spark.audit.timeline import timeline_of
from lofar_spark.audit.turnover import turnover_of
from lofar_spark.columns.advice import missing_settings
from lofar_spark.columns.id_lists import dense_values
from lofar_spark.columns.name_words import is_id
from lofar_spark.config.columns import ListFormat
from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.flags import Flag
from lofar_spark.estimator.lists import IdLists, binned
from lofar_spark.estimator.results import FeatureScore
from lofar_spark.estimator.score import score_feature
from lofar_spark.metrics import Floats
from lofar_spark.runs.record import Doubt
from lofar_spark.runs.sample import Role, Sample
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sources.text.typed_text import looks_like_amounts

_QUANTILES = 256
_MIN_AMOUNTS, _LARGEST_AMOUNT = 32, 2**40
"""With fewer values an embedding table does as well, and larger numbers are hashes."""
_FEW_QUANTILES = 12
"""More would give the hottest IDs a quantile each, where IDs are numbered by popularity."""
_MANY_AMOUNTS, _AS_GOOD, _CLEAR_Z = 1000, 0.9, 2.5
"""Small counts are frequent, so as IDs they show their order too, in a table that is all waste."""


def score_dense(name: str, values: Floats, sample: Sample) -> tuple[FeatureScore, list[Doubt]]:
    """Scores a dense input like a feature whose IDs are its quantiles."""
    rows, targets = rows_and_targets(sample)
    lists = binned(values, rows.fit, _QUANTILES)
    scored = score_feature(lists, rows, targets, EstimatorSettings())
    label = leaked_label(name, lists.coded, scored, sample, is_dense=True)
    return scored, [Doubt(flag=Flag.LEAK, label=label)] if label else []


def doubts_about(
    name: str,
    column: pa.ChunkedArray,
    lists: IdLists,
    format: ListFormat,
    scored: FeatureScore,
    sample: Sample,
) -> Iterator[Doubt]:
    if label := leaked_label(name, lists.coded, scored, sample, is_dense=False):
        yield Doubt(flag=Flag.LEAK, label=label)
    if (settings := missing_settings(column, lists, format)) or looks_like_amounts(column):
        yield Doubt(flag=Flag.MISREAD, settings=settings)
    if shift := scored.profile.shift:
        is_new = shift.after > shift.before
        time = shift.first_time if is_new else shift.last_time
        yield Doubt(flag=Flag.COVERAGE_SHIFT, time=time, is_fair_after=is_new)
    if sample.times is not None:
        line = timeline_of(sample)
        yield from turnover_of(lists.coded.explode(line.rows), line, scored.labels)


def as_amount(
    name: str, column: pa.ChunkedArray, lists: IdLists, as_ids: FeatureScore, sample: Sample
) -> tuple[FeatureScore, list[Doubt]] | None:
    """The column's score as a dense input, if a few quantiles do what all its IDs do.

    What it gains by being missing or 0 says nothing of an order, and so does not count.
    """
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if not is_number or is_id(name) or as_ids.profile.vocabulary < _MIN_AMOUNTS:
        return None
    values = dense_values(column)
    fit, score = (values[sample.rows(role)] for role in (Role.FIT, Role.SCORE))
    # A counter, such as a session's number, leaves the range of the `fit` rows as time goes on.
    if np.nanmax(np.abs(fit)) > _LARGEST_AMOUNT or np.mean(score > np.nanmax(fit)) > 0.5:
        return None
    rows, targets = rows_and_targets(sample)
    codes = lists.coded.first_codes(np.arange(len(sample), dtype=np.int32))
    kinds = presence_of(codes, len(lists.coded.ids))[codes]
    coarse = binned(values, rows.fit, _FEW_QUANTILES)
    in_order, by_presence = (
        score_feature(own, rows, targets, EstimatorSettings()).labels
        for own in (coarse, IdLists(coarse.offsets, kinds))
    )
    # Each label counts by how much there is to gain for it.
    order, identity = (
        sum(own.score - max(by_presence[label].score, 0) for label, own in x.items())
        for x in (in_order, as_ids.labels)
    )
    error = math.hypot(*(own.ne_se for own in in_order.values()))
    is_better = order > identity + _CLEAR_Z * error
    is_as_good = order > _AS_GOOD * identity and as_ids.profile.vocabulary > _MANY_AMOUNTS
    if order > _CLEAR_Z * error and (is_better or is_as_good):
        return score_dense(name, values, sample)
    return None
