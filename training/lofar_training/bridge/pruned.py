"""What stands in for a collection in a pruned model. The layers above get the shapes that they had.

The tables lie in TorchRec's own collections, so that it can shard and quantise them. All else is
in functions that FX does not look into.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn
from weakref import WeakValueDictionary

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
from lofar_spark.runs.plans import TablePlan
from lofar_training.bridge.lookups import Output
from lofar_training.bridge.row_maps import RowMap, RowMapping
from lofar_training.bridge.tables import Collection, HeldTable, held_tables

_Slot = tuple[str, str, str, str, int]
"""An output's key and feature, its key inside and its table unless it is dropped, and its width."""
_LAST_SAVED: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


class PrunedCollection(nn.Module):
    """A dropped feature gives a constant, and needs no input.

    A narrower table has one of the `projections`, which takes its vectors back to their old width.
    """

    constants: Tensor

    def __init__(self, tables: Sequence[HeldTable], plans: Mapping[str, TablePlan]) -> None:
        super().__init__()
        source, device = tables[0].collection, tables[0].weight.device
        self._is_pooled = isinstance(source, EmbeddingBagCollection)
        self._needs_indices = not self._is_pooled and source.need_indices()
        self._slots: list[_Slot] = []
        self.projections = nn.ParameterDict()
        groups: dict[int, list[HeldTable]] = {}
        for table in tables:
            plan, width = plans[table.name], table.config.embedding_dim
            for feature, key in table.outputs.items():
                inner = (_inner_key(key), table.name) if feature in plan.features else ("", "")
                self._slots.append((key, feature, *inner, width))
            if plan.after:
                # A collection of sequences takes only tables of one width.
                groups.setdefault(0 if self._is_pooled else plan.after.dim, []).append(table)
            if plan.after and plan.after.dim < width:
                projection = torch.zeros(plan.after.dim, width, device=device)
                self.projections[projection_key(table.name)] = projection
        # A train pipeline runs a module early only if it is a direct child.
        for number, own in enumerate(groups.values()):
            self.add_module(f"mapping_{number}", _mapping(own, plans))
        self.collections = nn.ModuleList(_collection(own, plans) for own in groups.values())
        dropped = sum(width for _, _, inner, _, width in self._slots if not inner)
        self.register_buffer("constants", torch.zeros(dropped, device=device))

    def constant_of(self) -> dict[str, Tensor]:
        """Views of `constants`, by output key."""
        return _constants(self.constants, self._slots)

    def forward(self, features: KeyedJaggedTensor) -> Output:
        found = [
            collection(getattr(self, f"mapping_{number}")(features))
            for number, collection in enumerate(self.collections)
        ]
        parts = features, found, self.projections, self.constants, self._slots
        return _bags(*parts) if self._is_pooled else _sequences(*parts, self._needs_indices)

    def embedding_bag_configs(self) -> NoReturn:
        """Only the sharder or the quantiser of a module around the collection asks for these."""
        raise InputError(
            "a pruned collection inside managed collision modules or feature processors cannot "
            "be sharded or quantised.\nRun those modules first, and then a plain collection."
        )

    embedding_configs = embedding_bag_configs


def projection_key(table: str) -> str:
    """A `ParameterDict` refuses a key that is one of its methods, such as `copy`."""
    return f"of_{table}"


def _inner_key(key: str) -> str:
    """Two tables of one feature may map it to different rows, and TorchRec splits a key at `@`."""
    return key.replace("@", "_in_")


def _mapping(tables: Sequence[HeldTable], plans: Mapping[str, TablePlan]) -> RowMapping:
    sources, maps = dict[str, tuple[str, str]](), {}
    for table in tables:
        plan, rows = plans[table.name], len(table.weight)
        sources |= {_inner_key(table.outputs[f]): (f, table.name) for f in plan.features}
        if plan.after and plan.after.rows < rows:
            maps[table.name] = RowMap(table.name, rows, plan.after, table.weight.device)
    return RowMapping(sources, maps)


