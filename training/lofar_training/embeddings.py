"""The embedding tables of a model, and TorchRec's implementation of them."""

import logging
import warnings
from abc import ABC, abstractmethod
from itertools import accumulate
from typing import Any

import torch
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode
from torch import Tensor, nn
from torchrec import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.planner import EmbeddingShardingPlanner, ParameterConstraints, Topology
from torchrec.distributed.planner.types import PlannerError
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import RowWiseAdagrad

from lofar_spark.config.decision import GB
from lofar_spark.config.tables import DEFAULT_DIM
from lofar_spark.errors import LofarError
from lofar_spark.estimator.match_cells import cell_inputs
from lofar_spark.runs.manifest import RARE_ROW
from lofar_spark.runs.parts import part_key
from lofar_training.task import Task

OPTIMIZER = RowWiseAdagrad
_DAMPING = 0.05
"""Adagrad's ε times the batch size. With a tiny ε, an ID's first row would move it a full step."""

_DIM_MULTIPLE = 4  # FBGEMM's kernels take no other widths.

# Both warn, for every model, of things that do not apply here: dry runs and symbolic tracing.
logging.getLogger("torchrec.distributed.planner").setLevel(logging.ERROR)
logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)


class PooledEmbeddings(nn.Module, ABC):
    """Pools each feature's list. Narrower tables are padded with zeros to the widest, D.

    The tables are updated during the backward pass.
    """

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.dim, self._dims, self._keys = widest(task), task.dims, list(task.sparse_keys.values())
        # FBGEMM takes weights only with sums, so means are taken here.
        is_mean = [table.pooling == "mean" for _, table in task.tables for _ in table.features]
        self._is_mean = torch.tensor(is_mean, device=task.workers.device) if any(is_mean) else None

    def forward(self, sparse: KeyedJaggedTensor) -> Tensor:
        """F keys of B lists each → [B, F, D]."""
        # TorchRec takes the order of the keys from the first batch only.
        if sparse.keys() != self._keys:
            raise ValueError("a batch's features are not the model's, in the model's order")
        if not self._keys:
            return torch.zeros(sparse.stride(), 0, self.dim, device=sparse.device())
        sums = self._sums(sparse)
        if self._is_mean is None:
            return sums
        divisors: Tensor = sparse.lengths().view(-1, len(sums)).T.where(self._is_mean, 1)
        return sums / divisors.unsqueeze(2)

    @abstractmethod
    def local_weights(self) -> dict[int, Tensor]:
        """The tables that this worker holds, by their place in the task. They are not copies."""

    @abstractmethod
    def _sums(self, sparse: KeyedJaggedTensor) -> Tensor:
        """The weighted sum of each list's vectors: [B, F, D]."""


class Embeddings(PooledEmbeddings):
    """TorchRec's tables, spread over the workers, under fused row-wise Adagrad."""

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self._columns: Tensor | None = None
        self.tables: Any = _sharded(task) if self._keys else nn.Module()
        with torch.no_grad():
            for index, weights in self.local_weights().items():
                values = normal_draws(task, index, weights.shape)
                # As in DLRM, small tables start large. Two that start near zero stay at a saddle,
                # and never learn what they mean together.
                weights.copy_(values / len(values) ** 0.5)
                # Training may show a table no new ID, and its row should then say nothing.
                if task.tables[index][0].unseen_row != RARE_ROW:
                    weights[-1] = 0

    def local_weights(self) -> dict[int, Tensor]:
        return {
            int(name.split(".")[-2].removeprefix("table_")): shard.tensor
            for name, sharded in self.tables.state_dict().items()
            for shard in sharded.local_shards()
        }

    def _sums(self, sparse: KeyedJaggedTensor) -> Tensor:
        pooled = self.tables(sparse).wait()
        values: Tensor = pooled.values()
        is_even = min(self._dims) == self.dim and self.dim % _DIM_MULTIPLE == 0
        if not is_even or pooled.keys() != self._keys:
            values = self._aligned(values, pooled.keys(), pooled.length_per_key())
        return values.view(len(values), len(self._keys), self.dim)

    def _aligned(self, values: Tensor, keys: list[str], widths: list[int]) -> Tensor:
        """Puts the features in order, each D wide. TorchRec groups them by worker and type."""
        if self._columns is None:
            starts = dict(zip(keys, accumulate(widths, initial=0), strict=False))
            zero_column = values.shape[1]
            columns = [
                starts[key] + column if column < dim else zero_column
                for key, dim in zip(self._keys, self._dims, strict=True)
                for column in range(self.dim)
            ]
            self._columns = torch.tensor(columns, device=values.device)
        return nn.functional.pad(values, (0, 1)).index_select(1, self._columns)


