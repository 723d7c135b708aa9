"""Applies a selection to a user's trained model, and carries its weights over."""

import copy
import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torchrec import EmbeddingBagConfig, KeyedJaggedTensor

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, listed
from lofar_spark.estimator.hot_ids import hottest
from lofar_spark.progress import log
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.plans import HASHED_ROWS, TablePlan
from lofar_spark.runs.selection import Selection, selection_file
from lofar_training.bridge.pruned import PrunedCollection, PrunedTable
from lofar_training.bridge.tables import Collection, HeldTable, collections_of, held_tables

M = TypeVar("M", bound=nn.Module)

_ROWS_AT_ONCE = 1 << 18


def prune(
    model: M,
    selection: Selection | str | os.PathLike[str],
    inputs: Iterable[KeyedJaggedTensor] = (),
) -> M:
    """A copy of the model with the selection's tables. It takes the inputs that the model takes.

    `selection` may be the path of a `selection.json`, or of its run folder. `inputs` are the sparse
    inputs of training batches. They tell which rows are hot, and what a dropped feature gives on
    average. Without them, a model whose tables lose rows can only load a pruned checkpoint.
    """
    collections = collections_of(model)
    tables = [list(held_tables(collection)) for collection in collections]
    plans = _Plans(_read(selection), [table for own in tables for table in own])
    changed = [
        (collection, own)
        for collection, own in zip(collections, tables, strict=True)
        if any(map(plans.changes, own))
    ]
    usages = {id(table): _Usage(table, plans.of(table)) for _, own in changed for table in own}
    for batch in inputs:
        for usage in usages.values():
            usage.add(batch)
    with torch.no_grad():
        substitutes = {
            id(collection): _pruned(collection, [usages[id(table)] for table in own])
            for collection, own in changed
        }
    _say_what_is_left_to_do(list(usages.values()))
    return copy.deepcopy(model, substitutes)


def hot_ids(pruned: nn.Module) -> dict[str, Tensor]:
    """For each table that lost rows, the old rows that have one of their own, in its order.

    Any other old row `r` goes to the row `len(hot) + r % 8`.
    """
    tables = (module for module in pruned.modules() if isinstance(module, PrunedTable))
    return {table.name: table.hot.clone() for table in tables if table.hot is not None}


def _read(selection: Selection | str | os.PathLike[str]) -> Selection:
    if isinstance(selection, Selection):
        return selection
    place = RunFolder.at(selection)
    return Selection.read(place.root if place.root.info().is_file else selection_file(place))


class _Plans:
    """Finds a table's plan by its features. One that the selection does not know is kept."""

    def __init__(self, selection: Selection, tables: Sequence[HeldTable]) -> None:
        by_name = {plan.name: plan for plan in selection.plan}
        self._plan_of = {f: by_name[t.name] for t in selection.tables for f in t.features}
        self._names = Names(self._plan_of, "feature")
        if not any(self._names.find(feature) for table in tables for feature in table.outputs):
            raise InputError("the selection names none of this model's features.")

    def of(self, table: HeldTable) -> TablePlan | None:
        """With the kept features as the model spells them."""
        spelled = {feature: self._names.find(feature) for feature in table.outputs}
        plans = {feature: self._plan_of[name] for feature, name in spelled.items() if name}
        if not plans:
            return None
        kept = tuple(f for f in spelled if f not in plans or spelled[f] in plans[f].features)
        shrunk = {plan for plan in plans.values() if plan.action == "shrink"}
        config, plan = table.config, next(iter(shrunk or plans.values()))
        is_alike = config.num_embeddings == plan.before.rows and len(set(plans.values())) == 1
        if plan.after and plan.after.dim < plan.before.dim:
            is_alike &= config.embedding_dim == plan.before.dim
        if shrunk and not is_alike:
            raise InputError(
                f"the selection shrinks a table {plan.name!r} that is unlike the model's "
                f"{config.name!r}.\nSelect again with the tables of tables_of(model)."
            )
        return plan.model_copy(update={"features": kept})

    def changes(self, table: HeldTable) -> bool:
        plan = self.of(table)
        return bool(plan and (plan.action == "shrink" or len(plan.features) < len(table.outputs)))


