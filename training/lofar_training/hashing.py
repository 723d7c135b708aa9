"""A table with fewer rows: its hottest IDs keep theirs, and all others are hashed into a few."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lofar_spark.estimator.hot_ids import hottest
from lofar_spark.estimator.id_space import scattered
from lofar_spark.estimator.lists import PLACEHOLDER, IdLists
from lofar_spark.metrics import Ints
from lofar_spark.runs.manifest import RARE_ROW, EncodedTable
from lofar_spark.runs.plans import HASHED_ROWS
from lofar_spark.runs.shards import Shards


@dataclass(frozen=True)
class RowMap:
    """For each of a table's rows in the shards, its row in the model, and its ID if that is hot."""

    new_rows: Ints
    hot_ids: Ints

    @classmethod
    def of(cls, shards: Shards, table: EncodedTable, hot_share: float) -> "RowMap":
        """The share is of the log's IDs. Counts come from training rows.

        The rows of the empty list and of unseen IDs stay. That of the rare IDs is a hashed one.
        """
        ids, counts = shards.vocabulary(table)
        is_hot, is_id = ids == PLACEHOLDER, ids != PLACEHOLDER
        number = int(hot_share * max(table.vocabulary, int(is_id.sum())))
        is_hot[is_id] = hottest(ids[is_id], counts[is_id], number)
        # `prune` takes a cold ID's old row modulo their number, and a hash stands in for that row.
        shared = scattered(ids, 32).astype(np.int64) % HASHED_ROWS
        new_rows = np.where(is_hot, HASHED_ROWS - 1 + is_hot.cumsum(), shared)
        if is_hot.all():
            new_rows = np.arange(1, len(ids) + 1)
        hot_ids = np.where(is_hot, ids, PLACEHOLDER)
        if table.unseen_row != RARE_ROW:
            unseen_row = new_rows.max(initial=RARE_ROW) + 1
            new_rows, hot_ids = np.append(new_rows, unseen_row), np.append(hot_ids, PLACEHOLDER)
        return cls(np.append(RARE_ROW, new_rows).astype(np.int32), np.append(PLACEHOLDER, hot_ids))

    @property
    def rows(self) -> int:
        return int(self.new_rows.max()) + 1

    def id_lists(self, column: pa.ListArray) -> IdLists:
        """An ID that shares its row becomes the placeholder, and so matches nothing."""
        offsets = column.offsets.to_numpy()
        return IdLists(offsets - offsets[0], self.hot_ids[column.flatten().to_numpy()])
