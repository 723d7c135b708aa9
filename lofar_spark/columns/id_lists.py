"""The one place where a column's values become ID lists, or numbers."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.columns.hashing import hash_texts, narrow_decimals
from lofar_spark.errors import InputError
from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import IdLists
from lofar_spark.metrics import Floats, Ints
from lofar_spark.sources.text.typed_text import numbers_in, split_typed_lists

MAX_IDS_PER_FEATURE = 250_000_000

Column: TypeAlias = pa.Array | pa.ChunkedArray


class TooManyIdsError(InputError):
    """One worker would have to hold them all."""


def check_id_count(ids: float, rows: int) -> None:
    if ids > MAX_IDS_PER_FEATURE:
        raise TooManyIdsError(
            f"it has more IDs in the sample than the limit of {MAX_IDS_PER_FEATURE:,}.\n"
            f"Shorten its lists with --list-cap {MAX_IDS_PER_FEATURE // rows}, "
            "or use a smaller --sample."
        )


def id_lists(column: Column, separator: str | None = None, cap: int | None = None) -> IdLists:
    """A scalar is a list of one, a map is the list of its keys, and nulls are dropped.

    Integers keep their value. Texts become a 64-bit hash that is the same in every process.
    A list keeps its first `cap` IDs or, if `cap` is negative, that many of its last.
    """
    # Chunks are joined only as IDs, since one Arrow array cannot hold more than 2 GB of text.
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    if pa.types.is_signed_integer(column.type):
        return _scalar_integers(chunks)
    flat, ends = [], [0]
    for chunk in filter(len, chunks):
        flat.append(_capped(*_without_nulls(*_flatten(chunk, separator)), cap))
        ends.append(ends[-1] + len(flat[-1][1]))
        check_id_count(ends[-1], len(column))
    offsets, ids = np.zeros(len(column) + 1, np.int32), np.empty(ends[-1], np.int64)
    row, hashed = 1, False
    for (chunk_offsets, values), start in zip(flat, ends, strict=False):
        np.add(chunk_offsets[1:], start, out=offsets[row : row + len(chunk_offsets) - 1])
        ids[start : start + len(values)], is_hash = _as_int64(values)
        row, hashed = row + len(chunk_offsets) - 1, hashed or is_hash
    return IdLists(offsets, ids, hashed)


def dense_values(column: Column) -> Floats:
    """Numbers, with NaN where one is missing or a text is not a number."""
    if isinstance(column, pa.ChunkedArray):
        return np.concatenate([np.empty(0), *map(dense_values, column.chunks)])
    column = _decoded(column)
    numbers = numbers_in(column, ".") if _is_text(column) else column.cast(pa.float64(), safe=False)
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


def _flatten(array: pa.Array, separator: str | None) -> tuple[Ints, pa.Array]:
    array = _decoded(array)
    if _is_text(array):
        array = split_typed_lists(array, separator)
    if pa.types.is_map(array.type):
        entry = pa.struct([array.type.key_field, array.type.item_field])
        entries = array.view(pa.list_(pa.field("entries", entry, nullable=False)))
        offsets, values = _flatten(entries, None)
        return offsets, _decoded(values.field(0))
    if not pa.types.is_nested(array.type) or pa.types.is_struct(array.type):
        return np.arange(len(array) + 1, dtype=np.int32), array

    values = array.flatten()
    if not _has_few_texts(values):
        values = _decoded(values)
    if pa.types.is_list(array.type):
        offsets = array.offsets.to_numpy()
        # A null list may still span values, which `flatten` has left out.
        if offsets[-1] - offsets[0] == len(values):
            return (offsets - offsets[0] if offsets[0] else offsets), values
    return _offsets_of(pc.list_value_length(array).fill_null(0).to_numpy()), values


def _is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string())


def _has_few_texts(array: pa.Array) -> bool:
    """Whether it is a dictionary of texts that is less work to hash than its values are."""
    if not pa.types.is_dictionary(array.type):
        return False
    texts = array.dictionary
    return _is_text(texts) and texts.null_count == 0 and len(texts) < len(array)


def _decoded(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    return array


def _without_nulls(offsets: Ints, values: pa.Array) -> tuple[Ints, pa.Array]:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    if values.null_count == 0:
        return offsets, values
    is_valid = values.is_valid().to_numpy(zero_copy_only=False)
    return _offsets_of(is_valid).take(offsets), values.drop_null()


def _capped(offsets: Ints, values: pa.Array, cap: int | None) -> tuple[Ints, pa.Array]:
    if cap is None or np.diff(offsets).max() <= abs(cap):
        return offsets, values
    lengths = np.minimum(np.diff(offsets), abs(cap))
    starts, kept = offsets[:-1] if cap > 0 else offsets[1:] - lengths, _offsets_of(lengths)
    return kept, values.take(np.repeat(starts - kept[:-1], lengths) + np.arange(kept[-1]))


def _offsets_of(lengths: np.ndarray) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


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
