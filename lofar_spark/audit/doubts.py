"""What a worker looks for in one column, once it has scored it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lofar_spark.audit.leaks import leaked_label
from lofar_spark.audit.timeline import timeline_of
from lofar_spark.audit.turnover import is_short_lived, time_of_change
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
_BETTER_IN_ORDER = 1.25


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
        in_order = lists.coded.explode(line.rows)
        if (time := time_of_change(in_order, line)) is not None:
            yield Doubt(flag=Flag.IDS_CHANGED, time=time)
        elif any(is_short_lived(in_order, line, x, own) for x, own in scored.labels.items()):
            yield Doubt(flag=Flag.SHORT_LIVED)


def as_amount(
    name: str, column: pa.ChunkedArray, as_ids: FeatureScore, sample: Sample
) -> tuple[FeatureScore, list[Doubt]] | None:
    """The column's score as a dense input, if its numbers' order beats their identity."""
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if not is_number or is_id(name) or as_ids.profile.vocabulary < _MIN_AMOUNTS:
        return None
    values = dense_values(column)
    fit, score = (values[sample.rows(role)] for role in (Role.FIT, Role.SCORE))
    # A counter, such as a session's number, leaves the range of the `fit` rows as time goes on.
    if np.nanmax(np.abs(fit)) > _LARGEST_AMOUNT or np.mean(score > np.nanmax(fit)) > 0.5:
        return None
    in_order, doubts = score_dense(name, values, sample)
    pairs = [(in_order.labels[label], own) for label, own in as_ids.labels.items()]
    leads = [
        (dense.score - ids.score) / (np.hypot(dense.ne_se, ids.ne_se) + 1e-12)
        for dense, ids in pairs
    ]
    dense, ids = pairs[int(np.argmax(leads))]
    is_better = dense.score > max(_BETTER_IN_ORDER * ids.score, 3 * dense.ne_se)
    return (in_order, doubts) if is_better and max(leads) > 2 > -min(leads) else None
