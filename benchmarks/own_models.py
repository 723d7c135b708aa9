"""Three trained models for each public log, as users' own models might be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import torch
from torch import Tensor, nn
from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.models.dlrm import DLRM

from lofar_training.config import ModelConfig
from lofar_training.networks import build_network

Batch = tuple[KeyedJaggedTensor, Tensor]

DIM, _BATCH, _LIST_CAP = 32, 1024, 20


@dataclass(frozen=True)
class Log:
    """`rows` has each table's number of IDs. The last two tenths of the rows are held out."""

    rows: dict[str, int]
    training: list[Batch]
    validation: list[Batch]
    test: list[Batch]

    @classmethod
    def read(cls, file: str, label: str, features: Sequence[str], time: str | None) -> "Log":
        table, random = pq.read_table(file), np.random.default_rng(0)
        order = np.argsort(table[time], kind="stable") if time else random.permutation(len(table))
        parts = np.split(np.asarray(order), [len(table) * 8 // 10, len(table) * 9 // 10])
        lists = {name: _numbered(table[name].combine_chunks()) for name in features}
        labels = torch.tensor(table[label].to_numpy(), dtype=torch.float32)

        def batch(rows: np.ndarray) -> Batch:
            own = [column.take(rows) for column in lists.values()]
            values = torch.from_numpy(np.concatenate([column.flatten() for column in own]))
            lengths = torch.from_numpy(np.concatenate([column.value_lengths() for column in own]))
            return KeyedJaggedTensor(list(lists), values, lengths=lengths), labels[rows]

        shuffled = map(random.permutation, parts)
        splits = ([batch(rows) for rows in np.array_split(p, len(p) // _BATCH)] for p in shuffled)
        return cls({name: pc.max(own.values).as_py() + 1 for name, own in lists.items()}, *splits)


def _numbered(column: pa.Array) -> pa.ListArray:
    if not pa.types.is_list(column.type):
        column = pa.ListArray.from_arrays(np.arange(len(column) + 1, dtype=np.int32), column)
    column = pc.list_slice(column, 0, _LIST_CAP)
    codes = pd.factorize(column.flatten().to_pandas(), use_na_sentinel=False)[0]
    lengths = column.value_lengths().fill_null(0).to_numpy()
    return pa.ListArray.from_arrays(np.append(0, lengths.cumsum()).astype(np.int32), codes)


def bags_of(rows: dict[str, int], dim: int = DIM, suffix: str = "_table") -> EmbeddingBagCollection:
    start = {"weight_init_min": -0.02, "weight_init_max": 0.02}
    configs = [
        EmbeddingBagConfig(n, dim, f + suffix, feature_names=[f], **start) for f, n in rows.items()
    ]
    return EmbeddingBagCollection(configs)


class Ours(nn.Module):
    """The network of `lofar-train`."""

    def __init__(self, rows: dict[str, int]) -> None:
        super().__init__()
        self.bags = bags_of(rows)
        self.network = build_network(ModelConfig(network="cross"), tuple(rows), DIM, 1, 0)

    def forward(self, sparse: KeyedJaggedTensor) -> Tensor:
        pooled = self.bags(sparse).values()
        return self.network(torch.ones(len(pooled), 1), pooled.view(len(pooled), -1, DIM))


class Stock(nn.Module):
    """TorchRec's DLRM, which takes all pairwise dot products."""

    def __init__(self, rows: dict[str, int]) -> None:
        super().__init__()
        self.dlrm = DLRM(bags_of(rows), 1, [DIM], [128, 64, 1])

    def forward(self, sparse: KeyedJaggedTensor) -> Tensor:
        return self.dlrm(torch.ones(sparse.stride(), 1), sparse)


class DeepFM(nn.Module):
    """A wide part, a factorisation machine and an MLP."""

    def __init__(self, rows: dict[str, int]) -> None:
        super().__init__()
        self.wide, self.deep = bags_of(rows, 1, "_wide"), bags_of(rows)
        self.top = nn.Sequential(nn.Linear(DIM * len(rows), 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, sparse: KeyedJaggedTensor) -> Tensor:
        flat = self.deep(sparse).values()
        vectors = flat.view(len(flat), -1, DIM)
        pairs = (vectors.sum(1).square() - vectors.square().sum(1)).sum(1) / 2
        return (
            self.wide(sparse).values().sum(1) + pairs / vectors.shape[1] + self.top(flat).view(-1)
        )


def log_loss(model: nn.Module, batch: Batch) -> Tensor:
    return nn.functional.binary_cross_entropy_with_logits(model(batch[0]).view(-1), batch[1])


@torch.no_grad()
def losses(model: nn.Module, batches: Sequence[Batch]) -> np.ndarray:
    return np.array([float(log_loss(model, batch)) for batch in batches])


def train(model: nn.Module, batches: Sequence[Batch]) -> None:
    """One pass, as ad models are trained, with sparse Adagrad for the tables."""
    tables = [own for own in model.modules() if isinstance(own, nn.EmbeddingBag)]
    for table in tables:
        table.sparse = True
    weights = {id(table.weight): table.weight for table in tables}
    optimizers = (
        torch.optim.Adagrad(weights.values(), 0.05, eps=5e-5),
        torch.optim.Adam([own for own in model.parameters() if id(own) not in weights], 0.002),
    )
    for batch in batches:
        model.zero_grad()
        log_loss(model, batch).backward()
        for optimizer in optimizers:
            optimizer.step()
