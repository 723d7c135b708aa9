"""Runs the rounds of a search on executors, and stores their results, so that it can go on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar, get_type_hints

import numpy as np
from pydantic import TypeAdapter

from lofar_spark.estimator.joint.arrays import ArrayStore

R = TypeVar("R")
U = TypeVar("U")

Spread = Callable[[str, Callable[[Any], Any], Sequence[Any]], list[Any]]
"""A parallel `map` on executors, whose first argument is the title of the round."""


def remembered(store: ArrayStore, key: object, kind: Any, compute: Callable[[], R]) -> R:
    """Computes a small result once. `kind` is its type, by which it is stored as JSON."""
    adapter = TypeAdapter[R](kind)
    try:
        return adapter.validate_json(store.get(key)["json"].tobytes())
    except FileNotFoundError:
        result = compute()
    store.put(key, {"json": np.frombuffer(adapter.dump_json(result), np.uint8)})
    return result


@dataclass
class Rounds:
    """A search is deterministic, so a round is known by its number. Work must be annotated."""

    store: ArrayStore
    spread: Spread
    count: int = 0

    def map(self, title: str, work: Callable[[U], R], units: Sequence[U]) -> list[R]:
        if not units:
            return []
        self.count += 1
        kind = get_type_hints(work.func if isinstance(work, partial) else work)["return"]
        run = partial(self.spread, title, work, units)
        return remembered(self.store, ("round", self.count, title), list[kind], run)  # type: ignore[valid-type]

    def once(self, title: str, work: Callable[[U], R], unit: U) -> R:
        return self.map(title, work, [unit])[0]

    def each(
        self, verb: str, work: Callable[[Sequence[U]], list[R]], items: Sequence[U], size: int
    ) -> dict[U, R]:
        """Each item's result, from tasks of `size` items."""
        results = self.map(f"{verb} ({len(items):,})", work, chunks(items, size))
        return dict(zip(items, chain(*results), strict=True))


def chunks(items: Sequence[U], size: int) -> list[tuple[U, ...]]:
    return [tuple(items[start : start + size]) for start in range(0, len(items), size)]
