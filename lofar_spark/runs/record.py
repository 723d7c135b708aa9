"""What `run.json` holds, and how versioned JSON is read."""

import json
from collections.abc import Callable, Sequence
from datetime import datetime, timezone
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from lofar_spark.config.rank import RankConfig
from lofar_spark.config.tables import Table
from lofar_spark.errors import InputError
from lofar_spark.estimator.flags import Flag
from lofar_spark.storage import Location
from lofar_spark.timing import Timing

FORMAT_VERSION = 3

R = TypeVar("R", bound=BaseModel)


class DamagedError(InputError):
    """A stored file is truncated or garbled. `problem` says so after the file's name."""

    problem = "is damaged"


def read_versioned(
    file: Location, record: type[R], remedy: str, translate: Callable[[Any], object] = dict
) -> R:
    """Reads JSON of this format version or an earlier one. `remedy` says how to make it again."""
    try:
        document = json.loads(file.read_bytes())
        if (version := document["format_version"]) <= FORMAT_VERSION:
            return record.model_validate(translate(document))
    except (ValueError, KeyError, TypeError):
        raise DamagedError(f"{file} is damaged, or was not written by lofar.\n{remedy}") from None
    raise InputError(
        f"{file} has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}.\nUpgrade lofar-spark to open it."
    )


class Record(BaseModel):
    """Stored as JSON. A later release may add a field, with a default, and old files still open."""

    model_config = ConfigDict(frozen=True)


class InputIdentity(Record):
    """Equal identities mean equal rows.

    `fingerprint` covers the files' names, sizes and times, or a table's version. `spark_only` says
    that Python opened none of its remote files.
    """

    location: str
    format: str
    fingerprint: str
    files: int | None = None
    version: int | None = None
    rows: int | None = None
    spark_only: bool = False


class LabelSummary(Record):
    """`rows` and `positives` count the sample by role. `unlabelled` counts the input's rows.

    The `positives` of a share are those of all its trials, and an amount has none.
    """

    name: str
    expression: str
    rows: dict[str, int]
    positives: dict[str, int]
    unlabelled: int
    background_rows: int = 0
    kind: Literal["binary", "share", "amount"] = "binary"


def lack_for_retrain(labels: Sequence[LabelSummary]) -> str | None:
    """Says so if the split has left no rows on which a retrain could stop, or be tested."""
    empty = [role for role in ("validation", "test") if not any(o.rows.get(role) for o in labels)]
    if not empty:
        return None
    return (
        f"The sample has no {' or '.join(map(repr, empty))} rows, so this run cannot be checked "
        "by a retrain. For that, rank into a new folder with a --split or shares that give it some."
    )


class Columns(Record):
    """The part that each input column plays. `skipped` gives the reason for each left out.

    The IDs of the `weighted` features have weights.
    """

    features: tuple[str, ...]
    dense: tuple[str, ...]
    skipped: dict[str, str]
    group: str | None = None
    weighted: tuple[str, ...] = ()


class FeederChoice(Record):
    name: Literal["direct", "spark"]
    reason: str


class Doubt(Record):
    """Why a feature cannot be judged. It is then undecided, and no plan drops it.

    `label` is the one that it may leak. `settings` are what `rank.columns` seems to lack for it.
    `time` is that of a change, `when` the same as people read it, and `where` a condition that
    takes the rows on the side of it that is fair to the feature.
    """

    flag: Flag
    label: str | None = None
    settings: dict[str, str] = {}
    time: float | None = None
    is_fair_after: bool = True
    when: str | None = None
    where: str | None = None


class Repeats(Record):
    """The `key` columns tell apart all rows but the repeats, which are `share` of the source's."""

    key: tuple[str, ...]
    share: float


class Audit(Record):
    """What the run found out about the log, beyond its settings.

    `other_times` hold times, though not plainly the event's. `amounts` are integers that became
    dense inputs, and `float_ids` floats that became features.
    Without `moves_columns`, no column changes its role in these ways.
    `unripe` has, for a label whose newest rows lack positives, the condition that leaves them out.
    """

    found_time: bool = False
    other_times: tuple[str, ...] = ()
    restating_time: tuple[str, ...] = ()
    repeats: Repeats | None = None
    moves_columns: bool = False
    amounts: tuple[str, ...] = ()
    float_ids: tuple[str, ...] = ()
    unripe: dict[str, str] = {}
    doubts: dict[str, Doubt] = {}


class RunRecord(Record):
    """`sample_id` hashes all that the folder is bound to, and goes into every part's key."""

    format_version: int = FORMAT_VERSION
    status: Literal["running", "partial", "done"]
    created_at: datetime = Field(
        default_factory=lambda: datetime.now(timezone.utc).replace(microsecond=0)
    )
    config: RankConfig
    input: InputIdentity
    sample_id: str
    input_rows: int
    sample_rows: int
    unread_rows: int | None = None
    labels: tuple[LabelSummary, ...]
    columns: Columns
    tables: tuple[Table, ...] = ()
    feeder: FeederChoice
    audit: Audit = Audit()
    warnings: tuple[str, ...] = ()
    versions: dict[str, str]
    stages: dict[str, Timing] = {}

    @property
    def label_names(self) -> list[str]:
        return [label.name for label in self.labels]

    @property
    def leaks(self) -> list[str]:
        """The columns that may leak a label. They enter no model."""
        return sorted(n for n, doubt in self.audit.doubts.items() if doubt.flag is Flag.LEAK)

    @property
    def trainable(self) -> list[str]:
        leaks = set(self.leaks)
        return [feature for feature in self.columns.features if feature not in leaks]
