"""What a CPU ranking method is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from lofar_spark.ranking.context import Context
from lofar_spark.ranking.scoring import ScoredColumns
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.record import Doubt

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Ranked:
    """Each label's rows, best first, any notes for its provenance, and any new doubts."""

    rows: Mapping[str, list[Row]]
    notes: dict[str, dict[str, Any]] = field(default_factory=dict)
    doubts: Mapping[str, Doubt] = field(default_factory=dict)


class Method(ABC):
    """`inputs` and `version` make its fingerprint. `columns` are those it adds to a ranking."""

    inputs: ClassVar[tuple[Input, ...]]
    version: ClassVar[int]
    columns: ClassVar[Mapping[str, pa.DataType]]
    is_search: ClassVar[bool] = False
    """A search sees features together, and runs Spark jobs of its own after all are scored."""

    @abstractmethod
    def rank(self, context: Context, scores: ScoredColumns, fingerprint: Fingerprint) -> Ranked:
        """Orders the features that were scored. The job puts the failed ones after them."""
