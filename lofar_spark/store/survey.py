"""Looks at the sampled rows for what a schema cannot say: which features a map holds, and whether
a vector is an embedding."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.types import is_vector
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sources.parquet_files import DataFile
from lofar_spark.spark.spread import spread, task_count
from lofar_spark.store.extraction import rows_by_file
from lofar_spark.store.parquet_fields import FieldReader
from lofar_spark.store.tiles import even_parts

MAX_KEYS = 10_000
"""A map with more keys than this is keyed by IDs, and not by features."""
_VECTORS_TO_LOOK_AT = 10_000


class Survey(Record):
    """What one column's rows show. `keys` is None if there are more than `MAX_KEYS`."""

    format_version: int = FORMAT_VERSION
    keys: tuple[str, ...] | None = None
    is_embedding: bool = False

    @classmethod
    def of_keys(cls, keys: Iterable[str]) -> "Survey":
        in_order = tuple(sorted(keys, key=lambda key: (len(key) * key.isdecimal(), key)))
        return cls(keys=in_order if len(in_order) <= MAX_KEYS else None)


def to_survey(fields: Fields) -> list[Field]:
    """The vectors, and the maps that hold features, of which something may be ranked."""
    settings = fields.settings
    asked = [*settings.features, *settings.dense, *settings.exclude]
    return [
        field
        for field in fields.stored.values()
        if fields.holds_features(field) or is_vector(field.type)
        if field.name not in settings.exclude
        if len(field.path) == 1 or settings.tables or any(field.path[0] in entry for entry in asked)
    ]


def survey_through_spark(rows: DataFrame, field: Field) -> Survey:
    if is_vector(field.type):
        # A sparse row lists no zeros, and so has fewer values than its size.
        vectors = rows.select(field.column.alias("v")).dropna().limit(_VECTORS_TO_LOOK_AT)
        has_gap = F.expr("array_contains(v.values, 0d) or v.size > size(v.values)")
        return Survey(is_embedding=vectors.where(has_gap).isEmpty())
    keys = rows.select(F.explode(F.map_keys(field.column)).alias("key")).distinct()
    return Survey.of_keys(str(row[0]) for row in keys.limit(MAX_KEYS + 1).collect())


def survey_directly(
    frame: DataFrame, files: Mapping[str, DataFile], sample: SampleRef, field: Field
) -> Survey:
    """A map's keys are a column of their own in Parquet, so its values are not read."""
    spark, sampled = frame.sparkSession, rows_by_file(sample.load())
    runs = even_parts({name: len(rows) for name, rows in sampled.items()}, task_count(spark))
    units = [{name: files[name] for name in run} for run in runs]
    return Survey.of_keys(set().union(*spread(spark, partial(_keys, sample, field.path), units)))


def _keys(sample: SampleRef, path: Sequence[str], files: Mapping[str, DataFile]) -> set[str]:
    found: set[str] = set()
    for name, file in files.items():
        positions = rows_by_file(sample.load())[name]["position"].to_numpy()
        for keys in FieldReader.open(file.stored, is_streamed=True).map_keys(
            tuple(path), positions
        ):
            found.update(keys.unique().cast(pa.string()).to_pylist())
            if len(found) > MAX_KEYS:
                return found
    return found
