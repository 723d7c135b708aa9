"""A column as a table with a row for each chunk, in a form that compresses well.

A list's offsets and a row's place only ever rise, so LZ4 finds nothing in them to shorten. Lengths
and steps repeat.
"""

from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.metrics import Ints


def folded(column: pa.ChunkedArray, places: Ints | None = None) -> pa.Table:
    chunks = column.chunks
    parts: dict[str, list[pa.Array]] = {"values": chunks}
    if pa.types.is_list(column.type):
        lengths = [np.diff(chunk.offsets.to_numpy()) for chunk in chunks]
        narrow = np.min_scalar_type(max(own.max(initial=0) for own in lengths))
        parts["values"] = [chunk.flatten() for chunk in chunks]
        parts["lengths"] = [
            pa.array(own.astype(narrow), mask=np.asarray(c.is_null()) if c.null_count else None)
            for own, c in zip(lengths, chunks, strict=True)
        ]
    if places is not None:
        steps, ends = places.copy(), accumulate(map(len, chunks), initial=0)
        steps[1:] -= places[:-1]
        parts["steps"] = [pa.array(steps[start:end]) for start, end in pairwise(ends)]
    rows = [pa.chunked_array(list(map(_one_row, own))) for own in parts.values()]
    return pa.Table.from_arrays(rows, list(parts))


def unfolded(table: pa.Table) -> pa.ChunkedArray:
    values = [row.values for row in table["values"]]
    if "lengths" not in table.column_names:
        return pa.chunked_array(values)
    return pa.chunked_array(map(_lists, (row.values for row in table["lengths"]), values))


def places_in(table: pa.Table) -> Ints:
    return np.asarray(pc.list_flatten(table["steps"]).to_numpy().cumsum(dtype=np.int32))


def outline_of(piece: pa.Buffer) -> tuple[Ints, int, pa.DataType]:
    """A packed table's places, the values in its lists, and their type. No value is unpacked."""
    schema = pa.ipc.open_file(piece).schema
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=list(range(1, len(schema))))
    table = pa.ipc.open_file(piece, options=options).read_all()
    lengths = pc.list_flatten(table["lengths"]) if "lengths" in schema.names else pa.array([0])
    return places_in(table), int(pc.sum(lengths).as_py() or 0), schema.field("values").type


def _one_row(values: pa.Array) -> pa.Array:
    offsets = pa.py_buffer(np.array([0, len(values)], np.int64))
    return pa.Array.from_buffers(pa.large_list(values.type), 1, [None, offsets], children=[values])


def _lists(lengths: pa.Array, values: pa.Array) -> pa.Array:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    lengths.fill_null(0).to_numpy().cumsum(dtype=np.int32, out=offsets[1:])
    nulls = lengths.is_null() if lengths.null_count else None
    return pa.ListArray.from_arrays(offsets, values, mask=nulls)
