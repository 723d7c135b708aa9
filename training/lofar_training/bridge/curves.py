"""What each size of each table would cost, from one trained model and one pass over some batches.

If a size moves an example's vectors by d, and g is the gradient of its loss there, the loss rises
by about g·d + (g·d)² / 2. That takes the empirical Fisher information for the curvature.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.plans import HASHED_ROWS
from lofar_training.bridge.carrying import Basis, hot_rows, masses_of
from lofar_training.bridge.lookups import Lookup, Run, Usage, lookups

_USED_SHARES = np.array([1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 64])
_WIDTH_SHARES = np.array([1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 1 / 8, 1 / 16])
_DIM_MULTIPLE = 4  # FBGEMM's kernels take no other widths.
_ROOM_FOR_NEW_IDS = 1 / 16
"""A table that loses only unused rows gets this share more, among which new IDs are hashed."""
_LEAST_SHARE = 0.1
"""However much a cut seems to help, it costs this share of its second-order term."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A table's rise in the mean loss, for each number of `hot` rows and each of the `dims`.

    The first of each is the table's own. `costs` are [rows, dims]. If a row is then rounded to
    n steps over its range, that adds `of_rounding` [dims] over n².
    """

    hot: Ints
    shared: Ints
    dims: Ints
    costs: Floats
    of_rounding: Floats
    of_dropping: float
    error_of_dropping: float


def curves_of(usages: Mapping[str, Usage], run: Run, batches: Sequence[Any]) -> dict[str, Curve]:
    """A first pass gives the `usages` their Fisher information, on which narrow tables rest."""
    tables, table_name = [usage.table for usage in usages.values()], attrgetter("table.name")
    for batch in batches:
        for lookup in lookups(tables, run, batch, with_gradients=True):
            usage, gradients = usages[lookup.table.name], lookup.gradients_by_id()
            usage.fisher = gradients.T @ gradients + (0 if usage.fisher is None else usage.fisher)

    meters = {name: _Meter(usage) for name, usage in usages.items()}
    examples = 0
    for batch in batches:
        found = sorted(lookups(tables, run, batch, with_gradients=True), key=table_name)
        examples += found[0].examples
        for name, own in groupby(found, table_name):
            meters[name].add(own)
    return {name: meter.curve(examples) for name, meter in meters.items()}


class _Meter:
    """Sums g·d and its square, for all of one table's sizes at once."""

    def __init__(self, usage: Usage) -> None:
        self._usage, self._basis, weight = usage, Basis.of(usage), usage.table.weight
        (rows, dim), used = weight.shape, int(usage.counts.count_nonzero())
        hot = (used * _USED_SHARES).astype(np.int64)
        shared = np.maximum((hot == used) * int(used * _ROOM_FOR_NEW_IDS), HASHED_ROWS)
        is_cut = (hot > 0) & (hot + shared < rows)
        self._hot, self._shared = np.append(rows, hot[is_cut]), np.append(0, shared[is_cut])
        dims = np.ceil(dim * _WIDTH_SHARES / _DIM_MULTIPLE).astype(np.int64) * _DIM_MULTIPLE
        self._dims = np.unique(dims.clip(max=dim))[::-1].copy()

        self._depths = torch.ones(rows, dtype=torch.int8, device=weight.device)
        masses, means = masses_of(usage), [weight.new_zeros(dim, dtype=torch.float32)]
        for number in self._hot[1:].tolist():
            is_hot = hot_rows(usage, number)
            self._depths += is_hot
            cold = masses * ~is_hot
            means.append((cold / cold.sum()).to(weight.dtype) @ weight)
        self._is_held = (torch.arange(dim)[:, None] < torch.from_numpy(self._dims)).to(masses)
        codes = torch.stack(means).float() @ self._basis.encoder
        self._cold = (codes.T[:, :, None] * self._is_held[:, None, :]).flatten(1)
        self._sums = masses.new_zeros(2, len(self._hot) * len(self._dims) + 1, dtype=torch.float64)
        self._of_rounding = masses.new_zeros(len(self._dims))

    def add(self, found: Iterable[Lookup]) -> None:
        """All of one batch's lookups in the table move an example's loss together."""
        by_length: dict[int, Tensor] = {}
        for changes in map(self._changes, found):
            by_length[len(changes)] = changes + by_length.get(len(changes), 0)
        for changes in by_length.values():
            self._sums += torch.stack([changes.sum(0), changes.square().sum(0)])

    def _changes(self, lookup: Lookup) -> Tensor:
        """[lists, sizes]: g·d for each size, and last for a drop."""
        assert lookup.gradient is not None
        gradients, vectors = lookup.gradients_by_id(), self._usage.table.weight[lookup.rows].float()
        slopes, codes = gradients @ self._basis.decoder.T, vectors @ self._basis.encoder
        own = (slopes * codes) @ self._is_held
        cold = (slopes @ self._cold).view(len(own), len(self._hot), len(self._dims))
        is_hot = self._depths[lookup.rows, None] > torch.arange(len(self._hot), device=own.device)
        changes = torch.where(is_hot[:, :, None], own[:, None], cold) - own[:, :1, None]
        by_list = own.new_zeros(len(lookup.lists.lengths()), self._sums.shape[1])
        by_list[:, :-1].index_add_(0, lookup.bags, changes.flatten(1))
        dropped = lookup.gradient * (self._usage.mean_output(lookup.key) - lookup.output)
        by_list[:, -1].index_add_(0, lookup.lists_of_outputs, dropped.sum(dim=1))

        # The full width has no projection, so there the vectors themselves are rounded.
        ends = torch.from_numpy(self._dims - 1)
        ranges = (codes.cummax(1).values - codes.cummin(1).values)[:, ends]
        exposures = slopes.square() @ self._is_held
        ranges[:, 0], exposures[:, 0] = vectors.amax(1) - vectors.amin(1), gradients.square().sum(1)
        self._of_rounding += (ranges.square() * exposures).sum(0)
        return by_list

    def curve(self, examples: int) -> Curve:
        """The first-order term is noisy, so it is shrunk by its error, as James and Stein do."""
        linear, squares = self._sums.cpu().numpy()
        linear = linear * (1 - squares / np.maximum(np.square(linear), 1e-300)).clip(0)
        costs = np.maximum(linear + squares / 2, _LEAST_SHARE * squares / 2) / examples
        by_size = costs[:-1].reshape(len(self._hot), -1)
        # An error that is uniform over one step has a variance of a twelfth of its square.
        of_rounding = self._of_rounding.cpu().double().numpy() / 12 / 2 / examples
        dropped = float(costs[-1]), float(squares[-1]) ** 0.5 / examples
        return Curve(self._hot, self._shared, self._dims, by_size, of_rounding, *dropped)
