"""The analyzer that gathers a column's sampled rows, in the sample's order, and codes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from heapq import nsmallest
from itertools import chain

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from lofar_spark.columns.id_limit import check_id_count
from lofar_spark.config.columns import ListFormat
from lofar_spark.metrics import Ints
from lofar_spark.runs.arrays import Arrays, narrowed, write_arrays
from lofar_spark.runs.sample import Role, SampleRef
from lofar_spark.sampling.readers import PLACE
from lofar_spark.scan.analyzers import Analyzer, Piece, merged
from lofar_spark.scan.batches import Batch, Block
from lofar_spark.sources.arrow_types import plain_type
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.storage import Location
from lofar_spark.store.column import Column

_FIRST_TEXTS = 1000
_IF_ABSENT = {"weights": ("ids", 1.0), "peaks": (PLACE, np.nan)}


class Form(Enum):
    """How a column is stored. One of single integers or floats serves as a feature and as dense."""

    INTEGERS = auto()
    FLOATS = auto()
    DOUBLES = auto()
    LISTS = auto()
    NUMBERS = auto()

    @classmethod
    def of(cls, kind: T.DataType, is_dense: bool) -> "Form":
        if isinstance(kind, T.IntegralType):
            return cls.INTEGERS
        by_type: dict[T.DataType, Form] = {T.FloatType(): cls.FLOATS, T.DoubleType(): cls.DOUBLES}
        return by_type.get(kind, cls.NUMBERS if is_dense else cls.LISTS)


@dataclass(eq=False)
class Extraction(Analyzer[Column]):
    """The result is stored in `file`, if there is one."""

    columns: Block
    form: Form
    format: ListFormat
    sample: SampleRef
    file: Location | None = None

    def add(self, batch: Batch) -> Iterator[Piece]:
        # Imported here, since the driver has no use for the compiler.
        from lofar_spark.columns.id_lists import dense_values, id_lists

        values, piece = batch.column(*self.columns), {PLACE: batch.keys[PLACE]}
        if self.form not in (Form.INTEGERS, Form.LISTS):
            kind = np.float32 if self.form is Form.FLOATS else np.float64
            piece["numbers"] = dense_values(values).astype(kind, copy=False)
        else:
            if self.form is Form.INTEGERS and not pa.types.is_signed_integer(values.type):
                values = values.cast(pa.int64())
            lists = id_lists(values, self.format)
            piece |= {"ids": lists.ids, "hashed": np.array([lists.hashed])}
            if self.form is Form.INTEGERS:
                piece["is_null"] = np.asarray(values.is_null())
            else:
                piece["lengths"] = narrowed(np.diff(lists.offsets))
            weights = {"weights": lists.weights, "peaks": lists.peaks}
            piece |= {name: own for name, own in weights.items() if own is not None}
        yield 0, (piece, _first_texts(values, piece[PLACE]))

    def of(self, values: pa.ChunkedArray) -> Column:
        """The result for a column that is at hand whole, in the sample's order."""
        batch = Batch({PLACE: np.arange(len(values))}, {self.columns[0]: values})
        return merged(self, (piece for _, piece in self.add(batch)))

    def merge(self, pieces: Iterator[tuple[Arrays, list[tuple[int, str]]]]) -> Column:
        sample, parts, texts, ids = self.sample.load(), [], list[tuple[int, str]](), 0
        for part, first in pieces:
            parts.append(part)
            texts = nsmallest(_FIRST_TEXTS, chain(texts, first))
            check_id_count(ids := ids + len(part.get("ids", ())), len(sample))
        if sum(len(part[PLACE]) for part in parts) != len(sample):
            raise InputChangedError(CHANGED)
        arrays = _in_order(_concatenated(parts))
        more = {"texts": np.array([text for _, text in texts], object)} if texts else {}
        column = Column(arrays | more) if "numbers" in arrays else self._coded(arrays, more)
        if self.file:
            write_arrays(self.file, column.arrays, compress=False)
        return column

    def _coded(self, arrays: Arrays, more: Arrays) -> Column:
        """If there are other rows, `is_counted` marks the IDs that can affect a score."""
        from lofar_spark.estimator.lists import PLACEHOLDER_CODE, IdLists

        sample, lengths = self.sample.load(), arrays.get("lengths")
        offsets = np.arange(len(sample) + 1, dtype=np.int32)
        if lengths is not None:
            lengths.cumsum(dtype=np.int32, out=offsets[1:])
        hashed, weights = bool(arrays["hashed"].any()), arrays.get("weights")
        lists = IdLists(offsets, arrays["ids"], hashed, weights, arrays.get("peaks"))
        if "is_null" in arrays:
            more["is_null"] = arrays["is_null"]
        if sample.unsampled_rows:
            is_searched = (sample.roles != Role.TEST).repeat(np.diff(offsets))
            more["is_counted"] = is_counted = np.zeros(len(lists.coded.ids), np.bool_)
            is_counted[lists.coded.codes[is_searched]] = is_counted[PLACEHOLDER_CODE] = True
        return Column.of_lists(lists, **more)


def _first_texts(values: pa.ChunkedArray, places: Ints) -> list[tuple[int, str]]:
    if plain_type(values.type) != pa.string():
        return []
    rows = np.flatnonzero(values.is_valid())
    rows = rows[np.argsort(places[rows], kind="stable")[:_FIRST_TEXTS]]
    return list(zip(places[rows].tolist(), values.take(rows).to_pylist(), strict=True))


def _concatenated(parts: Sequence[Arrays]) -> Arrays:
    """Only some parts may have weights. Each is let go once it is copied."""
    for name in {name for part in parts for name in part}.intersection(_IF_ABSENT):
        like, value = _IF_ABSENT[name]
        for part in (part for part in parts if name not in part):
            part[name] = np.full(len(part[like]), value, np.float32)
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _in_order(arrays: Arrays) -> Arrays:
    """Rows that share a place keep their sequence, which is the same for every column."""
    places = arrays.pop(PLACE)
    if (places[1:] >= places[:-1]).all():
        return arrays
    order = np.sort(places.astype(np.int64) << 32 | np.arange(len(places))) & 0xFFFFFFFF
    by_id = ("ids", "weights") if "lengths" in arrays else ()
    offsets = np.append(0, arrays["lengths"].cumsum(dtype=np.int64)) if by_id else None
    for name in arrays.keys() - {"hashed"}:
        if name in by_id:
            lists = pa.LargeListArray.from_arrays(offsets, arrays[name])
            arrays[name] = lists.take(order).values.to_numpy()
        else:
            arrays[name] = arrays[name][order]
    return arrays
