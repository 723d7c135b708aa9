"""The networks above the embeddings, and how a user's own is found.

A network maps dense inputs [B, W] and pooled embeddings [B, F, D] to logits [B]. F may be 0.
"""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path

import torch
from torch import Tensor, nn
from torchrec.models.dlrm import InteractionArch
from torchrec.modules.crossnet import LowRankCrossNet

from lofar_spark.errors import InputError, listed, suggestion
from lofar_spark.runs.parts import part_key
from lofar_training.config import MATCH_NETWORK, ModelConfig

DROPOUT = 0.2


def _mlp(*widths: int) -> nn.Sequential:
    """Linear layers with ReLUs between them."""
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class DotNetwork(nn.Module):
    """DLRM: the dot product of every pair of vectors. Its cost grows with F²."""

    def __init__(self, features: int, dim: int, dense_width: int, config: ModelConfig) -> None:
        super().__init__()
        self.bottom = _mlp(dense_width, *config.bottom, dim)
        self.interaction = InteractionArch(features)
        self.top = _mlp(dim + features * (features + 1) // 2, *config.top, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        """[B, W], [B, F, D] → [B]."""
        logits: Tensor = self.top(self.interaction(self.bottom(dense), embeddings))
        return logits.squeeze(1)


class CrossNetwork(nn.Module):
    """DLRM with a low-rank cross network (DCN V2) as its interaction. Its cost grows with F."""

    def __init__(self, features: int, dim: int, dense_width: int, config: ModelConfig) -> None:
        super().__init__()
        width = (features + 1) * dim
        self.bottom = _mlp(dense_width, *config.bottom, dim)
        self.interaction = LowRankCrossNet(width, config.cross_layers, config.cross_rank)
        self.top = _mlp(width, *config.top, 1)

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        """[B, W], [B, F, D] → [B]."""
        vectors = torch.cat([self.bottom(dense), embeddings.flatten(1)], dim=1)
        logits: Tensor = self.top(self.interaction(vectors))
        return logits.squeeze(1)


class WideAndDeep(nn.Module):
    """A linear layer beside an MLP, both over all inputs, as in the ERASE benchmark."""

    def __init__(self, features: int, dim: int, dense_width: int, config: ModelConfig) -> None:
        super().__init__()
        width = features * dim + dense_width
        self.wide = nn.Linear(width, 1)
        hidden = (
            (nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU(), nn.Dropout(DROPOUT))
            for inputs, outputs in pairwise([width, *config.top])
        )
        self.deep = nn.Sequential(*chain(*hidden), nn.Linear([width, *config.top][-1], 1))

    def forward(self, dense: Tensor, embeddings: Tensor) -> Tensor:
        """[B, W], [B, F, D] → [B]."""
        inputs = torch.cat([dense, embeddings.flatten(1)], dim=1)
        logits: Tensor = self.wide(inputs) + self.deep(inputs)
        return logits.squeeze(1)


NETWORKS: dict[str, Callable[[int, int, int, ModelConfig], nn.Module]] = {
    MATCH_NETWORK: CrossNetwork,
    "cross": CrossNetwork,
    "dot": DotNetwork,
    "wide_deep": WideAndDeep,
}


def build_network(
    config: ModelConfig, features: Sequence[str], dim: int, dense_width: int, matches: int = 0
) -> nn.Module:
    """A match's inputs come as one more vector, after the features' embeddings."""
    if config.network in NETWORKS:
        return NETWORKS[config.network](len(features) + matches, dim, dense_width, config)
    network = _imported(config.network)(features=tuple(features), dim=dim, dense_width=dense_width)
    if not isinstance(network, nn.Module):
        raise InputError(f"model.network {config.network!r} must return a torch.nn.Module.")
    return network


@cache
def source_id(network: str) -> str:
    """Changes when the file of a user's network does, so that its old results are not reused."""
    if network in NETWORKS:
        return network
    file = getattr(inspect.getmodule(_imported(network)), "__file__", None)
    return part_key(Path(file).read_bytes().hex()) if file else network


def _imported(path: str) -> Callable[..., object]:
    if ":" not in path:
        raise InputError(
            f"model.network is {path!r}.{suggestion(path, NETWORKS)}\n"
            f"Give one of {listed(NETWORKS)}, or an import path like my_package.models:MyNetwork."
        )
    try:
        factory: Callable[..., object] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"model.network {path!r} cannot be imported: {error}.\n"
            "Install its package, or add its folder to PYTHONPATH."
        ) from None
    try:
        inspect.signature(factory).bind(features=(), dim=0, dense_width=0)
    except TypeError:
        raise InputError(
            f"model.network {path!r} must take the keywords features, dim and dense_width."
        ) from None
    return factory
