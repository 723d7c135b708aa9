"""A TorchRec model as a user might have written it, with logs in which the truth is planted."""

import numpy as np
import torch
from torch import nn
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
    KeyedJaggedTensor,
)

from tests.searches import drawn, signs

IDS = {"user": 400, "item": 60, "seen": 60, "query": 30, "noise": 20, "noise_list": 50}
LENGTHS = {"seen": 2, "query": 2, "noise_list": 3}
WEIGHTS = {"user": 1.2, "item": 0.8, "query": 0.4, "seen": 0.2}


class Recommender(nn.Module):
    def __init__(self, unused_users=0):
        super().__init__()
        rows = IDS | {"user": IDS["user"] + unused_users}
        bags = {
            "users": ["user"],
            "goods": ["item", "seen"],
            "noise": ["noise"],
            "lists": ["noise_list"],
        }
        self.bags = EmbeddingBagCollection(
            [
                EmbeddingBagConfig(rows[features[0]], 16, name, feature_names=features)
                for name, features in bags.items()
            ]
        )
        self.sequences = EmbeddingCollection(
            [EmbeddingConfig(30, 16, "words", feature_names=["query"])]
        )
        self.top = nn.Sequential(nn.Linear(6 * 16, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, sparse):
        words = self.sequences(sparse)["query"].values().view(-1, LENGTHS["query"], 16).sum(1)
        return self.top(torch.cat([self.bags(sparse).values(), words], dim=1)).view(-1)


def own_logs(rows, seed=0):
    """Each feature as [rows, length], and the label."""
    random = np.random.default_rng(seed)
    columns = {f: random.integers(ids, size=(rows, LENGTHS.get(f, 1))) for f, ids in IDS.items()}
    columns["user"] = (IDS["user"] * random.random((rows, 1)) ** 4).astype(np.int64)
    logits = sum(weight * signs(columns[f]).sum(axis=1) for f, weight in WEIGHTS.items())
    return columns, drawn(logits, seed + 1)


def batches_of(columns, labels, size=500):
    return [
        (
            KeyedJaggedTensor(
                keys=list(columns),
                values=torch.cat([torch.from_numpy(ids[rows].ravel()) for ids in columns.values()]),
                lengths=torch.tensor([ids.shape[1] for ids in columns.values()]).repeat_interleave(
                    size
                ),
            ),
            torch.from_numpy(labels[rows]).float(),
        )
        for rows in np.arange(len(labels)).reshape(-1, size)
    ]


def log_loss(model, batch):
    return nn.functional.binary_cross_entropy_with_logits(model(batch[0]), batch[1])


def loss_of(model, batches):
    with torch.no_grad():
        return float(np.mean([log_loss(model, batch) for batch in batches]))


def stored_bytes(model):
    """Those of its checkpoint, but for the layers above the tables."""
    return sum(
        own.nbytes for name, own in model.state_dict().items() if not name.startswith("top.")
    )


def trained(batches, unused_users=0):
    torch.manual_seed(0)
    model = Recommender(unused_users)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for batch in batches:
        optimizer.zero_grad()
        log_loss(model, batch).backward()
        optimizer.step()
    return model
