"""Named arrays as Arrow, and the folder in which the tasks of one job leave them for each other."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.runs.parts import part_key
from lofar_spark.storage import Location


def as_table(arrays: Mapping[str, np.ndarray]) -> pa.Table:
    """The table has one row, so that its arrays can differ in length."""
    return pa.table({n: pa.LargeListArray.from_arrays([0, len(a)], a) for n, a in arrays.items()})


def arrays_in(table: pa.Table) -> dict[str, np.ndarray]:
    return {name: table[name].chunk(0).values.to_numpy() for name in table.column_names}


@dataclass(frozen=True)
class FolderArrays:
    """An Arrow stream for each key. They are read many times, so they are not compressed."""

    folder: Location

    def put(self, key: object, arrays: dict[str, np.ndarray]) -> None:
        table, sink = as_table(arrays), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write(table)
        (self.folder / part_key(key)).write_bytes(sink.getvalue())

    def get(self, key: object) -> dict[str, np.ndarray]:
        return arrays_in(pa.ipc.open_stream((self.folder / part_key(key)).read_bytes()).read_all())
