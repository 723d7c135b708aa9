"""How much of the source a retrain saw. It is stored in the footer of `retrains.parquet`."""

import pyarrow as pa
from pydantic import Field
from typing_extensions import Self

from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.manifest import CountShares
from lofar_spark.runs.record import FORMAT_VERSION, Record, RunRecord
from lofar_spark.runs.sample import LostSampleError, Split, read_sample
from lofar_spark.runs.shards import Shards

_METADATA_KEY = b"exposure"


class TrainingData(Record):
    """The shards hold `rows` training rows, of which `label_rows` have each label.

    `available` is how many `lofar prepare --rows all` would give, or an upper bound of that.
    `epochs` is below 1 if training was not allowed one whole pass. The network had inputs for
    the `matches`. Earlier releases stored no `test_rows`, and had only the sample's.
    """

    format_version: int = FORMAT_VERSION
    rows: int
    label_rows: dict[str, int]
    available: int
    source_rows: int
    epochs: float = 1.0
    seen: dict[str, CountShares] = Field(default_factory=dict)
    matches: tuple[tuple[str, str], ...] = ()
    test_rows: dict[str, int] = Field(default_factory=dict)

    @classmethod
    def of_sample(cls, run: RunFolder, record: RunRecord) -> Self:
        """The sample's `fit` and `score` rows, with nothing on single features."""
        by_label = {x.name: x.rows.get("fit", 0) + x.rows.get("score", 0) for x in record.labels}
        try:
            sample = read_sample(run.sample_file(record.sample_id))
            rows, others = len(Split.TRAIN.rows(sample)), sample.unsampled_rows
        except LostSampleError:
            labelled = record.input_rows - min(label.unlabelled for label in record.labels)
            rows, others = max(by_label.values()), max(labelled - record.sample_rows, 0)
        background = max(label.background_rows for label in record.labels)
        return cls(
            rows=rows,
            label_rows=by_label,
            available=rows + (background if record.unread_rows == 0 else others),
            source_rows=record.sample_rows + others,
        )

    @classmethod
    def of(cls, shards: Shards, max_epochs: float = 1.0, sees_matches: bool = False) -> Self:
        seen = {f: shares for table in shards.manifest.tables for f, shares in table.seen.items()}
        facts: dict[str, object] = {"seen": seen, "epochs": min(max_epochs, 1.0)}
        if sees_matches:
            facts["matches"] = tuple((m.history, m.candidate) for m in shards.manifest.matches)
        if mixed := shards.manifest.mixed:
            label_rows = {label: totals.rows for label, totals in mixed.labels.items()}
            facts |= {"rows": mixed.rows, "label_rows": label_rows, "available": mixed.available}
        return cls.of_sample(shards.run, shards.record).model_copy(update=facts)

    @classmethod
    def stored_in(cls, retrains: pa.Table) -> Self | None:
        """None for retrains of an earlier release, which had only the sample to train on."""
        try:
            return cls.model_validate_json((retrains.schema.metadata or {})[_METADATA_KEY])
        except (KeyError, ValueError):
            return None

    def attached_to(self, retrains: pa.Table) -> pa.Table:
        metadata = retrains.schema.metadata | {_METADATA_KEY: self.model_dump_json()}
        return retrains.replace_schema_metadata(metadata)

    @property
    def can_add_rows(self) -> bool:
        return self.rows < self.available
