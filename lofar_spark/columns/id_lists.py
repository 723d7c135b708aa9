"""The one place where a column's values become ID lists, or numbers."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa

from lofar_spark.columns.flattening import Flat, decoded, flattened, is_text
from lofar_spark.columns.hashing import hash_texts, narrow_decimals
from lofar_spark.columns.id_limit import check_id_count
from lofar_spark.config.columns import PLAIN, ListFormat
from lofar_spark.errors import InputError
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import IdLists
from lofar_spark.metrics import Floats, Ints
from lofar_spark.sources.text.typed_text import numbers_in

Column: TypeAlias = pa.Array | pa.ChunkedArray

_LEAST_WEIGHT = 2.0**-20
"""A smaller share of a row's largest weight would be lost in the background's fixed-point sums."""
_NEGATIVE = 0x5851F42D4C957F2D
"""Flips bits of an ID whose weight is negative, since that says something else about it."""


def id_lists(column: Column, format: ListFormat = PLAIN) -> IdLists:
    """Integers keep their value. Texts become a 64-bit hash that is the same in every process."""
    # Chunks are joined only as IDs, since one Arrow array cannot hold more than 2 GB of text.
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    if pa.types.is_signed_integer(column.type):
        return _scalar_integers(chunks)
    flats, ends = [], [0]
    for chunk in filter(len, chunks):
        flats.append(_unpadded(chunk, format).capped(format.cap))
        ends.append(ends[-1] + len(flats[-1].values))
        check_id_count(ends[-1], len(column))
    offsets, ids = np.zeros(len(column) + 1, np.int32), np.empty(ends[-1], np.int64)
    row, hashed = 1, False
    for flat, start in zip(flats, ends, strict=False):
        np.add(flat.offsets[1:], start, out=offsets[row : row + len(flat.offsets) - 1])
        ids[start : start + len(flat.values)], is_hash = _as_int64(flat.values)
        row, hashed = row + len(flat.offsets) - 1, hashed or is_hash
    if all(flat.weights is None for flat in flats):
        return IdLists(offsets, ids, hashed)
    weights = [np.ones(len(f.values)) if f.weights is None else f.weights for f in flats]
    return _weighted(offsets, ids, hashed, np.concatenate(weights))


def dense_values(column: Column) -> Floats:
    """Numbers, with NaN where one is missing or a text is not a number."""
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([np.empty(0), *map(dense_values, column.chunks)])
    column = decoded(column)
    numbers = numbers_in(column, ".") if is_text(column) else column.cast(pa.float64(), safe=False)
    return np.asarray(numbers.to_numpy(zero_copy_only=False), np.float64)


def _scalar_integers(chunks: list[pa.Array]) -> IdLists:
    """The commonest column, in one pass. A null becomes the placeholder, which means the same."""
    ids, start = np.empty(sum(map(len, chunks)), np.int64), 0
    for chunk in filter(len, chunks):
        validity, data = chunk.buffers()
        values = np.frombuffer(data, chunk.type.to_pandas_dtype(), chunk.offset + len(chunk))
        own, start = ids[start : start + len(chunk)], start + len(chunk)
        if chunk.null_count:
            _fill_nulls(values, np.frombuffer(validity, np.uint8), chunk.offset, own)
        else:
            own[:] = values[chunk.offset :]
    return IdLists(np.arange(len(ids) + 1, dtype=np.int32), ids)


@compiled
def _fill_nulls(values: Ints, validity: np.ndarray, first: int, ids: Ints) -> None:
    for row in range(len(ids)):
        at = np.uint64(first + row)
        is_valid = np.int64(validity[at >> np.uint64(3)] >> (at & np.uint64(7))) & 1
        # The placeholder has all its bits set, so this needs no branch.
        ids[row] = values[at] | (is_valid - 1)


def _unpadded(chunk: pa.Array, format: ListFormat) -> Flat:
    """Single numbers and vectors have no padding, whatever is said of all columns."""
    flat = flattened(chunk, format)
    is_list = pa.types.is_nested(chunk.type) and not pa.types.is_struct(chunk.type)
    if format.padding is None or not (is_list or is_text(decoded(chunk))):
        return flat
    (padding,), _ = _as_int64(pa.array([format.padding]))
    return flat.where(_as_int64(flat.values)[0] != padding)


def _weighted(offsets: Ints, ids: Ints, hashed: bool, weights: Floats) -> IdLists:
    """Divides each list's weights by its largest, so that no unit and no other row matters."""
    ids[weights < 0] ^= _NEGATIVE
    lengths, peaks = np.diff(offsets), np.full(len(offsets) - 1, np.nan)
    peaks[lengths > 0] = np.maximum.reduceat(np.abs(weights), offsets[:-1][lengths > 0])
    relative = np.maximum(np.abs(weights) / np.repeat(peaks, lengths), _LEAST_WEIGHT)
    is_even = (relative == 1).all()
    return IdLists(offsets, ids, hashed, None if is_even else relative.astype(np.float32), peaks)


def _as_int64(values: pa.Array) -> tuple[Ints, bool]:
    """The IDs, and whether any is a hash."""
    kind = values.type
    if len(values) == 0:
        return np.empty(0, np.int64), False
    if pa.types.is_dictionary(kind):
        return _as_int64(values.dictionary)[0].take(values.indices.to_numpy()), True
    if pa.types.is_floating(kind):
        return _whole_numbers(values.to_numpy()), False
    if pa.types.is_uint64(kind) or pa.types.is_decimal(kind):
        # Spark hands over unsigned 64-bit IDs as decimals, and both ways must agree.
        return narrow_decimals(values.cast(pa.decimal128(38, 0)))
    if pa.types.is_date(kind):
        return values.cast(pa.date32()).cast(pa.int32()).to_numpy(), False
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.to_numpy(zero_copy_only=False), False
    try:
        return hash_texts(values.cast(pa.large_binary())), True
    except pa.ArrowNotImplementedError:
        raise InputError(f"values of type {kind} cannot be IDs.") from None


def _whole_numbers(numbers: np.ndarray) -> Ints:
    exact_bits = np.finfo(numbers.dtype).nmant + 1
    if np.abs(numbers).max() >= 2.0**exact_bits:
        raise InputError(f"it holds floats of 2^{exact_bits} or more, which have rounded the IDs.")
    if (numbers != np.floor(numbers)).any():
        raise InputError("it holds fractions, which cannot be IDs.")
    return numbers.astype(np.int64)
