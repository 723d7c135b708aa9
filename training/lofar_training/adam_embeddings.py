"""Embedding tables under Adam, which FBGEMM cannot fuse on a CPU. Each worker holds them all."""

from functools import partial
from itertools import accumulate

import torch
from torch import Tensor, nn
from torchrec import KeyedJaggedTensor

from lofar_training.batches import sparse_keys
from lofar_training.embeddings import normal_draws, require_keys, widest
from lofar_training.row_adam import RowAdam, RowState
from lofar_training.task import Task

DEVIATION = 0.01


class AdamEmbeddings(nn.Module):
    """Has the interface of `Embeddings`, and updates its tables during the backward pass."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.dim = widest(task)
        self._keys, self._workers = sparse_keys(task), task.workers
        self._sizes = [encoded.rows for encoded, _ in task.tables]
        # The tables lie end to end in one matrix.
        draws = [normal_draws(task, i, (rows, self.dim)) for i, rows in enumerate(self._sizes)]
        weights = torch.cat([torch.empty(0, self.dim), *draws]).to(task.workers.device) * DEVIATION
        self._adam = RowAdam(weights, task.model.embedding_learning_rate)

        by_feature = partial(_by_feature, task)
        edges = list(accumulate(self._sizes, initial=0))
        self._starts, self._ends = by_feature(edges[:-1]), by_feature(edges[1:])
        self._is_mean = by_feature([table.pooling == "mean" for _, table in task.tables]).bool()
        dims = by_feature([table.dim for _, table in task.tables])
        self._is_used = torch.arange(self.dim).to(dims) < dims.unsqueeze(1)
        self._is_plain_sum = bool(self._is_used.all() and not self._is_mean.any())

    def local_weights(self) -> dict[int, Tensor]:
        """All the tables, by their place in the task. They are not copies."""
        return dict(enumerate(self._adam.weights().split(self._sizes)))

    def forward(self, sparse: KeyedJaggedTensor) -> Tensor:
        """F keys of B lists each → [B, F, D]."""
        require_keys(sparse, self._keys)
        size, lengths = sparse.stride(), sparse.lengths().long()
        if not self._keys:
            return torch.zeros(size, 0, self.dim, device=sparse.device())
        lists = torch.repeat_interleave(lengths)
        features = lists.div(size, rounding_mode="trunc")
        rows = sparse.values() + self._starts.index_select(0, features)
        if (rows >= self._ends.index_select(0, features)).any():
            raise RuntimeError("a batch holds an ID past the end of its table")

        vectors = self._look_up(rows)
        if (weights := sparse.weights_or_none()) is not None:
            vectors = vectors * weights.unsqueeze(1)
        # No list is empty, so with as many IDs as lists there is nothing to add up.
        if len(rows) > len(lengths):
            vectors = vectors.new_zeros(len(lengths), self.dim).index_add(0, lists, vectors)
        pooled = vectors.view(-1, size, self.dim).transpose(0, 1).contiguous()
        if self._is_plain_sum:
            return pooled
        divisors: Tensor = lengths.view(-1, size).T.where(self._is_mean, 1)
        return pooled * self._is_used / divisors.unsqueeze(2)

    def _look_up(self, rows: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self._adam.read(rows).weights
        # All workers step the rows that any of them uses, so their copies stay equal.
        distinct, places = torch.cat([rows, *self._workers.others(rows)]).unique(
            return_inverse=True
        )
        now = self._adam.read(distinct)
        weights = now.weights.detach().requires_grad_()
        weights.register_hook(partial(self._step, now))
        return weights.index_select(0, places[: len(rows)])

    def _step(self, now: RowState, gradient: Tensor) -> None:
        self._adam.step(now, self._workers.sum(gradient) / self._workers.count)


def _by_feature(task: Task, by_table: list[int]) -> Tensor:
    pairs = zip(by_table, task.tables, strict=True)
    values = [value for value, (_, table) in pairs for _ in table.features]
    return torch.tensor(values, dtype=torch.int64, device=task.workers.device)
