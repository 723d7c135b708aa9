"""Gives a reader of a source's rows. Nothing else knows which of the two readers is in use."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from urllib.parse import quote, unquote

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.recipes import MAP_KEYS, Recipe
from lofar_spark.metrics import Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.sample import RowGroups, Sample, SampleRef
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sampling.row_groups import file_name, narrowed, sampled_rows
from lofar_spark.scan.arrow_reader import FEW_FILES, ArrowReader, Span
from lofar_spark.scan.batches import ROW, Choose, Reader
from lofar_spark.scan.parquet_fields import FieldReader
from lofar_spark.scan.row_index import IndexedKeys, row_index
from lofar_spark.scan.spark_reader import SparkReader
from lofar_spark.scan.tiles import even_parts
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.sources.parquet_files import DataFile, FieldPath
from lofar_spark.sources.source import FILE, POSITION, column_at
from lofar_spark.storage import Location

PLACE = "place"
"""The key that gives a row's place in the sample."""

_FILES_TO_MEASURE, _ROWS_TO_MEASURE = 3, 10_000
_SENT_QUICKLY = 64 << 20
"""A source of fewer bytes than this takes no time to shuffle."""


@dataclass(frozen=True)
class Readers:
    """`folder` holds the direct reader's index of the rows."""

    keys: RowKeys
    fields: Fields
    is_direct: bool
    folder: Location

    def of_rows(
        self,
        names: Collection[str],
        choose: Choose,
        recipes: Mapping[str, Recipe] = {},
        *,
        where: Column | None = None,
        groups: RowGroups | None = None,
        files: Collection[str] | None = None,
    ) -> Reader:
        """Reads the rows that count, with those of their keys that are among the `names`.

        `where` lets Spark leave out, at less cost, some rows that `choose` would.
        """
        frame = narrowed(self.keys.source, groups).frame.where(self.keys.counted())
        if not self.is_direct:
            frame = frame if where is None else frame.where(where)
            frame = frame if files is None else frame.where(file_name().isin(list(files)))
            return self._through_spark(frame, names, choose, recipes)
        hashes = self.keys.hashes_of_files()
        folder = self.folder / part_key(groups, [own.name for own in self.keys.key])
        stored = self.keys.columns(set(self.keys.names) - {FILE, POSITION, *hashes})
        index = row_index(frame, stored, hashes, folder)
        spans = [span for span in index.spans if files is None or unquote(span.file) in files]
        keys = IndexedKeys(folder, index, tuple(self.keys.columns(names)))
        return ArrowReader(self._files_of(spans), spans, keys, choose, recipes)

    def of_sample(self, sample: SampleRef, recipes: Mapping[str, Recipe]) -> Reader:
        """Reads the sampled rows, with their `PLACE`."""
        drawn, source = sample.load(), self.keys.source
        if not self.is_direct:
            rows = sampled_rows(self.keys, drawn.facts)
            return self._through_spark(rows, ["fingerprint"], partial(_placed, sample), recipes)
        spans = [Span(file=f, start=0, rows=len(own[ROW])) for f, own in _by_file(drawn).items()]
        files, keys = self._files_of(spans), partial(_sampled_keys, sample)
        by_column = (
            len(spans) <= FEW_FILES
            and 2 * len(drawn) >= (source.max_rows or 0)
            and sum(file.stored.size for file in files.values()) > _SENT_QUICKLY
            and all(own.key is None for own in recipes.values())
        )
        return ArrowReader(files, spans, keys, dict, recipes, by_column=by_column)

    def recipes(self, names: Iterable[str]) -> dict[str, Recipe]:
        return {name: self.fields[name].recipe for name in names}

    def mean_length(self, name: str) -> float:
        """About how many IDs a row of this feature holds, if it is a stored list."""
        field, cap = self.fields[name], self.fields.settings.format_of(name).cap
        length = self.lengths.get(field.path, 0) * field.is_stored
        return min(length, abs(cap or length))

    @cached_property
    def lengths(self) -> dict[FieldPath, float]:
        """The mean length of each list or map, by a few files' footers or else the first rows."""
        source, nested = self.keys.source, T.ArrayType | T.MapType
        paths = [path for path, own in self.fields.stored.items() if isinstance(own.type, nested)]
        if not paths:
            return {}
        if source.files is None:
            sizes = (F.size(column_at(path)).alias(str(n)) for n, path in enumerate(paths))
            (means,) = source.frame.select(*sizes).limit(_ROWS_TO_MEASURE).groupBy().avg().collect()
            return {path: max(mean or 0, 0) for path, mean in zip(paths, means, strict=True)}
        rows, values = 0, np.zeros(len(paths))
        for names in even_parts(dict.fromkeys(source.files, 1), _FILES_TO_MEASURE):
            file = FieldReader.open(source.files[names[-1]].stored)
            for group in range(file.parquet.num_row_groups)[-1:]:
                rows += file.parquet.metadata.row_group(group).num_rows
                chunks = (file.chunks(group, path[0]) for path in paths)
                values += [min((chunk.num_values for chunk in own), default=0) for own in chunks]
        return dict(zip(paths, (values / max(rows, 1)).tolist(), strict=True))

    def _files_of(self, spans: list[Span]) -> dict[str, DataFile]:
        assert self.keys.source.files is not None
        return {span.file: self.keys.source.files[unquote(span.file)] for span in spans}

    def _through_spark(
        self, rows: DataFrame, names: Collection[str], choose: Choose, recipes: Mapping[str, Recipe]
    ) -> SparkReader:
        stored, lengths = partial(stored_column, self.fields), self.lengths if recipes else {}
        return SparkReader(rows, self.keys.columns(names), choose, recipes, stored, lengths)


def stored_column(fields: Fields, path: FieldPath) -> Column:
    return F.map_keys(column_at(path[:-1])) if path[-1] == MAP_KEYS else fields.stored[path].column


def _sampled_keys(sample: SampleRef, span: Span) -> Arrays:
    return _by_file(sample.load())[span.file]


@lru_cache(maxsize=1)
def _by_file(sample: Sample) -> dict[str, Arrays]:
    assert sample.files is not None
    assert sample.positions is not None
    places = np.argsort(sample.files.astype(np.int64) << 40 | sample.positions, kind="stable")
    ends = np.bincount(sample.files, minlength=len(sample.facts.files)).cumsum()
    return {
        quote(name): {ROW: sample.positions[own], PLACE: own.astype(np.int32)}
        for name, own in zip(sample.facts.files, np.split(places, ends[:-1]), strict=True)
        if len(own)
    }


def _placed(sample: SampleRef, keys: Arrays) -> Arrays:
    """Rows that are alike in all that the sample holds get the first of their places."""
    known, first_places = _by_fingerprint(sample.load())
    found = np.minimum(np.searchsorted(known, keys["fingerprint"]), len(known) - 1)
    if (known[found] != keys["fingerprint"]).any():
        raise InputChangedError(CHANGED)
    return {ROW: keys[ROW], PLACE: first_places[found]}


@lru_cache(maxsize=1)
def _by_fingerprint(sample: Sample) -> tuple[Ints, Ints]:
    known, first_places = np.unique(sample.fingerprints, return_index=True)
    return known, first_places.astype(np.int32)
