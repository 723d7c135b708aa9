"""One column as an Arrow IPC file, with a checksummed record batch for each shard."""

import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa

from lofar_spark.runs.record import FORMAT_VERSION, DamagedError
from lofar_spark.storage import Location

T = TypeVar("T")

_CHECKSUM = b"crc32"
# Arrow reports a failed decompression as an OSError, and a garbled length as a MemoryError.
_READ_ERRORS = (pa.ArrowException, OSError, ValueError, IndexError, MemoryError)


def write_column(file: Location, kind: pa.DataType, shards: Iterable[pa.Array]) -> None:
    schema = pa.schema({"values": kind}, metadata={"format_version": str(FORMAT_VERSION)})
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_file(sink, schema, options=options) as writer:
        for shard in shards:
            batch = pa.record_batch([shard], schema=schema)
            writer.write_batch(batch, custom_metadata={_CHECKSUM: _checksum(batch.column(0))})
    file.write_bytes(sink.getvalue())


def read_shard(file: Location, number: int) -> pa.Array:
    return _read(file, lambda reader: _checked_shard(reader, number))


def is_whole(file: Location, shards: int) -> bool:
    """Whether the file is there with this many undamaged shards. It decodes one at a time."""
    try:
        _read(file, lambda reader: [len(_checked_shard(reader, n)) for n in range(shards)])
    except (FileNotFoundError, DamagedError):
        return False
    return True


def _read(file: Location, read: Callable[[pa.ipc.RecordBatchFileReader], T]) -> T:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with suppress(*_READ_ERRORS), file.open() as source:
        return read(pa.ipc.open_file(source, options=options))
    # Damage and a failing store raise the same errors. Only damage does so from memory.
    content = file.in_memory()
    try:
        return read(pa.ipc.open_file(content, options=options))
    except _READ_ERRORS:
        raise DamagedError(f"{file} is damaged.") from None


def _checked_shard(reader: pa.ipc.RecordBatchFileReader, number: int) -> pa.Array:
    batch, metadata = reader.get_batch_with_custom_metadata(number)
    batch.validate(full=True)
    # Format 1 has no checksums.
    if metadata and metadata.get(_CHECKSUM) != _checksum(batch.column(0)):
        raise ValueError("the checksum does not match")
    return batch.column(0)


def _checksum(shard: pa.Array) -> bytes:
    arrays = [shard.value_lengths(), shard.flatten()] if pa.types.is_list(shard.type) else [shard]
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.to_numpy(zero_copy_only=False), checksum)
    return str(checksum).encode()
