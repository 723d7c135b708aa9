"""Embedding tables under Adam, which FBGEMM cannot fuse on a CPU. Each worker holds them all."""

from functools import partial
from itertools import accumulate, pairwise

import torch
from torch import Tensor
from torchrec import KeyedJaggedTensor

from lofar_training.embeddings import PooledEmbeddings, normal_draws
from lofar_training.row_adam import RowAdam, RowState
from lofar_training.task import Task

DEVIATION = 0.01


class AdamEmbeddings(PooledEmbeddings):
    """The tables lie end to end in one matrix."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._workers, device = task.workers, task.workers.device
        self._sizes = [encoded.rows for encoded, _ in task.tables]
        draws = [normal_draws(task, i, (rows, self.dim)) for i, rows in enumerate(self._sizes)]
        weights = torch.cat([torch.empty(0, self.dim), *draws]).to(device) * DEVIATION
        self._adam = RowAdam(weights, task.model.embedding_learning_rate)

        spans = zip(pairwise(accumulate(self._sizes, initial=0)), task.tables, strict=True)
        by_feature = [span for span, (_, table) in spans for _ in table.features]
        self._spans = torch.tensor(by_feature, device=device)
        self._is_used = (torch.arange(self.dim) < torch.tensor(self._dims).unsqueeze(1)).to(device)

    def local_weights(self) -> dict[int, Tensor]:
        return dict(enumerate(self._adam.weights().split(self._sizes)))

    def _sums(self, sparse: KeyedJaggedTensor) -> Tensor:
        size, lengths = sparse.stride(), sparse.lengths().long()
        lists = torch.repeat_interleave(lengths)
        starts, ends = self._spans.index_select(0, lists.div(size, rounding_mode="trunc")).T
        rows = sparse.values() + starts
        if (rows >= ends).any():
            raise RuntimeError("a batch holds an ID past the end of its table")
        vectors = self._look_up(rows)
        if (weights := sparse.weights_or_none()) is not None:
            vectors = vectors * weights.unsqueeze(1)
        # No list is empty, so with as many IDs as lists there is nothing to add up.
        if len(rows) > len(lengths):
            vectors = vectors.new_zeros(len(lengths), self.dim).index_add(0, lists, vectors)
        return vectors.view(-1, size, self.dim).transpose(0, 1).contiguous() * self._is_used

    def _look_up(self, rows: Tensor) -> Tensor:
        if not torch.is_grad_enabled():
            return self._adam.read(rows).weights
        # All workers step the rows that any of them uses, so their copies stay equal.
        used = torch.cat([rows, *self._workers.others(rows)])
        distinct, places = used.unique(return_inverse=True)
        now = self._adam.read(distinct)
        weights = now.weights.detach().requires_grad_()
        weights.register_hook(partial(self._step, now))
        return weights.index_select(0, places[: len(rows)])

    def _step(self, now: RowState, gradient: Tensor) -> None:
        self._adam.step(now, self._workers.sum(gradient) / self._workers.count)
