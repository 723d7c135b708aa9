"""What `selection.json` holds."""

import json

from lofar_spark.config.decision import Goal
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.storage import Location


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
    tables: tuple[Table, ...]
    estimated_tables: tuple[str, ...] = ()

    def write(self, file: Location) -> None:
        file.write_bytes(self.model_dump_json(indent=2).encode() + b"\n")

    @classmethod
    def read(cls, file: Location) -> "Selection":
        if not file.info().is_file:
            raise InputError(f"there is no selection at {file}.\nMake one with lofar select.")
        try:
            document = json.loads(file.read_bytes())
            if (version := document["format_version"]) <= FORMAT_VERSION:
                return cls.model_validate(document)
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{file} is damaged, or was not written by lofar select.\n"
                "Run lofar select to replace it."
            ) from None
        raise InputError(
            f"{file} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}.\nUpgrade lofar-spark to open it."
        )


def selection_file(run: RunFolder) -> Location:
    return run.root / "selection.json"


def stored_selection(run: RunFolder) -> Selection | None:
    file = selection_file(run)
    return Selection.read(file) if file.exists() else None
