"""Reads JSON Lines so that each column is what it would be in Parquet."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.json import ParseOptions, ReadOptions, read_json

from lofar_spark.errors import InputError, listed
from lofar_spark.sources.text.typed_text import NOT_A_NUMBER
from lofar_spark.storage import Location

_BLOCK_BYTES = 32 << 20
_LINES_TO_LOOK_AT = 1000
MAX_STRUCT_FIELDS = 16
MAX_DEPTH = 48

Shape = Literal["keys", "values", "maps"]
"""What is kept of a map: its keys alone, or also its values, which may be maps themselves."""


def read_json_lines(text: bytes, place: Location) -> pa.Table:
    with suppress(RecursionError):
        table = _parsed(text, place)
        if max(map(_depth, table.schema.types), default=0) <= MAX_DEPTH:
            return table
    raise InputError(
        f"{place} has values that are nested too deeply: the limit is {MAX_DEPTH} levels.\n"
        "Write it without them."
    )


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(i).type) for i in range(kind.num_fields)), default=0)


def _parsed(text: bytes, place: Location) -> pa.Table:
    if (maps := _map_columns(text)) or b"NaN" in text or b"Infinity" in text:
        text = _rewritten(text, maps, place)
    table = _table(text, place)
    for name in maps:
        column = pa.chunked_array(map(_as_maps, table[name].chunks))
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table


def _table(text: bytes, place: Location) -> pa.Table:
    # If one of Arrow's threads frees Python's memory while Python exits, the process aborts.
    buffer = pa.allocate_buffer(len(text))
    pa.FixedSizeBufferWriter(buffer).write(text)

    def read(types: dict[str, pa.DataType]) -> pa.Table:
        reading = ReadOptions(use_threads=False, block_size=_BLOCK_BYTES)
        return read_json(pa.BufferReader(buffer), reading, ParseOptions(pa.schema(types)))

    try:
        table = read({})
    except pa.ArrowInvalid as error:
        if "too deeply nested" in str(error):
            raise RecursionError from None
        if "straddl" in str(error):
            raise InputError(
                f"{place} has a line or an object of more than {_BLOCK_BYTES >> 20} MB, which is "
                "the limit.\nEach line must be one row."
            ) from None
        # Below the column's name, Arrow's path to the value may hold an ID.
        raise _refusal(place, re.sub(r"(Column\(/[^/)]*)[^)]*", r"\1", str(error))) from None
    exact = {name: _exact_type(table[name]) for name in table.column_names}
    exact = {name: kind for name, kind in exact.items() if kind != table[name].type}
    try:
        return read(exact).select(table.column_names) if exact else table
    except pa.ArrowInvalid:
        wide = [name for name, kind in exact.items() if "uint64" in str(kind)]
        raise InputError(
            f"{place} has whole numbers above 2^53 in {listed(wide)}, beside floats or negative "
            "numbers, so they would be rounded.\nWrite those IDs as strings."
        ) from None


def _exact_type(column: pa.ChunkedArray) -> pa.DataType:
    """Undoes Arrow's guesses that would harm IDs: dates from strings, floats from integers."""
    kind = column.type
    if pa.types.is_list(kind):
        return pa.list_(_exact_type(pc.list_flatten(column)))
    if pa.types.is_struct(kind):
        return pa.struct({f.name: _exact_type(pc.struct_field(column, [f.name])) for f in kind})
    if pa.types.is_floating(kind) and (pc.max(column).as_py() or 0) >= 2**53:
        return pa.uint64() if pc.all(pc.equal(column, pc.floor(column))).as_py() else kind
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _lines(text: bytes) -> Iterator[bytes]:
    """JSON has no bare carriage return within a value, so one can only end a line."""
    return (found[0] for found in re.finditer(rb"[^\r\n]+", text))


def _map_columns(text: bytes) -> dict[str, Shape]:
    """JSON writes a struct and a map alike. A map's keys are many, and a row has few of them."""
    objects = defaultdict(list)
    for line in islice(_lines(text), _LINES_TO_LOOK_AT):
        # Arrow will name the line, if it is not a JSON object.
        with suppress(ValueError, AttributeError):
            for name, value in json.loads(line).items():
                if isinstance(value, dict):
                    objects[name].append(value)
    return {name: _shape(values) for name, values in objects.items() if _is_map(values)}


def _is_map(objects: list[dict[str, Any]]) -> bool:
    """No struct has only numbers as its names."""
    keys = set().union(*objects)
    are_numbers = bool(keys) and all(map(str.isdecimal, keys))
    return are_numbers or len(keys) > max(MAX_STRUCT_FIELDS, 2 * max(map(len, objects)))


def _shape(objects: list[dict[str, Any]]) -> Shape:
    values = [value for one in objects for value in one.values() if not _is_missing(value)]
    if values and all(isinstance(value, dict) for value in values):
        return "maps" if _is_map(values) else "keys"
    kinds = set(map(type, values))
    has_scalars = all(
        not isinstance(v, dict) for own in values if isinstance(own, list) for v in own
    )
    return (
        "values" if kinds and (kinds <= {int, float} or kinds == {list}) and has_scalars else "keys"
    )


def _is_missing(value: object) -> bool:
    return value is None or (isinstance(value, str) and bool(re.match(f"{NOT_A_NUMBER}|$", value)))


def _entries(value: Any, shape: Shape) -> Any:
    if not isinstance(value, dict):
        return value
    if shape == "keys":
        return list(value)
    inner: Shape = "values" if shape == "maps" else "keys"
    return [
        {"key": k, "value": None if _is_missing(v) else _entries(v, inner)}
        for k, v in value.items()
    ]


def _as_maps(entries: pa.Array) -> pa.Array:
    """Lists of the structs that `_entries` makes become maps. Others stay as they are."""
    if not (pa.types.is_list(entries.type) and pa.types.is_struct(entries.type.value_type)):
        return entries
    keys, values = (entries.values.field(name) for name in ("key", "value"))
    return pa.MapArray.from_arrays(entries.offsets, keys, _as_maps(values))


def _rewritten(text: bytes, maps: dict[str, Shape], place: Location) -> bytes:
    """Makes lists of maps, and null of the NaN that Python writes. Arrow reads neither well."""
    lines = io.BytesIO()
    for number, line in enumerate(filter(bytes.strip, _lines(text))):
        try:
            row = json.loads(line, parse_constant=lambda _: None)
            row |= {name: _entries(row[name], shape) for name, shape in maps.items() if name in row}
        except (ValueError, AttributeError, TypeError):
            raise _refusal(place, f"row {number} is not an object") from None
        lines.write(json.dumps(row).encode() + b"\n")
    return lines.getvalue()


def _refusal(place: Location, cause: str) -> InputError:
    return InputError(
        f"{place} cannot be read as JSON Lines: {cause}\n"
        "Each line must be one object, and each key must keep one type. Rows count from 0."
    )
