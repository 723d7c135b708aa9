"""What a Delta table was like at one version. `DESCRIBE DETAIL` knows only the latest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import Row, SparkSession
from pyspark.sql import functions as F

from lofar_spark.sources.parquet_table import without_globs
from lofar_spark.sources.source import union
from lofar_spark.sources.tables.markers import DELTA

_ACTIONS = (
    "protocol struct<minReaderVersion: int, readerFeatures: array<string>>, "
    "metaData struct<partitionColumns: array<string>, configuration: map<string, string>>"
)
_OBSTACLES = {
    "deletionVectors": "the Delta table may have deletion vectors",
    "typeWidening": "the Delta table may have widened types",
}


@dataclass(frozen=True)
class DeltaState:
    features: Sequence[str]
    properties: Mapping[str, str]
    partition_columns: Sequence[str]

    @classmethod
    def latest(cls, detail: Row) -> "DeltaState":
        return cls(detail["tableFeatures"], detail["properties"], detail["partitionColumns"])

    @classmethod
    def at(cls, spark: SparkSession, url: str, version: int) -> "DeltaState":
        """From the last such actions in the commits and checkpoints up to that version."""
        name, scans = F.col("_metadata.file_name"), []
        for kind in ("json", "parquet"):
            try:
                files = f"{without_globs(url)}/{DELTA.folder}/[0-9]*.{kind}"
                actions = spark.read.load(files, kind, _ACTIONS)
            except AnalysisException:  # A young table has no checkpoint.
                continue
            actions = actions.where(~name.contains("compacted") & (name < f"{version + 1:020}"))
            scans.append(actions.select("*", name.alias("file")))
        changes = union(scans).where("protocol IS NOT NULL OR metaData IS NOT NULL")
        newest_first = sorted(changes.collect(), key=lambda row: row["file"], reverse=True)
        protocol, metadata = (
            next(row[action] for row in newest_first if row[action])
            for action in ("protocol", "metaData")
        )
        return cls(
            protocol["readerFeatures"] or (),
            metadata["configuration"] or {},
            metadata["partitionColumns"] or (),
        )

    @property
    def obstacle(self) -> str:
        """Why the table's files cannot be read as plain Parquet, if they cannot."""
        if self.properties.get("delta.columnMapping.mode", "none") != "none":
            return "the Delta table has column mapping"
        features = (name.removesuffix("-preview") for name in self.features)
        return next((_OBSTACLES[name] for name in features if name in _OBSTACLES), "")