class _Usage:
    """How the inputs use a table: each row's count if it shrinks, and dropped features' outputs."""

    def __init__(self, table: HeldTable, plan: TablePlan | None) -> None:
        self.table, self.plan = table, plan
        self.kept = plan.features if plan else tuple(table.outputs)
        self.shrinks = bool(self.kept and plan and plan.action == "shrink")
        self.counts = table.weight.new_zeros(len(table.weight) * self.shrinks, dtype=torch.int64)
        self._sums: dict[str, tuple[Tensor, int]] = {}

    @torch.no_grad()
    def add(self, batch: KeyedJaggedTensor) -> None:
        weight, config = self.table.weight, self.table.config
        for feature in filter(batch.keys().__contains__, self.table.outputs):
            lists = batch[feature].to(weight.device)
            rows = lists.values().long()
            if feature in self.kept:
                if self.shrinks:
                    self.counts.index_add_(0, rows, torch.ones_like(rows))
                continue
            vectors, outputs = weight[rows].float(), len(rows)
            if isinstance(config, EmbeddingBagConfig):
                outputs, lengths = len(lists.lengths()), lists.lengths()
                if config.pooling.value == "MEAN":
                    vectors /= lengths.repeat_interleave(lengths).unsqueeze(1)
                elif lists.weights_or_none() is not None:
                    vectors *= lists.weights().unsqueeze(1)
            total, count = self._sums.get(feature, (torch.zeros(()), 0))
            self._sums[feature] = total + vectors.sum(dim=0), count + outputs

    def mean_output(self, feature: str) -> Tensor:
        """With no inputs, the mean of the table's rows stands in."""
        total, count = self._sums.get(feature, (torch.zeros(()), 0))
        return total / count if count else self.table.weight.mean(dim=0, dtype=torch.float32)


def _pruned(source: Collection, usages: Sequence[_Usage]) -> PrunedCollection:
    tables = {usage: PrunedTable(source, usage.table, usage.plan) for usage in usages if usage.kept}
    pruned = PrunedCollection(source, list(tables.values())).train(source.training)
    if usages[0].table.weight.is_meta:
        return pruned
    for usage, table in tables.items():
        _carry_over(usage.table.weight, usage.counts, table)
    constants = pruned.constant_of()
    for usage in usages:
        for feature in usage.table.outputs.keys() - usage.kept:
            constants[usage.table.outputs[feature]].copy_(usage.mean_output(feature))
    return pruned


def _carry_over(old: Tensor, counts: Tensor, table: PrunedTable) -> None:
    """Hot rows are copied, and a hashed one is the mean of its IDs' rows, by their counts.

    A narrower table holds the leading principal components of its rows, by the same counts.
    """
    if table.hot is not None and not counts.any():
        return
    rows = old
    if table.hot is not None:
        is_hot = hottest(np.arange(len(old)), counts.cpu().numpy(), len(table.hot))
        hot, others = (
            torch.from_numpy(np.flatnonzero(x)).to(old.device) for x in (is_hot, ~is_hot)
        )
    if len(counts):
        # The rows that the inputs missed count as one lookup together.
        counts = counts.float() + 1 / len(counts)
    if table.hot is not None:
        table.hot.copy_(hot)
        sums = old.new_zeros(HASHED_ROWS, old.shape[1], dtype=torch.float32)
        masses = counts.new_full((HASHED_ROWS,), 1e-30)
        for cold in others.split(_ROWS_AT_ONCE):
            sums.index_add_(0, cold % HASHED_ROWS, old[cold] * counts[cold, None])
            masses.index_add_(0, cold % HASHED_ROWS, counts[cold])
        rows = torch.cat([old[table.hot], (sums / masses[:, None]).to(old.dtype)])
        counts = torch.cat([counts[table.hot], masses])
    if table.projection is None:
        table.weight.copy_(rows)
        return
    blocks = list(zip(rows.split(_ROWS_AT_ONCE), counts.split(_ROWS_AT_ONCE), strict=True))
    gram = sum((block.T * weights).double() @ block.double() for block, weights in blocks)
    components = torch.linalg.eigh(gram).eigenvectors[:, -len(table.projection) :].float()
    table.projection.copy_(components.T)
    for target, (block, _) in zip(table.weight.split(_ROWS_AT_ONCE), blocks, strict=True):
        target.copy_(block.float() @ components)


def _say_what_is_left_to_do(usages: Sequence[_Usage]) -> None:
    shrunk = [(usage, usage.plan) for usage in usages if usage.shrinks and usage.plan]
    seen = {plan: int(own.counts.count_nonzero()) / plan.before.rows for own, plan in shrunk}
    if blind := [plan.name for plan, share in seen.items() if share < plan.hot_share < 1]:
        log.warning(
            "The inputs looked up fewer rows of %s than are kept, so not all hot IDs are known. "
            "Give prune more training inputs, or load a checkpoint of the pruned model.",
            listed(blind),
        )
    changed = [
        p.name for _, p in shrunk if p.after and (p.hot_share < 1 or p.after.dim < p.before.dim)
    ]
    dropped = [f for usage in usages for f in usage.table.outputs if f not in usage.kept]
    if changed or dropped:
        log.warning(
            "The model was trained with more of %s than it now has. A selection's figures are for "
            "a retrained model, so fine-tune it, unless that was only noise.",
            listed([*changed, *dropped]),
        )
