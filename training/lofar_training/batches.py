"""Streams a task's shards as batches. Only the shard in use and the next one are in memory."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count, pairwise, repeat

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor

from lofar_spark.estimator.matches import match_cells
from lofar_spark.metrics import Ints, Outcomes
from lofar_spark.runs.manifest import EncodedMatch, column_key
from lofar_spark.runs.sample import UNLABELLED, Split
from lofar_training.task import Task, outcomes_of

PADDING = -1
_BY_ROW = ("rows", "labels", "weights", "dense", "matches", "periods")
_READERS = 16  # An object store answers slowly, but answers many requests at once.


@dataclass(frozen=True)
class Batch:
    """One worker's B rows. `rows` are as `Shards.rows` numbers them, or `PADDING` with weight 0."""

    rows: Tensor  # [B], always on the CPU
    labels: Tensor  # [B]
    weights: Tensor  # [B]
    dense: Tensor  # [B, W]
    matches: Tensor  # [B, M], the cell of each match
    sparse: KeyedJaggedTensor  # F keys, B lists each


class Batches:
    """A split's labelled rows, with weights scaled to a mean of 1.

    Workers divide each batch among them, so a step has the same rows however many they are.
    """

    def __init__(self, task: Task, split: Split) -> None:
        self._task, self._split = task, split
        self._shards = task.shards.numbers(split)
        self._keys = list(task.sparse_keys.values())
        self.totals = task.totals(split)
        self._weight_scale = len(self) / self.totals.weight

    def __len__(self) -> int:
        return self.totals.rows

    @cached_property
    def outcomes(self) -> Outcomes:
        """Those of the split's sampled rows."""
        return outcomes_of(self._task.shards, self._task.label, self._split)

    @property
    def dense_width(self) -> int:
        return max(1, sum(1 + column.has_missing for column in self._task.shards.manifest.dense))

    def one_pass(self, size: int, more: Iterable[int] = ()) -> Iterator[Batch]:
        """Every row once, in the order that it was stored in, and then those of `more` shards."""
        return self.cut(self._read_ahead([*self._shards, *more]), size)

    def cut(self, rows: Iterable["Rows"], size: int) -> Iterator[Batch]:
        return map(self._batch, _cut(rows, size))

    def by_period(self, numbers: Iterable[int]) -> Iterator[tuple[int, "Rows"]]:
        """The rows of shards that follow each other in time, with their period of `--refresh`."""
        for shard in self._read_ahead(numbers):
            periods, starts = np.unique(shard.periods, return_index=True)
            for period, span in zip(periods.tolist(), pairwise([*starts, len(shard)]), strict=True):
                yield period, shard.between(*span)

    def endless(self, size: int) -> Iterator[Batch]:
        """Full batches without end. Each pass shuffles the shards, and the batches within each."""
        random = np.random.default_rng([self._task.seed, list(Split).index(self._split)])
        visits = (shard for _ in count() for shard in random.permutation(self._shards).tolist())
        return map(self._batch, _cut(self._read_ahead(visits), min(size, len(self)), random))

    def _read_ahead(self, numbers: Iterable[int]) -> Iterator["Rows"]:
        with ThreadPoolExecutor(1) as background:
            loads = (background.submit(self._load, number) for number in numbers)
            for current, _ in pairwise(chain(loads, [None])):
                if current is not None:
                    yield current.result()

    def _load(self, shard: int) -> "Rows":
        task, shards = self._task, self._task.shards
        stored, labels, weights = shards.rows(task.label, shard)
        labelled, periods = np.flatnonzero(labels != UNLABELLED), np.empty(0, np.int32)
        if refreshed := shards.sample.facts.periods:
            periods = refreshed.of(np.asarray(shards.bonds(shard)))
            labelled = labelled[np.argsort(periods[labelled], kind="stable")]
            periods = periods[labelled]
        keys = [*task.columns.values(), *task.weight_columns.values()]
        with ThreadPoolExecutor(1 if shards.run.root.is_local else _READERS) as readers:
            columns = dict(zip(keys, readers.map(shards.read, keys, repeat(shard)), strict=True))
        if refreshed or len(labelled) < len(labels):
            columns = {key: column.take(labelled) for key, column in columns.items()}

        lists, maps = {f: columns[key] for f, key in task.columns.items()}, task.row_maps
        cells = [self._cells(match, shard, labelled, lists) for match in task.matches]
        values = {feature: column.values.to_numpy() for feature, column in lists.items()}
        offsets = np.array([column.offsets.to_numpy() for column in lists.values()], np.int32)
        id_weights = {f: columns[key].values.to_numpy() for f, key in task.weight_columns.items()}
        return Rows(
            rows=stored[labelled].astype(np.int64),
            labels=labels[labelled].astype(np.float32),
            weights=(weights[labelled] * self._weight_scale).astype(np.float32),
            dense=self._dense(shard, len(stored))[labelled],
            matches=np.array(cells, np.int8).reshape(len(cells), len(labelled)).T,
            offsets=offsets.reshape(len(lists), len(labelled) + 1),
            values=[maps[f].new_rows[own] if f in maps else own for f, own in values.items()],
            id_weights=[id_weights.get(feature) for feature in lists],
            periods=periods,
        )

    def _cells(
        self, match: EncodedMatch, shard: int, labelled: Ints, lists: Mapping[str, pa.Array]
    ) -> Ints:
        """Matches are found again after hashing, or a table of one row would keep their gain."""
        pair, task = (match.history, match.candidate), self._task
        if any(map(task.loses_rows, pair)):
            return match_cells(*(task.row_maps[f].id_lists(lists[f]) for f in pair))
        return np.asarray(task.shards.read(match.key, shard).to_numpy()[labelled])

    def _dense(self, shard: int, length: int) -> np.ndarray:
        """Scaled values and marks of the missing ones; a column of ones if the run has none."""
        shards = self._task.shards
        inputs = []
        for column in shards.manifest.dense:
            values = shards.read(column_key(column.key, column.name), shard).to_numpy()
            inputs.append(np.nan_to_num(values))
            if column.has_missing:
                inputs.append(np.isnan(values))
        return np.stack(inputs or [np.ones(length)], axis=1, dtype=np.float32)

    def _batch(self, ranges: list["Rows"]) -> Batch:
        workers = self._task.workers
        own = [part.share(workers.rank, workers.count) for part in ranges]

        def joined(arrays: Iterable[np.ndarray], axis: int = 0) -> Tensor:
            tensor = torch.from_numpy(np.concatenate(list(arrays), axis))
            if workers.device.type == "cpu":
                return tensor
            # Only from pinned memory can a copy overlap the GPU's work.
            return tensor.pin_memory().to(workers.device, non_blocking=True)

        # A KeyedJaggedTensor holds all of one feature's lists, then all of the next one's.
        by_feature = chain.from_iterable(zip(*(part.ids() for part in own), strict=True))
        rows, id_weights = torch.from_numpy(np.concatenate([part.rows for part in own])), None
        if self._task.weight_columns:
            id_weights = joined(chain(*zip(*(part.weights_of_ids() for part in own), strict=True)))
        return Batch(
            rows=rows,
            labels=joined(part.labels for part in own),
            weights=joined(part.weights for part in own),
            dense=joined(part.dense for part in own),
            matches=joined(part.matches for part in own),
            sparse=KeyedJaggedTensor(
                keys=self._keys,
                values=joined([np.empty(0, np.int32), *by_feature]),
                lengths=joined((np.diff(part.offsets) for part in own), axis=1).view(-1),
                weights=id_weights,
                stride=len(rows),
            ),
        )


