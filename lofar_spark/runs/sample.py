"""The sampled rows with their labels and roles, in the order that every reader keeps."""

from dataclasses import dataclass, fields
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lofar_spark.errors import InputError
from lofar_spark.metrics import Floats, Ints, Outcomes
from lofar_spark.runs.record import Record
from lofar_spark.storage import Location

UNLABELLED = -1
_LABEL_PREFIX = "label:"


class Role(IntEnum):
    FIT = 0
    SCORE = 1
    VALIDATION = 2
    TEST = 3

    def __str__(self) -> str:
        return self.name.lower()


SPLIT_NAMES = (*map(str, Role), "train")
"""What a `--split` column may hold."""
TRAIN = SPLIT_NAMES.index("train")


class RowGroups(Record):
    """Some `of` the input's row groups: by file, where each starts and where the next does."""

    spans: dict[str, list[tuple[int, int]]]
    of: int

    @property
    def count(self) -> int:
        return sum(map(len, self.spans.values()))


class SampleFacts(Record):
    """What the draw learned about the input.

    A row of stratum `s` is in the sample if its identity's hash is at most `cutoffs[s]`, and
    with no cutoffs every labelled row is. `files` are paths below the input's root. If there
    are `row_groups`, all else is said of those alone, but for `usable_rows`: that estimates the
    labelled rows of the whole input. Format 1 did not count them.
    """

    input_rows: int
    usable_rows: int = 0
    unlabelled: dict[str, int]
    cutoffs: dict[int, int]
    files: tuple[str, ...] = ()
    repeated_share: float = 0.0
    times_are_dates: bool = False
    row_groups: RowGroups | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays with one entry a row. A label is 1, 0 or `UNLABELLED`.

    Rows with equal `fingerprints` are alike in all that is stored here, so they can swap places.
    `files` (indexes into `facts.files`) and `positions` say where a row lies, if it is in Parquet.
    `weights` are the user's times the `sampling_weights`, which undo the favouring of positives.
    """

    facts: SampleFacts
    labels: dict[str, Ints]
    roles: Ints
    fingerprints: Ints
    identities: Ints | None = None
    weights: Floats | None = None
    sampling_weights: Floats | None = None
    groups: Ints | None = None
    group_hashes: Ints | None = None
    times: Floats | None = None
    files: Ints | None = None
    positions: Ints | None = None

    def __len__(self) -> int:
        return len(self.roles)

    @property
    def unsampled_rows(self) -> int:
        """How many labelled rows of the input are not in the sample."""
        facts = self.facts
        if not (facts.cutoffs or facts.row_groups):
            return 0
        usable = facts.usable_rows or facts.input_rows - min(facts.unlabelled.values())
        return max(usable - len(self), 1)

    def rows(self, role: Role, label: str | None = None) -> Ints:
        """The rows that have this role and, if one is named, a value for this label."""
        chosen = self.roles == role
        if label is not None:
            chosen &= self.labels[label] != UNLABELLED
        return np.flatnonzero(chosen).astype(np.int32)

    def outcomes(self, label: str, rows: Ints) -> Outcomes:
        return Outcomes(
            positive=self.labels[label][rows] == 1,
            weights=np.ones(len(rows)) if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def write(self, file: Location) -> None:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
        arrays |= {_LABEL_PREFIX + name: labels for name, labels in self.labels.items()}
        table = pa.table(arrays, metadata={"facts": self.facts.model_dump_json()})
        file.write_table(table, use_dictionary=False)


class LostSampleError(InputError):
    """The sample's file cannot be read."""


@lru_cache(maxsize=1)
def read_sample(file: Location) -> Sample:
    """Cached, since a worker scores many features against one sample, whose file never changes."""
    try:
        table = pq.ParquetFile(pa.BufferReader(file.read_bytes())).read()
    except FileNotFoundError:
        raise LostSampleError(
            f"{file} is missing, or an executor cannot see it.\nPut the run folder on a disk or an "
            "object store that all executors share, and run lofar rank again."
        ) from None
    except (pa.ArrowException, OSError) as error:
        raise LostSampleError(
            f"{file} is damaged: {str(error).strip().rstrip('.')}.\n"
            "Run lofar rank again, which draws the same sample from the input."
        ) from None
    arrays = {name: table[name].to_numpy() for name in table.column_names}
    labels = {
        name.removeprefix(_LABEL_PREFIX): arrays.pop(name)
        for name in table.column_names
        if name.startswith(_LABEL_PREFIX)
    }
    facts = SampleFacts.model_validate_json(table.schema.metadata[b"facts"])
    return Sample(facts=facts, labels=labels, **arrays)


@dataclass(frozen=True)
class SampleRef:
    """How a task gets the sample: from the run folder or, if none is shared, with the task."""

    source: Location | Sample

    def load(self) -> Sample:
        return self.source if isinstance(self.source, Sample) else read_sample(self.source)
