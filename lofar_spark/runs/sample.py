"""The sampled rows with their labels and roles, in the order that every reader keeps."""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from lofar_spark.enums import StrEnum
from lofar_spark.errors import InputError
from lofar_spark.metrics import Bools, Floats, Ints, Outcomes, bounded
from lofar_spark.runs.record import Record
from lofar_spark.storage import Location

UNLABELLED = -1
_PREFIXES = {"labels": "label:", "values": "value:", "trials": "trials:", "segments": "segment:"}


def label_column(label: str) -> str:
    return _PREFIXES["labels"] + label


def segment_column(name: str) -> str:
    return _PREFIXES["segments"] + name


def value_column(label: str) -> str:
    return _PREFIXES["values"] + label


def trials_column(label: str) -> str:
    return _PREFIXES["trials"] + label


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


class Split(StrEnum):
    TRAIN = "train"
    VALIDATION = "validation"
    TEST = "test"

    def rows(self, sample: "Sample", label: str | None = None) -> Ints:
        """This split's rows of the sample, in order. Networks train on `fit` and `score`."""
        roles = [Role.FIT, Role.SCORE] if self is Split.TRAIN else [Role[self.name]]
        return np.sort(np.concatenate([sample.rows(role, label) for role in roles]))


class RowGroups(Record):
    """Some `of` the input's row groups: by file, where each starts and where the next does."""

    spans: dict[str, list[tuple[int, int]]]
    of: int

    @property
    def count(self) -> int:
        return sum(map(len, self.spans.values()))


class Periods(Record):
    """Those of `--refresh`. Each but the first begins at one of `starts`, in the time's own unit.

    A period's labels are known once `lag` more periods have ended.
    """

    starts: tuple[float, ...]
    lag: int

    def of(self, times: Floats) -> Ints:
        return np.searchsorted(self.starts, times, "right").astype(np.int32)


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
    timeless_rows: int = 0
    row_groups: RowGroups | None = None
    periods: Periods | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """Arrays with one entry a row. A label is 1, 0 or `UNLABELLED`.

    Rows with equal `fingerprints` are alike in all that is stored here, so they can swap places.
    `files` (indexes into `facts.files`) and `positions` say where a row lies, if it is in Parquet.
    `weights` are the user's times the `sampling_weights`, which undo the favouring of positives.

    A label that is a share or an amount also has `values`, and is 1 where its value is above 0.
    Only a share has `trials`. `segments` marks the rows of each `--segment`.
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
    values: dict[str, Floats] = field(default_factory=dict)
    trials: dict[str, Floats] = field(default_factory=dict)
    segments: dict[str, Bools] = field(default_factory=dict)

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

    @cached_property
    def searched_rows(self) -> Ints:
        """The `fit` rows, then the `score` rows and then the `validation` rows."""
        return np.concatenate([self.rows(role) for role in Role if role is not Role.TEST])

    @property
    def bonds(self) -> np.ndarray | None:
        """Rows that are near in this may not be independent: a time, a group or a repeated key."""
        repeated = self.identities if self.facts.repeated_share else None
        given = (self.times, self.group_hashes, repeated)
        return next((own for own in given if own is not None), None)

    def shares_of(self, label: str, values: Floats) -> Floats:
        """A share stays as it is. An amount becomes its mid-rank quantile among the `fit` rows."""
        if label in self.trials:
            return values
        amounts, below = self._distributions[label]
        first, last = np.searchsorted(amounts, values), np.searchsorted(amounts, values, "right")
        return (below[first] + below[last]) / 2

    def truth(self, label: str, rows: Ints) -> np.ndarray:
        """What a model should predict for these rows, from 0 to 1, or else `UNLABELLED`."""
        labels = self.labels[label][rows]
        if label not in self.values:
            return labels
        shares = self.shares_of(label, self.values[label][rows])
        return np.where(labels == UNLABELLED, UNLABELLED, shares)

    def members(self, rows: Ints) -> dict[str, Bools]:
        """For each segment, which of these rows are in it."""
        return {name: is_member[rows] for name, is_member in self.segments.items()}

    def row_weights(self, rows: Ints) -> Floats:
        return np.ones(len(rows)) if self.weights is None else self.weights[rows]

    def loss_weights(self, label: str, rows: Ints) -> Floats:
        """The weights of these rows in a label's loss, where a share counts for all its trials."""
        weights = self.row_weights(rows)
        return weights * self.trials[label][rows] if label in self.trials else weights

    @cached_property
    def weight_unit(self) -> float:
        """The unit of the shards' weights, since the sum of a billion raw ones could overflow."""
        return float(self.row_weights(Split.TRAIN.rows(self)).max())

    def scaled_weights(self, label: str, rows: Ints) -> Floats:
        return self.loss_weights(label, rows) / self.weight_unit

    def outcomes(self, label: str, rows: Ints) -> Outcomes:
        groups = None if self.groups is None else self.groups[rows]
        return Outcomes.of(self.truth(label, rows), self.loss_weights(label, rows), groups)

    @cached_property
    def _distributions(self) -> dict[str, tuple[Floats, Floats]]:
        """Each amount's sorted `fit` values, and the share of the weight that is before each."""
        found = {}
        for label in self.values.keys() - self.trials.keys():
            fit = self.rows(Role.FIT, label)
            fit = fit[np.argsort(self.values[label][fit], kind="stable")]
            below = np.append(0, bounded(self.row_weights(fit)).cumsum())
            found[label] = self.values[label][fit], below / (below[-1] or 1)
        return found

    def write(self, file: Location) -> None:
        stored = {own.name: getattr(self, own.name) for own in fields(self)}
        arrays = {name: value for name, value in stored.items() if isinstance(value, np.ndarray)}
        for kind, prefix in _PREFIXES.items():
            arrays |= {prefix + label: values for label, values in stored[kind].items()}
        table = pa.table(arrays, metadata={"facts": self.facts.model_dump_json()})
        file.write_table(table, use_dictionary=False)


class LostSampleError(InputError):
    """The sample's file cannot be read."""


@lru_cache(maxsize=1)
def read_sample(file: Location) -> Sample:
    """Cached, since a worker scores many features against one sample, whose file never changes."""
    try:
        table = file.read_table()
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
    for kind, prefix in _PREFIXES.items():
        names = [name for name in table.column_names if name.startswith(prefix)]
        arrays[kind] = {name.removeprefix(prefix): arrays.pop(name) for name in names}
    return Sample(SampleFacts.model_validate_json(table.schema.metadata[b"facts"]), **arrays)


@dataclass(frozen=True)
class SampleRef:
    """How a task gets the sample: from the run folder or, if none is shared, with the task."""

    source: Location | Sample

    def load(self) -> Sample:
        return self.source if isinstance(self.source, Sample) else read_sample(self.source)
