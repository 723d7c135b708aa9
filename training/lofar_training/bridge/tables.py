"""Finds the embedding tables in a user's model."""

import inspect
import os
import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn
from torchrec import (
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    EmbeddingCollection,
    EmbeddingConfig,
)
from torchrec.distributed import DistributedModelParallel
from torchrec.modules.embedding_modules import (
    EmbeddingBagCollectionInterface,
    EmbeddingCollectionInterface,
    get_embedding_names_by_table,
)

from lofar_spark.config.tables import DATA_TYPES, Table
from lofar_spark.decision.sizes import unused_name
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.plans import Size

Collection: TypeAlias = EmbeddingBagCollection | EmbeddingCollection


@dataclass(frozen=True, eq=False)
class HeldTable:
    """`outputs` has each feature's key in its collection's output. The `name` is unique."""

    name: str
    collection: Collection
    config: EmbeddingBagConfig | EmbeddingConfig
    module: nn.Embedding | nn.EmbeddingBag
    outputs: dict[str, str]

    @property
    def weight(self) -> Tensor:
        return self.module.weight.detach()

    @property
    def size(self) -> Size:
        rows, dim = self.weight.shape
        return Size.of(rows, dim, self.weight.element_size())


def collections_of(model: nn.Module) -> list[Collection]:
    if any(isinstance(module, DistributedModelParallel) for module in model.modules()):
        raise InputError(
            "this model is sharded, so no process holds all its tables.\n"
            "Build it without DistributedModelParallel, and load the checkpoint into that."
        )
    kinds = EmbeddingBagCollectionInterface | EmbeddingCollectionInterface
    for name, module in model.named_modules():
        if isinstance(module, kinds) and not isinstance(module, Collection):
            raise InputError(
                f"{name or 'the model'} is a {type(module).__name__}, whose tables cannot be read."
                "\nBuild it with a plain EmbeddingBagCollection or EmbeddingCollection, and load "
                "the checkpoint into that."
            )
    if found := [module for module in model.modules() if isinstance(module, Collection)]:
        return found
    raise InputError(
        f"this {type(model).__name__} holds no EmbeddingBagCollection or EmbeddingCollection."
    )


def held_tables(model: nn.Module) -> list[HeldTable]:
    tables, names = [], set[str]()
    for collection in collections_of(model):
        if isinstance(collection, EmbeddingBagCollection):
            configs, modules = collection.embedding_bag_configs(), collection.embedding_bags
        else:
            configs, modules = collection.embedding_configs(), collection.embeddings
        for config, keys in zip(configs, get_embedding_names_by_table(configs), strict=True):
            outputs = dict(zip(config.feature_names, keys, strict=True))
            name = unused_name(config.name, names)
            tables.append(HeldTable(name, collection, config, modules[config.name], outputs))
    return tables


def tables_of(model: nn.Module) -> tuple[Table, ...]:
    """The model's tables, as `tables=` and `--tables` take them. It may be on the meta device.

    Tables that look up one feature, as in a wide and a deep part, stay or go together. They are
    listed as one table, whose width is their sum and is fixed.
    """
    groups: list[list[HeldTable]] = []
    group_of: dict[str, list[HeldTable]] = {}
    for table in held_tables(model):
        groups.append(group := [table])
        for other in filter(None, map(group_of.get, table.outputs)):
            group[:0] = other
            other.clear()
        group_of |= {feature: group for member in group for feature in member.outputs}

    tables: dict[str, Table] = {}
    for group in filter(None, groups):
        name = "+".join(dict.fromkeys(table.config.name for table in group))
        while name in tables:  # Two collections may use one name.
            name += "_"
        tables[name] = _as_one(name, group)
    return tuple(tables.values())


def _as_one(name: str, group: Sequence[HeldTable]) -> Table:
    configs = [table.config for table in group]
    if len({(config.num_embeddings, config.data_type) for config in configs}) > 1:
        raise InputError(
            f"the tables {listed(config.name for config in configs)} look up the same feature, but "
            "differ in their rows or type, which one entry of a tables file cannot say.\n"
            "Give the feature another name for each of them."
        )
    first = configs[0]
    if first.data_type.value not in DATA_TYPES:
        raise InputError(
            f"the table {name!r} has the type {first.data_type.value}, of unknown size."
        )
    is_mean = isinstance(first, EmbeddingBagConfig) and first.pooling.value == "MEAN"
    return Table(
        name=name,
        rows=first.num_embeddings,
        dim=sum(config.embedding_dim for config in configs),
        bytes_per_value=DATA_TYPES[first.data_type.value],
        pooling="mean" if is_mean else "sum",
        features=tuple({feature: None for table in group for feature in table.outputs}),
        fixed=("dim",) if len(group) > 1 else (),
    )


def built_without_weights(path: str) -> nn.Module:
    """Calls the factory at `module:name` on the meta device. The working folder is searched too."""
    sys.path.append(os.getcwd())
    try:
        factory = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{path!r} cannot be imported: {error}.\n"
            "Give it as my_package.models:build, and install it or add its folder to PYTHONPATH."
        ) from None
    try:
        inspect.signature(factory).bind()
    except TypeError:
        raise InputError(f"{path!r} must be a function or class that needs no arguments.") from None
    with torch.device("meta"):
        model = factory()
    if not isinstance(model, nn.Module):
        raise InputError(f"{path!r} must return a torch.nn.Module.")
    return model
