"""Whatever is learned from the source is an analyzer, whose state merges, as in Deequ."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import pyarrow as pa

from lofar_spark.errors import InputError
from lofar_spark.scan.batches import Batch, Block, Failure
from lofar_spark.sources.listing import InputChangedError

R = TypeVar("R", covariant=True)

Piece = tuple[int, Any]
"""The part of the result that something belongs to, and that thing. Most results have one part."""


class Analyzer(ABC, Generic[R]):
    """Each task starts it, adds batches to it, and sends on the pieces that it yields.

    `held_bytes` is what it keeps from its start to its end, and `end_bytes` what it then sends.
    """

    columns: Block
    held_bytes: float = 0
    end_bytes: float = 0

    def start(self) -> "Analyzer[R]":
        """One that holds something returns a copy of itself to hold it."""
        return self

    @abstractmethod
    def add(self, batch: Batch) -> Iterable[Piece]: ...

    def end(self) -> Iterable[Piece]:
        return ()

    @abstractmethod
    def merge(self, pieces: Iterator[Any]) -> R:
        """One part of the result, from its pieces. It must not depend on how rows were batched."""


def fed(
    analyzers: Mapping[int, Analyzer[Any]], batches: Iterable[Batch]
) -> Iterator[tuple[int, int, Any]]:
    """Yields each piece after its analyzer's number. A column that fails gives a `Failure`."""
    by_column: dict[str | None, list[int]] = {}
    for number, analyzer in analyzers.items():
        by_column.setdefault(next(iter(analyzer.columns), None), []).append(number)
    started: dict[int, Analyzer[Any] | None] = {}
    for batch in batches:
        for number in (n for name in (None, *batch.columns) for n in by_column.get(name, ())):
            try:
                if number not in started:
                    started[number] = analyzers[number].start()
                if state := started[number]:
                    yield from ((number, *piece) for piece in state.add(batch))
            except (InputError, pa.ArrowException, MemoryError) as error:
                if isinstance(error, InputChangedError) or not analyzers[number].columns:
                    raise
                started[number] = None
                yield number, 0, Failure.of(error)
    while started:
        number, state = started.popitem()
        yield from ((number, *piece) for piece in (state.end() if state else ()))


def merged(analyzer: Analyzer[R], pieces: Iterable[Any]) -> R:
    def checked() -> Iterator[Any]:
        for piece in pieces:
            if isinstance(piece, Failure):
                raise InputError(piece.message)
            yield piece

    return analyzer.merge(checked())


def packed(piece: object) -> bytes:
    data = pickle.dumps(piece, protocol=5)
    return len(data).to_bytes(8, "little") + bytes(pa.compress(data, "lz4_raw"))


def unpacked(data: bytes) -> Any:
    size = int.from_bytes(data[:8], "little")
    return pickle.loads(pa.decompress(memoryview(data)[8:], size, "lz4_raw"))