def _collection(tables: Sequence[HeldTable], plans: Mapping[str, TablePlan]) -> Collection:
    """Adam's and Adagrad's state would underflow in FP16, so only the checkpoint has that type.

    A sharded table is truly FP16, and its fused optimizer keeps the state in FP32.
    """
    configs, source, device = [], tables[0].collection, tables[0].weight.device
    for table in tables:
        plan = plans[table.name]
        assert plan.after
        is_halved = plan.after.bytes_per_value < 4 and table.config.data_type is DataType.FP32
        config = replace(
            table.config,
            name=table.name,
            num_embeddings=plan.after.rows,
            embedding_dim=plan.after.dim,
            feature_names=[_inner_key(table.outputs[feature]) for feature in plan.features],
            data_type=DataType.FP16 if is_halved else table.config.data_type,
        )
        configs.append(config)
    if isinstance(source, EmbeddingBagCollection):
        collection = EmbeddingBagCollection(configs, source.is_weighted(), device)
    else:
        collection = EmbeddingCollection(configs, device)
    for old, new in zip(tables, held_tables(collection), strict=True):
        new.module.requires_grad_(old.module.weight.requires_grad).sparse = old.module.sparse
        if new.weight.dtype == torch.float16:
            new.module.float().register_state_dict_post_hook(_halve)  # type: ignore[no-untyped-call]
    return collection


def _halve(module: nn.Module, state: dict[str, Tensor], prefix: str, metadata: Any) -> None:
    """A table that the model holds under two names is saved once."""
    half = _LAST_SAVED.get(id(module))
    if half is None or not any(half is own for own in state.values()):
        half = _LAST_SAVED[id(module)] = state[f"{prefix}weight"].half()
    state[f"{prefix}weight"] = half


def _constants(constants: Tensor, slots: Sequence[_Slot]) -> dict[str, Tensor]:
    widths = {key: width for key, _, inner, _, width in slots if not inner}
    return dict(zip(widths, constants.split(list(widths.values())), strict=True))


def _widened(vectors: Tensor, table: str, projections: nn.ParameterDict) -> Tensor:
    key = projection_key(table)
    return vectors @ projections[key] if key in projections else vectors


def _examples(features: KeyedJaggedTensor) -> int:
    inverse = features.inverse_indices_or_none()
    return int(inverse[1].shape[1] if inverse else features.stride())


@torch.fx.wrap
def _bags(
    features: KeyedJaggedTensor,
    found: list[KeyedTensor],
    projections: nn.ParameterDict,
    constants: Tensor,
    slots: list[_Slot],
) -> KeyedTensor:
    pooled, fixed = found[0].to_dict() if found else {}, _constants(constants, slots)
    values = [
        _widened(pooled[inner], table, projections)
        if inner
        else fixed[key].expand(_examples(features), -1)
        for key, _, inner, table, _ in slots
    ]
    return KeyedTensor([s[0] for s in slots], [s[-1] for s in slots], torch.cat(values, dim=1))


@torch.fx.wrap
def _sequences(
    features: KeyedJaggedTensor,
    found: list[dict[str, JaggedTensor]],
    projections: nn.ParameterDict,
    constants: Tensor,
    slots: list[_Slot],
    needs_indices: bool,
) -> dict[str, JaggedTensor]:
    inputs, fixed, sequences = features.to_dict(), _constants(constants, slots), {}
    looked_up = {key: own for output in found for key, own in output.items()}
    ones = torch.ones(_examples(features), dtype=torch.int32, device=constants.device)
    for key, feature, inner, table, _ in slots:
        lists = inputs.get(feature, JaggedTensor(0 * ones, lengths=ones))
        if inner:
            vectors = _widened(looked_up[inner].values(), table, projections)
        else:
            vectors = fixed[key].expand(len(lists.values()), -1)
        indices = lists.values() if needs_indices else None
        sequences[key] = JaggedTensor(vectors, indices, lists.lengths())
    return sequences
