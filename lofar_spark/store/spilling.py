"""Holds batches on a worker's own disk, to go through them a few columns at a time."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from lofar_spark.store.pieces import Batch, Failure, pack, unpack
from lofar_spark.store.tiles import Block

SPILL_BYTES = 2 << 30


@dataclass(frozen=True)
class Spill:
    """Some batches, with a file for each of them and each group of columns."""

    folder: Path
    failures: list[dict[str, Failure]]

    def replay(self, group: int, names: Block) -> Iterator[Batch]:
        for number, failures in enumerate(self.failures):
            rows, table = (
                unpack((self.folder / f"{number}-{p}").read_bytes()) for p in ("rows", group)
            )
            yield Batch(rows, {name: failures.get(name) or table[name] for name in names})


def spills(batches: Iterable[Batch], groups: Sequence[Block], folder: Path) -> Iterator[Spill]:
    """Each batch must have all the columns. A spill's files are written over by the next."""
    spill, size = Spill(folder, []), 0
    for batch in batches:
        failures = {name: c for name, c in batch.columns.items() if isinstance(c, Failure)}
        tables: dict[object, pa.Table] = {"rows": batch.rows}
        for group, names in enumerate(groups):
            tables[group] = pa.table({n: batch.columns[n] for n in names if n not in failures})
        for part, table in tables.items():
            size += (folder / f"{len(spill.failures)}-{part}").write_bytes(pack(table))
        spill.failures.append(failures)
        if size >= SPILL_BYTES:
            yield spill
            spill, size = Spill(folder, []), 0
    if spill.failures:
        yield spill
