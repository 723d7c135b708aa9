"""Opens one Parquet file of a source with PyArrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lofar_spark.metrics import Ints
from lofar_spark.sources.listing import StoredFile

FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class DataFile:
    """`partition` holds the columns whose value the file's place gives."""

    stored: StoredFile
    partition: Mapping[str, object] = field(default_factory=dict)


def open_parquet(file: StoredFile | pa.NativeFile, **options: object) -> pq.ParquetFile:
    # Spark reads the old INT96 timestamps as microseconds, unlike true nanosecond ones.
    source = file.location.open() if isinstance(file, StoredFile) else file
    if isinstance(source, pa.PythonFile):
        # Arrow buffers ahead in its own threads, which abort the process if they outlast Python.
        options["pre_buffer"] = False
    return pq.ParquetFile(source, coerce_int96_timestamp_unit="us", **options)


def group_starts(parquet: pq.ParquetFile) -> Ints:
    """The position of each row group's first row, and then the number of rows."""
    sizes = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
    return np.cumsum([0, *sizes])
