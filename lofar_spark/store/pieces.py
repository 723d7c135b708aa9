"""Pieces: what one tile found of one column, as bytes that can be stored or shuffled."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from lofar_spark.errors import InputError
from lofar_spark.storage import Location, retry_io

PIECES = "pieces"
_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_TILE_SCHEMA = pa.schema({"pieces": pa.large_binary(), "error": pa.string()})


@dataclass(frozen=True)
class Failure:
    """Why a column could not be read or scored. It stops no other column."""

    message: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Other errors' messages may quote raw IDs, so only their kind and place are kept."""
        if isinstance(error, InputError):
            return cls(str(error))
        kind = type(error).__name__
        if isinstance(
            error, OSError | MemoryError | pa.ArrowCapacityError | pa.ArrowNotImplementedError
        ):
            return cls(f"{kind}: {str(error).strip()}")
        return cls(f"{kind} in {traceback.extract_tb(error.__traceback__)[-1].name}")


@dataclass(frozen=True)
class Batch:
    """Some rows of some columns, as a reader yields them. `rows` says which rows they are."""

    rows: pa.Table
    columns: Mapping[str, "pa.ChunkedArray | Failure"]


Pieces: TypeAlias = "list[pa.Buffer] | Failure"


def pack(table: pa.Table) -> pa.Buffer:
    """A table of `PIECES` is compressed already."""
    sink, options = pa.BufferOutputStream(), None if table.schema.names == [PIECES] else _OPTIONS
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return sink.getvalue()


def unpack(piece: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_file(piece, options=_READ_OPTIONS).read_all()


def read_packed(file: Location) -> pa.Table:
    """A file of the store that is damaged is removed, so that the next command makes it again."""
    return read_parts(file)[0]


def read_parts(file: Location) -> list[pa.Table]:
    """The one table in the file or, if that is a table of `PIECES`, each of those."""
    data = file.read_bytes()
    try:
        table = unpack(data)
        if table.schema.names != [PIECES]:
            return [table]
        table.validate(full=True)
        return [unpack(piece.as_buffer()) for piece in table[PIECES]]
    except (pa.ArrowException, OSError):
        raise _removed(file) from None


def write_tile(file: Location, columns: Iterable[Pieces]) -> None:
    """Writes a record batch for each column, so that one can be read without the others."""
    with file.writing() as sink, pa.ipc.new_file(sink, _TILE_SCHEMA) as writer:
        for pieces in columns:
            if isinstance(pieces, Failure):
                writer.write_batch(pa.record_batch([[None], [pieces.message]], _TILE_SCHEMA))
            else:
                errors = pa.nulls(len(pieces), pa.string())
                writer.write_batch(pa.record_batch([as_binary(pieces), errors], _TILE_SCHEMA))


def as_binary(pieces: Sequence[pa.Buffer]) -> pa.Array:
    offsets = np.cumsum([0, *(piece.size for piece in pieces)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(pieces))]
    return pa.Array.from_buffers(pa.large_binary(), len(pieces), buffers)


@retry_io
def read_tile(file: Location, columns: Sequence[int]) -> list[Pieces]:
    """The pieces of the columns at these places in the tile's block."""
    try:
        with file.open() as source:
            reader = pa.ipc.open_file(source, options=_READ_OPTIONS)
            batches = [reader.get_batch(column) for column in columns]
    except pa.ArrowException:
        raise _removed(file) from None
    return [
        Failure(batch["error"][0].as_py())
        if batch["pieces"].null_count
        else [piece.as_buffer() for piece in batch["pieces"]]
        for batch in batches
    ]


def _removed(file: Location) -> InputError:
    file.delete()
    return InputError(f"{file} was damaged, and has been removed.\nRun the same command again.")
