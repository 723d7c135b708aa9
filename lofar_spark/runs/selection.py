"""What `selection.json` holds, and how a user's list of kept features is read."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import Field, TypeAdapter, ValidationError

from lofar_spark.config.decision import Goal
from lofar_spark.config.tables import Table
from lofar_spark.enums import StrEnum
from lofar_spark.errors import InputError
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.migrations import contents
from lofar_spark.runs.plans import Size, TablePlan
from lofar_spark.runs.record import FORMAT_VERSION, DamagedError, Record, read_versioned
from lofar_spark.storage import Location

_LINE_BREAK = re.compile(r"[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
LEAST_RISE = 1e-5
"""A smaller rise in NE is not shown."""


class Cause(StrEnum):
    """Why a feature is kept or dropped. `pinned` and `previous` serve both, and the rest one."""

    PINNED = "pinned"
    PREVIOUS = "previous"

    UNDECIDED = "undecided"
    GAIN = "gain"
    PARTNER = "needed by a partner"
    FREE = "free"
    STAND_IN = "stands in"
    SPARE_ROOM = "spare room"

    CONSTANT = "constant"
    REPLACED = "replaced"
    NO_SIGNAL = "no signal"
    CANNOT_TELL = "cannot tell"
    TOO_LARGE = "too large"
    LOST_PARTNER = "lost its partner"
    OUTRANKED = "outranked"


class Rise(Record):
    """A rise in NE, as a share of the NE with all features, and its 90% interval.

    There is no interval if a part of it is assumed. It may then be `up_to` so much by the error of
    the rest. It `is_validated` if it comes from rows that did not choose the plan.
    """

    value: float
    interval: tuple[float, float] | None
    is_validated: bool = True
    up_to: float | None = None

    @property
    def top(self) -> float:
        return self.interval[1] if self.interval else self.up_to or self.value

    @property
    def is_clear(self) -> bool:
        """Whether all of its interval is above 0."""
        return (self.interval[0] if self.interval else self.value) >= LEAST_RISE / 2


ByLabel = dict[str, Rise]


class Cost(Record):
    """What a plan costs one label. `score_kept` is the share of its gain that is left, if any."""

    score_kept: float | None
    ne_rise: Rise | None = None


class FrontierPoint(Record):
    """What `--max-bytes` selects at this `limit`. At a jump, `jump` is the table that enters."""

    limit: str
    bytes_kept: int
    features: int
    score_kept: dict[str, float | None]
    ne_rise: dict[str, float] = Field(default_factory=dict)
    rises: ByLabel = Field(default_factory=dict)
    jump: str | None = None

    def rise(self, label: str) -> Rise | None:
        """`rises` has what `ne_rise` has, with its errors. An earlier release stored none."""
        if label not in self.ne_rise:
            return None
        return self.rises.get(label) or Rise(value=self.ne_rise[label], interval=None)


class LabelShare(Cost):
    """What one label gets from a selection that serves them all.

    `score_alone` is its `score_kept` had the selection served this label only, and `gives_up`
    names what it would then have kept as well.
    """

    score_alone: float | None
    gives_up: tuple[str, ...]


class Selection(Record):
    """`keep` and `drop` are in order, best first, and `undecided` is a part of `keep`.

    `tables` are all the tables before pruning. `doubts` and `hurt` repeat the warnings that make
    it inconclusive, and those about segments. It is `checked` once a retrain has measured its cost
    for every label. `failed_checks` say why its retrain is no check, which makes it inconclusive
    too. Each retrain brings both up to date. `feature_costs` are those of dropping each feature,
    and `table_costs` those of the change that the plan makes to a table.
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
    checked: bool = False
    entered: tuple[str, ...] | None = None
    left: tuple[str, ...] | None = None
    labels: dict[str, LabelShare]
    warnings: tuple[str, ...] = ()
    reasons: dict[str, str]
    ranking_id: str
    fingerprint: Fingerprint | None = None
    tables: tuple[Table, ...]
    estimated_tables: tuple[str, ...] = ()
    shrink: bool = False
    serving: bool = False
    plan: tuple[TablePlan, ...] = ()
    causes: dict[str, Cause] = Field(default_factory=dict)
    doubts: tuple[str, ...] = ()
    failed_checks: tuple[str, ...] = ()
    hurt: tuple[str, ...] = ()
    frontier: tuple[FrontierPoint, ...] = ()
    feature_costs: dict[str, ByLabel] = Field(default_factory=dict)
    table_costs: dict[str, ByLabel] = Field(default_factory=dict)

    @property
    def resized(self) -> dict[str, Size]:
        return {t.name: t.after for t in self.plan if t.after and t.action == "shrink"}

    @property
    def request(self) -> str:
        """The goal, as flags."""
        goals = self.goal.model_dump(exclude_none=True)
        flags = [f"--{name.replace('_', '-')} {value}" for name, value in goals.items()]
        return " ".join(flags + ["--shrink"] * self.shrink + ["--serving"] * self.serving)

    def write(self, file: Location) -> None:
        file.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def read(cls, file: Location) -> "Selection":
        if not file.info().is_file:
            raise InputError(f"there is no selection at {file}.\nMake one with lofar select.")
        return read_versioned(file, cls, "Run lofar select to replace it.", contents.selection)


def selection_file(run: RunFolder) -> Location:
    return run.root / "selection.json"


@dataclass(frozen=True)
class KeptNames:
    """`selection` is the one that the file holds. A plain list of names has none."""

    file: Location
    names: tuple[str, ...]
    selection: Selection | None = None


def on_one_line(name: str) -> str:
    """Escapes all that some reader takes for a line break."""
    return _LINE_BREAK.sub(lambda found: found[0].encode("unicode_escape").decode(), name)


def read_kept_names(path: str, option: str, features: Collection[str]) -> KeptNames:
    """Reads a run folder, a `.json` file with a selection or a list, or a name on each line.

    Only the run's `features` can tell an escape in a line from a backslash in a name.
    """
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
        if not file.name.lower().endswith(".json"):
            spelled = {on_one_line(f): f for f in features} | {f: f for f in features}
            lines = re.split(r"\r\n?|\n", text)
            names = [spelled.get(line, line) for line in lines if line.strip()]
        elif isinstance(document := json.loads(text), list):
            names = TypeAdapter(list[str]).validate_python(document)
        else:
            selection = Selection.read(file)
            return KeptNames(file, selection.keep, selection)
    except (DamagedError, UnicodeError, json.JSONDecodeError, ValidationError):
        raise InputError(
            f"{file} names no features: it is neither a selection nor a list of names.\n"
            f"{forms} lofar select writes a damaged selection.json again."
        ) from None
    return KeptNames(file, tuple(dict.fromkeys(names)))
