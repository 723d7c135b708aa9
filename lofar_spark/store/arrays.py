"""Arrays that the tasks of one job leave for each other in the run folder."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.runs.parts import part_key
from lofar_spark.storage import Location


@dataclass(frozen=True)
class FolderArrays:
    """An Arrow stream for each key. It has one row, so that its arrays can differ in length."""

    folder: Location

    def put(self, key: object, arrays: dict[str, np.ndarray]) -> None:
        row = pa.record_batch(
            {name: pa.LargeListArray.from_arrays([0, len(a)], a) for name, a in arrays.items()}
        )
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, row.schema) as stream:
            stream.write(row)
        (self.folder / part_key(key)).write_bytes(sink.getvalue())

    def get(self, key: object) -> dict[str, np.ndarray]:
        row = pa.ipc.open_stream((self.folder / part_key(key)).read_bytes()).read_next_batch()
        return {name: row[name].values.to_numpy() for name in row.schema.names}
