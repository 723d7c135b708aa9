"""Fingerprints: the inputs that made a result, so that a stale one is never taken for a new one."""

from collections.abc import Iterable, Sequence

from typing_extensions import Self

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.enums import StrEnum
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import Record, RunRecord


class Input(StrEnum):
    """A part of a run on which a result may depend. The values are stored, and shown to users."""

    SAMPLE = "sample"
    FEATURES = "features"
    DENSE = "dense inputs"
    LISTS = "list settings"
    TABLES = "tables"
    SHARING = "sharing of tables"
    ESTIMATOR = "estimator settings"
    BASE_SCORE = "base score"
    LEAKS = "suspected leaks"

    def hash_in(self, record: RunRecord) -> str:
        return part_key(*self.values_in(record))

    def values_in(self, record: RunRecord) -> tuple[object, ...]:
        """Stored fingerprints hash these, so leave out a new setting at its default."""
        config = record.config
        match self:
            case Input.SAMPLE:
                return (record.sample_id,)
            case Input.FEATURES:
                return (sorted(record.columns.features),)
            case Input.DENSE:
                return (sorted(record.columns.dense),)
            case Input.LISTS:
                newer = config.model_dump(include={"padding", "columns"}, exclude_defaults=True)
                newer |= dict.fromkeys(record.columns.weighted, "weighted")
                # The order of patterns matters, and a key's hash would sort them.
                order = [newer, list(config.columns)] if newer else []
                return config.list_separator, config.list_cap, *order
            case Input.TABLES:
                tables = sorted(record.tables, key=lambda table: table.name)
                return ([t.model_dump(exclude_defaults=True, exclude={"fixed"}) for t in tables],)
            case Input.SHARING:
                return ([group for group in vocabulary_groups(record) if len(group) > 1],)
            case Input.ESTIMATOR:
                names = {*EstimatorSettings.model_fields, "folds"}
                return (config.model_dump(include=names, exclude_defaults=True),)
            case Input.BASE_SCORE:
                return (sorted(config.base_score),)
            case Input.LEAKS:
                return (sorted(set(record.columns.features).difference(record.trainable)),)


SHARD_INPUTS = (Input.SAMPLE, Input.FEATURES, Input.DENSE, Input.LISTS, Input.SHARING, Input.LEAKS)
NETWORK_INPUTS = (*SHARD_INPUTS, Input.TABLES)
SELECTION_INPUTS = (Input.SAMPLE, Input.FEATURES, Input.LISTS, Input.ESTIMATOR)
"""Whichever ranking a selection follows, its flags and vocabularies depend on these."""


def vocabulary_groups(record: RunRecord) -> list[tuple[str, ...]]:
    """The features that a network may see, with those that share a table together."""
    table_of = {feature: table.name for table in record.tables for feature in table.features}
    groups: dict[tuple[bool, str], list[str]] = {}
    for feature in sorted(record.trainable):
        groups.setdefault((feature in table_of, table_of.get(feature, feature)), []).append(feature)
    return [tuple(group) for group in groups.values()]


def in_words(inputs: Sequence[Input]) -> str:
    *others, last = inputs
    return f"{', '.join(others)} and {last}" if others else last


class Fingerprint(Record):
    """`inputs` has a hash of each input that a result declares. `own` hashes all else in it.

    `shards` is the ID of the training shards, for a result that was trained on them.
    """

    inputs: dict[Input, str]
    own: str
    shards: str | None = None

    @classmethod
    def of(cls, record: RunRecord, inputs: Iterable[Input], *own: object) -> Self:
        """`own` is what the run does not know: the result's kind, its version and its settings."""
        declared = set(inputs)
        hashes = {input: input.hash_in(record) for input in Input if input in declared}
        return cls(inputs=hashes, own=part_key(own))

    def key(self, *part: object) -> str:
        """The name under which the result, or one part of it such as a feature's, is stored."""
        return part_key(self, part)

    def changed_in(self, record: RunRecord) -> list[Input]:
        return [input for input, was in self.inputs.items() if input.hash_in(record) != was]
