"""What `selection.json` holds, and how a user's list of kept features is read."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from lofar_spark.config.decision import Goal
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import FORMAT_VERSION, Record, read_versioned
from lofar_spark.storage import Location

_LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")


class LabelShare(Record):
    """What one label gets from a selection that serves them all.

    `score_kept` is the kept share of the label's positive scores, or None if it has none.
    `score_alone` is that share had the selection served this label only, and `gives_up` names
    what it would then have kept as well.
    """

    score_kept: float | None
    score_alone: float | None
    gives_up: tuple[str, ...]


class Selection(Record):
    """`keep` and `drop` are in order, best first, and `undecided` is a part of `keep`.

    `tables` are all the tables before pruning. Whether a retrain has checked the selection is
    not stored, since that changes while the selection does not.
    """

    format_version: int = FORMAT_VERSION
    method: str
    goal: Goal
    keep: tuple[str, ...]
    drop: tuple[str, ...]
    undecided: tuple[str, ...]
    bytes_kept: int
    bytes_total: int
    inconclusive: bool = False
    entered: tuple[str, ...] | None = None
    left: tuple[str, ...] | None = None
    labels: dict[str, LabelShare]
    warnings: tuple[str, ...] = ()
    reasons: dict[str, str]
    ranking_id: str
    fingerprint: Fingerprint | None = None
    tables: tuple[Table, ...]
    estimated_tables: tuple[str, ...] = ()

    def write(self, file: Location) -> None:
        file.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def read(cls, file: Location) -> "Selection":
        if not file.info().is_file:
            raise InputError(f"there is no selection at {file}.\nMake one with lofar select.")
        return read_versioned(file, cls, "Run lofar select to replace it.")


def selection_file(run: RunFolder) -> Location:
    return run.root / "selection.json"


def stored_selection(run: RunFolder) -> Selection | None:
    file = selection_file(run)
    return Selection.read(file) if file.exists() else None


@dataclass(frozen=True)
class KeptNames:
    """`in_tables` are the features of a `selection.json`'s tables. A plain list has none."""

    file: Location
    names: tuple[str, ...]
    in_tables: frozenset[str]


def on_one_line(name: str) -> str:
    """Escapes all that some reader takes for a line break."""
    return _LINE_BREAK.sub(lambda found: found[0].encode("unicode_escape").decode(), name)


def read_kept_names(path: str, option: str, features: Collection[str]) -> KeptNames:
    """Reads a `selection.json`, its run folder, a JSON list, or text with a name on each line.

    Only the run's `features` can tell an escape in a line from a backslash in a name.
    """
    spelled = {on_one_line(name): name for name in features} | {name: name for name in features}
    forms = (
        f"Give {option} a selection.json, its run folder, or UTF-8 text with a name on each line."
    )
    file = Location.parse(path)
    if not file.info().is_file and file.exists():
        file = selection_file(RunFolder(file))
        path = str(file)
    if not file.info().is_file:
        raise InputError(f"there is no file at {path}.\n{forms}")
    try:
        text = file.read_bytes().decode("utf-8-sig")
        if file.name.lower().endswith(".json") or re.match(r'\s*\{\s*"', text):
            document = json.loads(text)
        else:
            document = [spelled.get(s, s) for s in re.split(r"\r\n?|\n", text) if s.strip()]
        document = document if isinstance(document, dict) else {"keep": document}
        names = document["keep"]
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            in_tables = (f for table in document.get("tables", ()) for f in table["features"])
            return KeptNames(file, tuple(dict.fromkeys(names)), frozenset(in_tables))
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(
        f"{file} names no features: it is neither a selection nor a list of names.\n"
        f"{forms} lofar select writes a damaged selection.json again."
    )
