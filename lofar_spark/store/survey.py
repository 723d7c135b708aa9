"""Looks at rows for what a schema cannot say: a map's features, and whether a vector is dense."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.recipes import MAP_KEYS, Recipe
from lofar_spark.columns.types import is_vector
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import Batch, Reader
from lofar_spark.scan.runner import analyze

MAX_KEYS = 10_000
"""A map with more keys than this is keyed by IDs, and not by features."""
_VECTORS_TO_LOOK_AT = 10_000


class Survey(Record):
    """What one column's rows show. `keys` is None if there are more than `MAX_KEYS`."""

    format_version: int = FORMAT_VERSION
    keys: tuple[str, ...] | None = None
    is_embedding: bool = False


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


def survey_of(
    field: Field, rows: DataFrame, reader: Callable[[Mapping[str, Recipe]], Reader]
) -> Survey:
    """The `reader` gives the same `rows`."""
    if is_vector(field.type):
        # A sparse row lists no zeros, and so has fewer values than its size.
        vectors = rows.select(field.column.alias("v")).dropna().limit(_VECTORS_TO_LOOK_AT)
        has_gap = F.expr("array_contains(v.values, 0d) or v.size > size(v.values)")
        return Survey(is_embedding=vectors.where(has_gap).isEmpty())
    keys = reader({MAP_KEYS: Recipe(((*field.path, MAP_KEYS),))})
    survey: Survey = analyze(rows.sparkSession, keys, _MapKeys(set()))[0]
    return survey


@dataclass(eq=False)
class _MapKeys(Analyzer[Survey]):
    found: set[str]
    columns = (MAP_KEYS,)

    def start(self) -> "_MapKeys":
        return _MapKeys(set())

    def add(self, batch: Batch) -> tuple[()]:
        keys = batch.column(MAP_KEYS)
        if len(self.found) <= MAX_KEYS and not pa.types.is_null(keys.type):
            distinct = pc.list_flatten(keys).unique()[: MAX_KEYS + 1]
            self.found.update(distinct.cast(pa.string()).to_pylist())
        return ()

    def end(self) -> Iterator[Piece]:
        yield 0, self.found

    def merge(self, pieces: Iterator[set[str]]) -> Survey:
        keys = sorted(set().union(*pieces), key=lambda key: (len(key) * key.isdecimal(), key))
        return Survey(keys=keys if len(keys) <= MAX_KEYS else None)
