"""Binary blocks, in which columns cross Spark's shuffle, out of the reach of pandas' types."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa

from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import Sample, SampleRef
from lofar_spark.sources.listing import InputChangedError

BLOCK_COLUMNS = "unit long, slot long, sequence long, block binary"

_BUFFERED_BYTES = 96 << 20
_KEY_COLUMNS = 2
_CHANGED = (
    "the input gave other rows when it was read again.\n"
    "Rank a table that holds still, or store the DataFrame first."
)


def pack_blocks(
    sample: SampleRef, unit_of_slot: Mapping[int, int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Batches hold `fingerprint`, `partition`, and then a column for each slot."""
    for index, rows in enumerate(_buffered(batches)):
        places = pa.array(_places(sample.load(), rows["fingerprint"].to_numpy()))
        sequence = rows["partition"][0].as_py() << 32 | index
        for column, (slot, unit) in enumerate(unit_of_slot.items(), _KEY_COLUMNS):
            block = pa.table({"place": places, "value": rows.column(column)})
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, block.schema) as writer:
                writer.write_table(block.combine_chunks())
            yield pa.record_batch(
                {
                    "unit": [unit],
                    "slot": [slot],
                    "sequence": [sequence],
                    "block": pa.array([sink.getvalue().to_pybytes()], pa.binary()),
                }
            )


def unpack_column(blocks: pd.DataFrame, sample: Sample) -> pa.ChunkedArray:
    in_sequence = blocks.sort_values("sequence")["block"]
    rows = pa.concat_tables(pa.ipc.open_stream(block).read_all() for block in in_sequence)
    if len(rows) != len(sample):
        raise InputChangedError(_CHANGED)
    places = rows["place"].to_numpy()
    if (places[1:] >= places[:-1]).all():
        return rows["value"]
    # Rows that share a place keep their sequence, which is the same for every column.
    order = np.sort(places.astype(np.int64) << 32 | np.arange(len(places))) & 0xFFFFFFFF
    return rows["value"].take(order)


def _buffered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= _BUFFERED_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _places(sample: Sample, fingerprints: Ints) -> Ints:
    """Where each row belongs in the sample. Rows that are alike all get the first such place."""
    known, first_places = _index(sample)
    found = np.minimum(np.searchsorted(known, fingerprints), len(known) - 1)
    if (known[found] != fingerprints).any():
        raise InputChangedError(_CHANGED)
    return first_places[found]


@lru_cache(maxsize=1)
def _index(sample: Sample) -> tuple[Ints, Ints]:
    known, first_places = np.unique(sample.fingerprints, return_index=True)
    return known, first_places.astype(np.int32)
