"""What every method works from: the run, its plan and its store."""

from dataclasses import dataclass
from functools import cached_property

from lofar_spark.ranking.plan import Plan
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import RunRecord
from lofar_spark.spark.stages import Stages
from lofar_spark.store.background_rows import BackgroundRows
from lofar_spark.store.store import Store


@dataclass(frozen=True)
class Context:
    run: RunFolder
    record: RunRecord
    plan: Plan
    store: Store
    stages: Stages

    @cached_property
    def background(self) -> BackgroundRows | None:
        """None where there is nothing to learn from but the sample."""
        if self.record.config.learn_from == "sample" or not self.store.sample.load().unsampled_rows:
            return None
        return self.store.background()

    @property
    def unread_rows(self) -> int:
        if self.background:
            return self.background.totals.unread_rows
        return self.store.sample.load().unsampled_rows
