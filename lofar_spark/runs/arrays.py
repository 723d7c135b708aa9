"""Named arrays in one file. The store, the row index and a search's scratch folder all use it."""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.storage import Location

Arrays = dict[str, np.ndarray]

_CHECKSUM_BYTES = 4


def write_arrays(file: Location, arrays: Mapping[str, np.ndarray], compress: bool = True) -> None:
    """An Arrow file of one row, so that the arrays can differ in length, and then its CRC-32."""
    table = pa.table({n: pa.LargeListArray.from_arrays([0, len(a)], a) for n, a in arrays.items()})
    options = pa.ipc.IpcWriteOptions(compression="lz4" if compress else None, use_threads=False)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    content = sink.getvalue()
    with file.writing() as stream:
        stream.write(content)
        stream.write(zlib.crc32(content).to_bytes(_CHECKSUM_BYTES, "little"))


def read_arrays(file: Location, names: Collection[str] | None = None) -> Arrays:
    data = memoryview(file.read_bytes())
    content, checksum = data[:-_CHECKSUM_BYTES], data[-_CHECKSUM_BYTES:]
    if not content or zlib.crc32(content) != int.from_bytes(checksum, "little"):
        raise removed(file)
    stored = pa.ipc.open_file(content).schema.names
    places = [place for place, name in enumerate(stored) if names is None or name in names]
    options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=places)
    return arrays_in(pa.ipc.open_file(content, options=options).read_all())


def arrays_in(table: pa.Table) -> Arrays:
    return {n: table[n].chunk(0).values.to_numpy(zero_copy_only=False) for n in table.schema.names}


def removed(file: Location) -> InputError:
    """Removes a damaged file, so that the next command makes it again."""
    file.delete()
    return InputError(f"{file} was damaged, and has been removed.\nRun the same command again.")


def narrowed(counts: np.ndarray) -> np.ndarray:
    """Numbers from 0 up, in as few bytes as they need."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)), copy=False)


@dataclass(frozen=True)
class FolderArrays:
    """A file for each key. They are read many times, so they are not compressed."""

    folder: Location

    def put(self, key: object, arrays: Arrays) -> None:
        write_arrays(self.folder / part_key(key), arrays, compress=False)

    def get(self, key: object) -> Arrays:
        return read_arrays(self.folder / part_key(key))
