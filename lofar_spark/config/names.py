"""Finds the columns or features that a user's list of names and patterns means."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate
from functools import lru_cache

from lofar_spark.errors import InputError, Problems, listed, suggestion

MAX_SUGGESTIONS = 10


def matches(pattern: str, name: str) -> bool:
    """Only `*` is special, and letter case is ignored."""
    return bool(_compiled(pattern).match(name))


def is_among(name: str, entries: Iterable[str]) -> bool:
    """Whether a user's names and patterns cover this one. It needs no list of the known names."""
    parts = (part.strip() for entry in entries for part in (entry, *entry.split(",")))
    return any(matches(part, name) for part in parts)


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", pattern)), re.IGNORECASE)


class Names:
    """Known names. An exact name wins; then letter case is ignored, as in Spark."""

    def __init__(self, known: Iterable[str], kind: str = "column") -> None:
        self._kind, self._misses = kind, 0
        self._known = dict.fromkeys(known)
        self._by_folded: dict[str, list[str]] = {}
        for name in self._known:
            self._by_folded.setdefault(name.strip().casefold(), []).append(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def find(self, name: str) -> str | None:
        if name in self._known:
            return name
        matches = self._by_folded.get(name.strip().casefold(), [])
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of {listed(matches)}. Give the exact name.")
        return matches[0] if matches else None

    def one(self, name: str, option: str) -> str:
        found = self.find(name)
        if found is None:
            # A suggestion looks at every name, so a long list of wrong ones would take too long.
            self._misses += 1
            hint = suggestion(name, self._known) if self._misses <= MAX_SUGGESTIONS else ""
            raise InputError(f"{option} names {name!r}, but there is no such {self._kind}.{hint}")
        return found

    def many(self, entries: Iterable[str], option: str) -> list[str]:
        """An entry is a name, or names, `*` patterns and `a..z` ranges with commas between."""
        problems = Problems()
        found: list[str] = []
        for entry in entries:
            parts = [entry] if self.find(entry) else filter(None, map(str.strip, entry.split(",")))
            for part in parts:
                with problems.collecting():
                    found += self._matching(part, option)
        problems.raise_any()
        return list(dict.fromkeys(found))

    def _matching(self, part: str, option: str) -> list[str]:
        if ".." in part and not self.find(part):
            known = list(self._known)
            ends = sorted(known.index(self.one(end, option)) for end in part.split("..", 1))
            return known[ends[0] : ends[1] + 1]
        if "*" not in part or self.find(part):
            return [self.one(part, option)]
        found = [name for name in self._known if matches(part, name)]
        if not found:
            raise InputError(f"{option} has the pattern {part!r}, which no {self._kind} matches.")
        return found
