"""A column as a table with a row for each chunk, in a form that compresses well.

A list's offsets and a row's place only ever rise, so LZ4 finds nothing in them to shorten. Lengths
and steps repeat.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.metrics import Ints


def folded(column: pa.ChunkedArray, places: Ints | None = None) -> pa.Table:
    parts: dict[str, list[pa.Array]] = {"values": column.chunks}
    if pa.types.is_list(column.type):
        lengths = [chunk.value_lengths() for chunk in column.chunks]
        narrow = np.min_scalar_type(pc.max(pa.chunked_array(lengths)).as_py() or 0)
        parts["values"] = [chunk.flatten() for chunk in column.chunks]
        parts["lengths"] = [chunk.cast(pa.from_numpy_dtype(narrow)) for chunk in lengths]
    if places is not None:
        steps = np.diff(places, prepend=places.dtype.type(0))
        parts["steps"] = np.split(steps, np.cumsum([len(c) for c in column.chunks[:-1]], dtype=int))
    return pa.table({name: pa.chunked_array(map(_one_row, parts[name])) for name in parts})


def unfolded(table: pa.Table) -> pa.ChunkedArray:
    values = [row.values for row in table["values"]]
    if "lengths" not in table.column_names:
        return pa.chunked_array(values)
    return pa.chunked_array(map(_lists, (row.values for row in table["lengths"]), values))


def places_in(table: pa.Table) -> Ints:
    return np.asarray(pc.list_flatten(table["steps"]).to_numpy().cumsum(dtype=np.int32))


def list_values_in(piece: pa.Buffer) -> int:
    """How many values the lists of a packed table hold. Only their lengths are unpacked."""
    place = pa.ipc.open_file(piece).schema.get_field_index("lengths")
    if place < 0:
        return 0
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[place])
    lengths = pa.ipc.open_file(piece, options=options).read_all()["lengths"]
    return int(pc.sum(pc.list_flatten(lengths)).as_py() or 0)


def _one_row(values: pa.Array) -> pa.Array:
    return pa.LargeListArray.from_arrays([0, len(values)], values)


def _lists(lengths: pa.Array, values: pa.Array) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    lengths.fill_null(0).to_numpy().cumsum(dtype=np.int32, out=offsets[1:])
    nulls = lengths.is_null() if lengths.null_count else None
    return pa.ListArray.from_arrays(offsets, values, mask=nulls)
