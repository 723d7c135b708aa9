"""Reads the store of format 2, which held raw columns. Such a folder may have lost its source."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from lofar_spark.config.columns import PLAIN
from lofar_spark.runs.arrays import Arrays, arrays_in, removed
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import RunRecord
from lofar_spark.storage import Location


@dataclass(frozen=True)
class FormatTwoStore:
    """Its methods give a function that a task can call, or None if there is no such file."""

    run: RunFolder
    record: RunRecord

    def column(self, name: str) -> Callable[[], pa.ChunkedArray] | None:
        members = self.record.config.columns.get(name, PLAIN).from_
        file = self._file("columns", self._of_columns.key(name, *members))
        return partial(_column, file) if file else None

    def counts(self, name: str, rows: Fingerprint) -> Callable[[], Arrays] | None:
        if not self._files["counts"]:
            return None
        fingerprint = Fingerprint.of(self.record, [Input.SAMPLE, Input.LISTS], rows)
        counts, ids = (self._file("counts", fingerprint.key(name, *x)) for x in ([], ["ids"]))
        return partial(_counts, counts, ids) if counts and ids else None

    def _file(self, folder: str, key: str) -> Location | None:
        name = f"{key}.arrow"
        return self.run.private(folder) / name if name in self._files[folder] else None

    @cached_property
    def _of_columns(self) -> Fingerprint:
        return Fingerprint.of(self.record, [Input.SAMPLE], "columns", 2)

    @cached_property
    def _files(self) -> dict[str, set[str]]:
        folders = {name: self.run.private(name).files() for name in ("columns", "counts")}
        return {name: {f for f in own if f.endswith(".arrow")} for name, own in folders.items()}


def _counts(counts: Location, ids: Location) -> Arrays:
    return arrays_in(_tables(counts)[0]) | {"ids": _tables(ids)[0]["id"].to_numpy()}


def _column(file: Location) -> pa.ChunkedArray:
    """Each row of a table is a chunk: its values and, if those are of lists, their lengths."""
    chunks = []
    for table in _tables(file):
        values = [row.values for row in table["values"]]
        if "lengths" in table.column_names:
            values = list(map(_lists, (row.values for row in table["lengths"]), values))
        chunks += values
    return pa.chunked_array(chunks)


def _lists(lengths: pa.Array, values: pa.Array) -> pa.Array:
    offsets = np.append(0, lengths.fill_null(0).to_numpy().cumsum()).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=lengths.is_null())


def _tables(file: Location) -> list[pa.Table]:
    """The one table in the file or, if that is a table of pieces, each of those."""
    content = file.read_bytes()
    try:
        table = pa.ipc.open_file(content).read_all()
        table.validate(full=True)
        if table.schema.names != ["pieces"]:
            return [table]
        return [pa.ipc.open_file(piece.as_buffer()).read_all() for piece in table["pieces"]]
    except (pa.ArrowException, OSError):
        raise removed(file) from None