def widest(task: Task) -> int:
    """Narrowing a table leaves the network above it as it was."""
    dims = [table.dim for _, table in task.whole_tables]
    dims += [cell_inputs().shape[1]] * bool(task.matches)
    return max(dims, default=task.model.dim or DEFAULT_DIM)


def normal_draws(task: Task, table: int, shape: tuple[int, ...]) -> Tensor:
    """Seeds each table by itself, so its start depends on neither the worker nor other tables."""
    seed = int(part_key(task.seed, task.tables[table][0].features)[:15], 16)
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def bag_configs(task: Task) -> list[EmbeddingBagConfig]:
    return [
        EmbeddingBagConfig(
            name=f"table_{index}",
            num_embeddings=encoded.rows,
            embedding_dim=table.dim,
            feature_names=[task.sparse_keys[feature] for feature in table.features],
        )
        for index, (encoded, table) in enumerate(task.tables)
    ]


def _sharded(task: Task) -> DistributedModelParallel:
    configs = bag_configs(task)
    for index, config in enumerate(configs):
        config.embedding_dim += -config.embedding_dim % _DIM_MULTIPLE
        config.data_type = DataType.FP16 if index in task.half_precision else DataType.FP32
    collection = EmbeddingBagCollection(configs, bool(task.weight_columns), torch.device("meta"))
    fused_params = {
        "learning_rate": task.model.embedding_learning_rate,
        "eps": _DAMPING / task.model.batch_size,
        # By default an ID past the end of its table reads row 0.
        "bounds_check_mode": BoundsCheckMode.FATAL,
    }
    sharders = [EmbeddingBagCollectionSharder(fused_params)]
    for weights in collection.parameters():
        # TorchRec fuses this class, whatever `fused_params` say, and its planner counts the state.
        weights._optimizer_classes = [OPTIMIZER]
    room = task.workers.available_bytes()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="torchrec")
        # Every worker must hear of a failure, which TorchRec's own collective plan does not do.
        plan = task.workers.once(lambda: _planned(task, collection, sharders, room))
        tables = DistributedModelParallel(
            collection, device=task.workers.device, plan=plan, sharders=sharders
        )
    if not all(tables.fused_optimizer.state.values()):
        raise RuntimeError("TorchRec keeps no Adagrad state: its tables fell back to plain SGD")
    return tables


def _planned(
    task: Task,
    collection: EmbeddingBagCollection,
    sharders: list[EmbeddingBagCollectionSharder],
    room: int,
) -> ShardingPlan:
    """Puts each table, whole and fused, on one of the workers."""
    device = task.workers.device
    topology = Topology(
        world_size=task.workers.count,
        local_world_size=task.workers.on_this_host,
        compute_device=device.type,
        hbm_cap=room,
        ddr_cap=room if device.type == "cpu" else None,
    )
    whole = ParameterConstraints(sharding_types=["table_wise"], compute_kernels=["fused"])
    constraints = dict.fromkeys(collection.embedding_bags, whole)
    planner = EmbeddingShardingPlanner(topology, task.model.batch_size, constraints=constraints)
    try:
        return planner.plan(collection, sharders)
    except PlannerError:
        sizes = {table.name: encoded.rows * table.dim * 4 for encoded, table in task.tables}
        largest = max(sizes, key=sizes.__getitem__)
        raise LofarError(
            f"the tables do not fit: they take {sum(sizes.values()) / GB:,.3g} GB on "
            f"{task.workers.hardware}, and {largest!r} alone takes {sizes[largest] / GB:,.3g} GB. "
            f"Each must fit on one device, where {room / GB:,.3g} GB are free.\n"
            "Lower model.dim, or raise prepare.min_count and run lofar prepare again. If it is "
            "only their sum, use more processes."
        ) from None
