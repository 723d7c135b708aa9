"""Makes a model with smaller tables, and carries the trained weights over to them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lofar_spark.errors import InputError
from lofar_spark.estimator.hot_ids import hottest
from lofar_spark.runs.plans import TablePlan
from lofar_training.bridge.lookups import Usage
from lofar_training.bridge.pruned import PrunedCollection, projection_key
from lofar_training.bridge.row_maps import RowMap
from lofar_training.bridge.tables import HeldTable, held_tables

M = TypeVar("M", bound=nn.Module)

ROWS_AT_ONCE = 1 << 18
_RIDGE = 1e-4


@dataclass(frozen=True)
class Basis:
    """[D, D] each. A table of width k holds `rows @ encoder[:, :k]`, for `decoder[:k]`."""

    encoder: Tensor
    decoder: Tensor

    @classmethod
    def of(cls, usage: Usage) -> "Basis":
        """Principal components of the rows by their lookups, in the metric of any `fisher`.

        That is Fisher-weighted SVD. It spends no width on what the layers above ignore.
        """
        weight = usage.table.weight
        blocks = zip(weight.split(ROWS_AT_ONCE), masses_of(usage).split(ROWS_AT_ONCE), strict=True)
        gram = sum((rows.T * masses).double() @ rows.double() for rows, masses in blocks)
        metric = torch.eye(weight.shape[1], dtype=torch.float64, device=weight.device)
        if usage.fisher is not None and usage.fisher.trace() > 0:
            metric = usage.fisher.double() / usage.fisher.trace() + _RIDGE / len(metric) * metric
        root = torch.linalg.cholesky(metric)
        encoder = root @ torch.linalg.eigh(root.T @ gram @ root).eigenvectors.flip(1)
        decoder = torch.linalg.inv(encoder)
        # Vectors keep their old scale, and so suit the old learning rate.
        norms = decoder.norm(dim=1)
        return cls((encoder * norms).float(), (decoder / norms[:, None]).float())


def masses_of(usage: Usage) -> Tensor:
    """The rows that the inputs missed count as one lookup together."""
    return usage.counts.float() + 1 / len(usage.counts)


def hot_rows(usage: Usage, number: int) -> Tensor:
    counts = usage.counts.cpu().numpy()
    return torch.from_numpy(hottest(np.arange(len(counts)), counts, number)).to(usage.counts.device)


@torch.no_grad()
def with_plans(model: M, usages: Mapping[str, Usage], plans: Mapping[str, TablePlan]) -> M:
    """A copy of the model. A collection that the plans do not change is copied as it is."""
    substitutes = {}
    for collection, own in groupby(usages.values(), lambda usage: id(usage.table.collection)):
        tables = [usage.table for usage in own]
        if all(
            plans[t.name].action == "keep" and len(plans[t.name].features) == len(t.outputs)
            for t in tables
        ):
            continue
        _refuse_tied(model, tables)
        pruned = PrunedCollection(tables, plans).train(tables[0].collection.training)
        if not pruned.constants.is_meta:
            _carry_over(pruned, {table.name: usages[table.name] for table in tables}, plans)
        substitutes[collection] = pruned
    return copy.deepcopy(model, substitutes)


def _refuse_tied(model: nn.Module, tables: Sequence[HeldTable]) -> None:
    owners = {id(table.module.weight): table for table in tables}
    for name, module in model.named_modules():
        for weights in module.parameters(recurse=False):
            if (table := owners.get(id(weights))) and module is not table.module:
                raise InputError(
                    f"{name} shares its weights with the table {table.name!r}, so a smaller table "
                    "would free nothing.\nGive that module weights of its own."
                )


def _carry_over(
    pruned: PrunedCollection, usages: Mapping[str, Usage], plans: Mapping[str, TablePlan]
) -> None:
    of_key = {key: usage for usage in usages.values() for key in usage.table.outputs.values()}
    for key, constant in pruned.constant_of().items():
        constant.copy_(of_key[key].mean_output(key))
    maps = {own.name: own for own in pruned.modules() if isinstance(own, RowMap)}
    for table in held_tables(pruned) if pruned.collections else ():
        usage, after, row_map = usages[table.name], plans[table.name].after, maps.get(table.name)
        if row_map and row_map.hot and not usage.examples:
            continue
        rows = _with_fewer_rows(usage, row_map) if row_map else usage.table.weight
        encoder = None
        if (projection := pruned.projections.get(projection_key(table.name))) is not None:
            basis = Basis.of(usage)
            encoder = basis.encoder[:, : len(projection)]
            projection.copy_(basis.decoder[: len(projection)])
        assert after
        blocks = zip(table.weight.split(ROWS_AT_ONCE), rows.split(ROWS_AT_ONCE), strict=True)
        for target, block in blocks:
            vectors = block.float() if encoder is None else block.float() @ encoder
            target.copy_(rounded(vectors, after.bytes_per_value))


def _with_fewer_rows(usage: Usage, row_map: RowMap) -> Tensor:
    """Hot rows are copied, and a shared one is the mean of those that it replaces, by lookups."""
    old, is_hot, masses = usage.table.weight, hot_rows(usage, row_map.hot), masses_of(usage)
    row_map.fill(is_hot)
    sums = old.new_zeros(row_map.shared, old.shape[1], dtype=torch.float32)
    totals = masses.new_full((row_map.shared,), 1e-30)
    for cold in (~is_hot).nonzero().flatten().split(ROWS_AT_ONCE):
        sums.index_add_(0, cold % row_map.shared, old[cold] * masses[cold, None])
        totals.index_add_(0, cold % row_map.shared, masses[cold])
    return torch.cat([old[is_hot].float(), sums / totals[:, None]])


def rounded(rows: Tensor, bytes_per_value: float) -> Tensor:
    """Rounds as the checkpoint or TorchRec's quantisation will, so that is measured too."""
    if bytes_per_value >= 2:
        return rows if bytes_per_value == 4 else rows.half()
    least, most = rows.aminmax(dim=1, keepdim=True)
    step = (most - least).clamp(min=1e-12) / (2 ** (8 * bytes_per_value) - 1)
    return (least + step * ((rows - least) / step).round()).half()
