"""Results stored under a hash of their inputs, which serves both to cache and to resume.

A fingerprint covers a whole result. The keys of shards and trained models are finer, so that a new
feature or another budget reuses every column and model that it does not touch. They hash the same
ingredients in the same order as format 1 did, so what it stored is still found.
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

    def read(self, keys: Iterable[str]) -> dict[str, R]:
        """The results under any of these keys. A damaged one counts as missing."""
        stored = self.folder.files()
        present = [key for key in keys if f"{key}.json" in stored]
        with ThreadPoolExecutor(16) as pool:
            results = zip(present, pool.map(self._read_one, present), strict=True)
            return {key: result for key, result in results if result is not None}

    def write(self, key: str, result: R) -> None:
        self.file(key).write_bytes(result.model_dump_json().encode())

    def file(self, key: str) -> Location:
        return self.folder / f"{key}.json"

    def _read_one(self, key: str) -> R | None:
        try:
            return self.record.model_validate_json(self.file(key).read_bytes())
        except (ValueError, FileNotFoundError):
            return None
