"""Brings every shape of column to one: each row's span of values, and any weights beside them."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.columns.types import VECTOR_FIELDS
from lofar_spark.config.columns import ListFormat
from lofar_spark.errors import InputError
from lofar_spark.metrics import Bools, Floats, Ints
from lofar_spark.sources.text.typed_text import numbers_in, split_typed_lists

_SPARSE = 0


@dataclass(frozen=True)
class Flat:
    """Row i holds `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Ints
    values: pa.Array
    weights: Floats | None = None

    def where(self, is_kept: Bools) -> "Flat":
        weights = None if self.weights is None else self.weights[is_kept]
        return Flat(offsets_of(is_kept).take(self.offsets), self.values.filter(is_kept), weights)

    def without_nulls(self) -> "Flat":
        if not (self.values.null_count or pa.types.is_floating(self.values.type)):
            return self
        is_null = self.values.is_null(nan_is_null=True)
        return self.where(~is_null.to_numpy(zero_copy_only=False))

    def capped(self, cap: int | None) -> "Flat":
        """Each list's first `cap` values or, if `cap` is negative, that many of its last."""
        if cap is None or np.diff(self.offsets).max() <= abs(cap):
            return self
        lengths = np.minimum(np.diff(self.offsets), abs(cap))
        starts = self.offsets[:-1] if cap > 0 else self.offsets[1:] - lengths
        kept = offsets_of(lengths)
        places = np.repeat(starts - kept[:-1], lengths) + np.arange(kept[-1])
        weights = None if self.weights is None else self.weights[places]
        return Flat(kept, self.values.take(places), weights)


def flattened(array: pa.Array, format: ListFormat) -> Flat:
    """A scalar is a list of one. Nulls and IDs of weight 0 are left out."""
    array = decoded(array)
    if is_text(array):
        array = split_typed_lists(array, format.separator)
    flat = _flat(array, format).without_nulls()
    if format.weight_separator and is_text(texts := decoded(flat.values)):
        flat = Flat(flat.offsets, *_split_weights(texts, format.weight_separator))
    return flat if flat.weights is None else flat.where(flat.weights != 0)


def is_text(array: pa.Array) -> bool:
    return array.type in (pa.string(), pa.large_string())


def decoded(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    return array


def offsets_of(lengths: np.ndarray) -> Ints:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _flat(array: pa.Array, format: ListFormat) -> Flat:
    kind = array.type
    if pa.types.is_map(kind):
        return _map_entries(array, format)
    if pa.types.is_struct(kind) and tuple(field.name for field in kind) == VECTOR_FIELDS:
        return _vector_entries(array)
    if not pa.types.is_nested(kind) or pa.types.is_struct(kind):
        return Flat(np.arange(len(array) + 1, dtype=np.int32), array)
    offsets, values = _elements(array)
    if not pa.types.is_nested(values.type):
        return Flat(offsets, values)
    inner = _flat(values, format)
    return replace(inner, offsets=inner.offsets.take(offsets))


def _elements(lists: pa.Array) -> tuple[Ints, pa.Array]:
    values = lists.flatten()
    if not _has_few_texts(values):
        values = decoded(values)
    if pa.types.is_list(lists.type):
        offsets = lists.offsets.to_numpy()
        # A null list may still span values, which `flatten` has left out.
        if offsets[-1] - offsets[0] == len(values):
            return (offsets - offsets[0] if offsets[0] else offsets), values
    return offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy()), values


def _has_few_texts(array: pa.Array) -> bool:
    """Whether it is a dictionary of texts that is less work to hash than its values are."""
    if not pa.types.is_dictionary(array.type):
        return False
    texts = array.dictionary
    return is_text(texts) and texts.null_count == 0 and len(texts) < len(array)


def map_entries(maps: pa.MapArray) -> tuple[Ints, pa.Array, pa.Array]:
    """Each row's span of entries, and their keys and values."""
    entry = pa.struct([maps.type.key_field, maps.type.item_field])
    offsets, entries = _elements(maps.view(pa.list_(pa.field("entries", entry, nullable=False))))
    return offsets, decoded(entries.field(0)), entries.field(1)


def _map_entries(maps: pa.MapArray, format: ListFormat) -> Flat:
    """Integer values may be times or ranks, so only floats are weights without a setting."""
    offsets, keys, values = map_entries(maps)
    is_float = pa.types.is_floating(values.type) and format.values != "ignored"
    is_number = pa.types.is_integer(values.type) or pa.types.is_decimal(values.type)
    is_said = is_number and format.values == "weights"
    return Flat(offsets, keys, _weights(values) if is_float or is_said else None)


def _vector_entries(vectors: pa.StructArray) -> Flat:
    """Spark ML's layout, in which a sparse row lists its positions and a dense one has all."""
    kinds, _, indices, values = vectors.flatten()
    offsets, weights = _elements(values)
    lengths = np.diff(offsets)
    positions = np.arange(len(weights)) - np.repeat(offsets[:-1], lengths)
    is_sparse = np.repeat(kinds.fill_null(_SPARSE).to_numpy() == _SPARSE, lengths)
    positions[is_sparse] = indices.flatten().to_numpy(zero_copy_only=False)
    return Flat(offsets, pa.array(positions), _weights(weights))


def _split_weights(texts: pa.Array, separator: str) -> tuple[pa.Array, Floats]:
    """Splits at the last separator, since an ID may hold one too."""
    parts = pc.split_pattern(texts, separator, max_splits=1, reverse=True)
    offsets = parts.offsets.to_numpy()
    pieces = pc.utf8_trim_whitespace(parts.values)
    ids, last = pieces.take(offsets[:-1]), pieces.take(offsets[1:] - 1)
    weights = numbers_in(pc.if_else(np.diff(offsets) == 2, last.cast(pa.string()), "1"), ".")
    if weights.null_count:
        raise InputError(f"some of what follows its weight_separator {separator!r} is no number.")
    return ids, _weights(weights)


def _weights(values: pa.Array) -> Floats:
    """A weight that is missing or infinite counts as 1."""
    weights = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return np.where(np.isfinite(weights), weights, 1.0)
