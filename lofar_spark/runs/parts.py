"""Results stored under a hash of all that made them.

Resuming, caching and never serving a stale result are then one mechanism.
"""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from lofar_spark.storage import Location

R = TypeVar("R", bound=BaseModel)


def part_key(*ingredients: object) -> str:
    """A stable hash of texts, numbers, settings and collections of them."""
    text = json.dumps(to_jsonable_python(ingredients), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Parts(Generic[R]):
    """One kind of result, as a JSON file for each key."""

    folder: Location
    record: type[R]

    def stored_keys(self) -> set[str]:
        names = self.folder.files()
        return {name.removesuffix(".json") for name in names if name.endswith(".json")}

    def read(self, keys: Iterable[str]) -> dict[str, R]:
        """The results that are stored under any of these keys."""
        stored = self.stored_keys()
        present = [key for key in keys if key in stored]
        with ThreadPoolExecutor(16) as pool:
            return dict(zip(present, pool.map(self._read_one, present), strict=True))

    def write(self, key: str, result: R) -> None:
        (self.folder / f"{key}.json").write_bytes(result.model_dump_json().encode())

    def _read_one(self, key: str) -> R:
        return self.record.model_validate_json((self.folder / f"{key}.json").read_bytes())