@dataclass(frozen=True)
class Rows:
    """N consecutive rows of a shard. `offsets` [F, N + 1] point into each feature's `values`.

    Rows were shuffled when they were stored. Picking them one by one again would take a third
    as long as training on them.
    """

    rows: Ints
    labels: np.ndarray
    weights: np.ndarray
    dense: np.ndarray
    matches: np.ndarray
    offsets: Ints
    values: list[Ints]
    id_weights: list[np.ndarray | None]
    periods: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def between(self, start: int, end: int) -> "Rows":
        by_row = {name: getattr(self, name)[start:end] for name in _BY_ROW}
        return replace(self, offsets=self.offsets[:, start : end + 1], **by_row)

    def share(self, worker: int, workers: int) -> "Rows":
        """Each worker's share has the same length, and rows that repeat are marked as padding."""
        length = -(-len(self) // workers)
        start = min(worker * length, len(self) - length)
        own = self.between(start, start + length)
        is_new = np.arange(start, start + length) >= worker * length
        return replace(own, rows=np.where(is_new, own.rows, PADDING), weights=own.weights * is_new)

    def ids(self) -> list[Ints]:
        spans = zip(self.values, self.offsets[:, [0, -1]].tolist(), strict=True)
        return [values[start:end] for values, (start, end) in spans]

    def weights_of_ids(self) -> list[np.ndarray]:
        """They are 1 for the features that have none."""
        spans = zip(self.id_weights, self.offsets[:, [0, -1]].tolist(), strict=True)
        return [np.ones(b - a, "f4") if own is None else own[a:b] for own, (a, b) in spans]


def _cut(
    shards: Iterable[Rows], size: int, random: np.random.Generator | None = None
) -> Iterator[list[Rows]]:
    """The ranges of rows in each batch. A shard's last batch is filled from the next shard."""
    unfilled: list[Rows] = []
    for shard in filter(len, shards):
        first = size - sum(map(len, unfilled))
        edges = [0, *range(first, len(shard), size), len(shard)]
        batches = [[shard.between(start, end)] for start, end in pairwise(edges)]
        batches[0] += unfilled
        unfilled = batches.pop() if sum(map(len, batches[-1])) < size else []
        if random is not None:
            random.shuffle(batches)
        yield from batches
    if unfilled:
        yield unfilled
