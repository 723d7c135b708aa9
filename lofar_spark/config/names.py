"""Finds the columns or features that a user's list of names and patterns means."""

import re
from collections.abc import Iterable
from fnmatch import translate

from lofar_spark.errors import InputError, Problems, listed, suggestion

MAX_SUGGESTIONS = 10


class Names:
    """Known names. An exact name wins; then letter case is ignored, as in Spark."""

    def __init__(self, known: Iterable[str], kind: str = "column") -> None:
        self._kind, self._misses = kind, 0
        self._known = dict.fromkeys(known)
        self._by_folded: dict[str, list[str]] = {}
        for name in self._known:
            self._by_folded.setdefault(name.strip().casefold(), []).append(name)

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
        """Each entry is a name, or names and `*` patterns with commas between them."""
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
        if "*" not in part or self.find(part):
            return [self.one(part, option)]
        pattern = re.compile(translate(re.sub(r"[?\[]", r"[\g<0>]", part)), re.IGNORECASE)
        matches = [name for name in self._known if pattern.match(name)]
        if not matches:
            raise InputError(f"{option} has the pattern {part!r}, which no {self._kind} matches.")
        return matches
