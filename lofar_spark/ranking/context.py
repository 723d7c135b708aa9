"""What every method works from: the run, its plan and its store."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from lofar_spark.ranking.plan import Plan
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import RunRecord
from lofar_spark.spark.stages import Stages
from lofar_spark.store.background_rows import BackgroundRows
from lofar_spark.store.columns import ColumnStore
from lofar_spark.store.scans import Failures

if TYPE_CHECKING:
    from lofar_spark.store.counting import Counting


@dataclass(frozen=True)
class Context:
    run: RunFolder
    record: RunRecord
    plan: Plan
    store: ColumnStore
    stages: Stages

    @cached_property
    def background(self) -> BackgroundRows | None:
        """None where there is nothing to learn from but the sample."""
        sample = self.store.sample.load()
        if self.record.config.learn_from == "sample" or not sample.unsampled_rows:
            return None
        return BackgroundRows(self.run, self.record, self.store)

    @property
    def unread_rows(self) -> int:
        if self.background:
            return self.background.index.unread_rows
        return self.store.sample.load().unsampled_rows

    def counts(
        self, features: Sequence[str], folds: int | None = None
    ) -> tuple["Counting | None", Failures]:
        """Makes sure that the store has these features' background counts, if the run uses any."""
        if not self.background:
            return None, {}
        # Imported here, since it loads the compiler.
        from lofar_spark.store.counts import count_background, counting_of

        rows = self.background
        if folds and self.record.config.group:
            rows = BackgroundRows(self.run, self.record, self.store, folds)
        return counting_of(rows), count_background(rows, features)
