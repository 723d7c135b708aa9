"""Pieces: what one tile found of one column, as bytes that can be stored or shuffled."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa

from lofar_spark.errors import InputError
from lofar_spark.storage import Location, retry_io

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
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=_OPTIONS) as writer:
        writer.write_table(table)
    return sink.getvalue()


def unpack(piece: pa.Buffer | bytes) -> pa.Table:
    return pa.ipc.open_file(piece, options=_READ_OPTIONS).read_all()


def read_packed(file: Location) -> pa.Table:
    """A file of the store that is damaged is removed, so that the next command makes it again."""
    data = file.read_bytes()
    try:
        return unpack(data)
    except (pa.ArrowException, OSError):
        raise _removed(file) from None


def write_tile(file: Location, columns: Iterable[Pieces]) -> None:
    """Writes a record batch for each column, so that one can be read without the others."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, _TILE_SCHEMA) as writer:
        for pieces in columns:
            if isinstance(pieces, Failure):
                writer.write_batch(pa.record_batch([[None], [pieces.message]], _TILE_SCHEMA))
            else:
                values = [piece.to_pybytes() for piece in pieces]
                writer.write_batch(pa.record_batch([values, [None] * len(values)], _TILE_SCHEMA))
    file.write_bytes(sink.getvalue())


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
