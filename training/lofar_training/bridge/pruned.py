"""The modules of a pruned model. They give the layers above the shapes that those had before."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn
from torchrec import (
    DataType,
    EmbeddingBagCollection,
    EmbeddingCollection,
    JaggedTensor,
    KeyedJaggedTensor,
    KeyedTensor,
)

from lofar_spark.errors import InputError
from lofar_spark.runs.plans import HASHED_ROWS, TablePlan
from lofar_training.bridge.tables import Collection, HeldTable, held_tables

_UNKNOWN = -1


class PrunedTable(nn.Module):
    """One table at its planned size, in a TorchRec collection of its own.

    If it lost rows, `hot` lists in ascending order the old rows that have one here. If it is
    narrower, `projection` takes its vectors back to their old width.
    """

    hot: Tensor | None
    projection: nn.Parameter | None

    def __init__(self, source: Collection, table: HeldTable, plan: TablePlan | None) -> None:
        super().__init__()
        config, device = table.config, table.weight.device
        self.outputs = {
            f: key for f, key in table.outputs.items() if not plan or f in plan.features
        }
        config = replace(config, feature_names=list(self.outputs))
        if plan and plan.after and plan.action == "shrink":
            is_halved = plan.after.bytes_per_value < plan.before.bytes_per_value
            config = replace(
                config,
                num_embeddings=plan.after.rows,
                embedding_dim=min(plan.after.dim, config.embedding_dim),
                data_type=DataType.FP16 if is_halved else config.data_type,
            )
        if isinstance(source, EmbeddingBagCollection):
            self.collection = EmbeddingBagCollection([config], source.is_weighted(), device)
        else:
            self.collection = EmbeddingCollection([config], device)

        self.name, hot, self.projection = config.name, None, None
        if config.num_embeddings < table.config.num_embeddings:
            hot = torch.full((config.num_embeddings - HASHED_ROWS,), _UNKNOWN, device=device)
        self.register_buffer("hot", hot)
        if config.embedding_dim < table.config.embedding_dim:
            shape = config.embedding_dim, table.config.embedding_dim
            self.projection = nn.Parameter(torch.zeros(shape, device=device))

    @property
    def weight(self) -> Tensor:
        return next(held_tables(self.collection)).weight

    def forward(self, inputs: Mapping[str, JaggedTensor]) -> dict[str, Tensor]:
        """By output key, [B, D] for bags and [IDs, D] for sequences."""
        lists = [inputs[feature] for feature in self.outputs]
        has_weights = lists[0].weights_or_none() is not None
        found = self.collection(
            KeyedJaggedTensor(
                keys=list(self.outputs),
                values=self.new_rows(torch.cat([own.values() for own in lists])),
                lengths=torch.cat([own.lengths() for own in lists]),
                weights=torch.cat([own.weights() for own in lists]).to(self.weight.dtype)
                if has_weights
                else None,
            )
        )
        vectors = {key: found[feature] for feature, key in self.outputs.items()}
        vectors = {k: v.values() if isinstance(v, JaggedTensor) else v for k, v in vectors.items()}
        if self.projection is None:
            return vectors
        return {key: own @ self.projection for key, own in vectors.items()}

    def new_rows(self, rows: Tensor) -> Tensor:
        if self.hot is None:
            return rows
        if self.hot[0] == _UNKNOWN:
            raise InputError(
                f"the table {self.name!r} lost rows, and does not know its hot IDs.\n"
                "Give prune some training inputs, or load a checkpoint of the pruned model."
            )
        places = torch.searchsorted(self.hot, rows.long()).clamp(max=len(self.hot) - 1)
        hashed = len(self.hot) + rows % HASHED_ROWS
        return torch.where(self.hot[places] == rows, places, hashed).to(rows.dtype)


class PrunedCollection(nn.Module):
    """Stands in for a collection. A dropped feature gives a constant, and needs no input."""

    constants: Tensor

    def __init__(self, source: Collection, tables: Sequence[PrunedTable]) -> None:
        super().__init__()
        self.tables = nn.ModuleDict({table.name: table for table in tables})
        self._is_pooled = isinstance(source, EmbeddingBagCollection)
        self._needs_indices = not self._is_pooled and source.need_indices()
        held = list(held_tables(source))
        self._features = {key: f for table in held for f, key in table.outputs.items()}
        self._widths = [table.config.embedding_dim for table in held for _ in table.outputs]
        self.register_buffer(
            "constants", torch.zeros(sum(self._widths), device=held[0].weight.device)
        )

    def constant_of(self) -> dict[str, Tensor]:
        """Views of `constants`, by output key."""
        return dict(zip(self._features, self.constants.split(self._widths), strict=True))

    def forward(self, features: KeyedJaggedTensor) -> KeyedTensor | dict[str, JaggedTensor]:
        inputs, rows, constants = features.to_dict(), features.stride(), self.constant_of()
        found = {key: own for table in self.tables.values() for key, own in table(inputs).items()}
        if self._is_pooled:
            values = [found.get(key, own.expand(rows, -1)) for key, own in constants.items()]
            return KeyedTensor(list(constants), self._widths, torch.cat(values, dim=1))

        ones = torch.ones(rows, dtype=torch.int32, device=self.constants.device)
        sequences = {}
        for key, feature in self._features.items():
            lists = inputs.get(feature, JaggedTensor(ones.new_zeros(rows), lengths=ones))
            vectors = found.get(key, constants[key].expand(len(lists.values()), -1))
            indices = lists.values() if self._needs_indices else None
            sequences[key] = JaggedTensor(vectors, indices, lists.lengths())
        return sequences
