"""Fingerprints: the inputs that made a result, so that a stale one is never taken for a new one."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import Record, RunRecord


class Input(StrEnum):
    """A part of a run on which a result may depend. The values are stored, and shown to users."""

    SAMPLE = "sample"
    FEATURES = "features"
    DENSE = "dense inputs"
    LISTS = "list settings"
    TABLES = "tables"
    ESTIMATOR = "estimator settings"
    BASE_SCORE = "base score"

    def hash_in(self, record: RunRecord) -> str:
        config = record.config
        match self:
            case Input.SAMPLE:
                return record.sample_id
            case Input.FEATURES:
                return part_key(sorted(record.columns.features))
            case Input.DENSE:
                return part_key(sorted(record.columns.dense))
            case Input.LISTS:
                return part_key(config.list_separator, config.list_cap)
            case Input.TABLES:
                return part_key(sorted(record.tables, key=lambda table: table.name))
            case Input.ESTIMATOR:
                return part_key(
                    config.model_dump(include={*EstimatorSettings.model_fields, "folds"})
                )
            case Input.BASE_SCORE:
                return part_key(sorted(config.base_score))


class Fingerprint(Record):
    """`inputs` has a hash of each input that a result declares. `own` hashes all else in it."""

    inputs: dict[Input, str]
    own: str

    @classmethod
    def of(cls, record: RunRecord, inputs: Iterable[Input], *own: object) -> Self:
        """`own` is what the run does not know: the result's kind, its version and its settings."""
        return cls(inputs={input: input.hash_in(record) for input in inputs}, own=part_key(own))

    def key(self, *part: object) -> str:
        """The name under which the result, or one part of it such as a feature's, is stored."""
        return part_key(self, part)

    def changed_in(self, record: RunRecord) -> list[Input]:
        return [input for input, was in self.inputs.items() if input.hash_in(record) != was]
