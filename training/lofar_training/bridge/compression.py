"""`compress`: fits a trained model's tables to a limit, at the least measured cost."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from lofar_spark.config.decision import Goal, bytes_in, share_in
from lofar_spark.config.file import validated
from lofar_spark.decision.rise import Z_90, t_90
from lofar_spark.errors import InputError
from lofar_spark.metrics import Floats, Outcomes
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import MODEL_MEASURED, Provenance
from lofar_spark.runs.selection import Rise
from lofar_spark.timing import Stopwatch
from lofar_training.bridge.carrying import with_plans
from lofar_training.bridge.compressed_plan import Alternative, CompressedPlan
from lofar_training.bridge.curves import curves_of
from lofar_training.bridge.lookups import Usage, evaluating, lookups, usages_of
from lofar_training.bridge.sizing import Plans, Sizing, TableSizing
from lofar_training.bridge.storing import curves_as_ranking, label_in, store_ranking
from lofar_training.bridge.tables import held_tables

M = TypeVar("M", bound=nn.Module)
B = TypeVar("B")

_MIN_BATCHES = 16
_BISECTIONS = 8
_MEASURED = "measured sizes"


def compress(
    model: M,
    held_out: Iterable[B],
    loss: Callable[[Any, B], Tensor],
    *,
    max_bytes: int | str | None = None,
    max_loss: str | None = None,
    inputs: Iterable[B] = (),
    serving: bool = False,
    run: str | os.PathLike[str] | None = None,
    label: str | None = None,
) -> tuple[M, CompressedPlan]:
    """A copy of the model with smaller tables, and the plan that made it. Nothing is trained.

    `loss(model, batch)` gives a batch's mean log loss. Alternate batches of `held_out` choose the
    plan, and the rest measure its cost. `inputs` are training batches, which tell what rows are in
    use. Without them only hashing cuts rows. `serving` allows integers, for a model that is served.

    With `run`, the measured sizes are stored there for this `label`, and `select` follows them.
    """
    goal = validated(Goal, {"max_bytes": max_bytes, "max_loss": max_loss}, "compress")
    if (goal.max_bytes is None) == (goal.max_loss is None):
        raise InputError('give compress one limit, as max_bytes="10%" or max_loss="0.05%".')
    if len(batches := list(held_out)) < _MIN_BATCHES:
        raise InputError(
            f"compress needs at least {_MIN_BATCHES} held-out batches to tell a cost from chance, "
            f"and got {len(batches)}.\nGive more rows, or smaller batches."
        )
    folder = None if run is None else RunFolder.at(run)
    stored_as, stopwatch = label_in(folder, label) if folder else None, Stopwatch()
    tables, of_batch = held_tables(model), partial(loss, model)
    with evaluating(model):
        usages = usages_of(tables, of_batch, inputs)
        choosing, stating = (_Scale(model, usages, loss, batches[half::2]) for half in (0, 1))
        whole_loss = choosing.checked_loss()
        curves = curves_of(usages, of_batch, choosing.batches)
        sizing = Sizing({name: TableSizing(usages[name], curves[name], serving) for name in usages})
        before = sum(table.size.bytes for table in tables)
        if goal.max_loss:
            limit = _fewest_bytes(sizing, choosing, share_in(goal.max_loss))
        elif (limit := bytes_in(str(goal.max_bytes), before)) < sizing.least:
            raise InputError(
                f"max_bytes is {limit:,} bytes, and even with every table dropped, the constants "
                f"that stand in for them take {sizing.least:,}."
            )
        candidates = {_MEASURED: sizing.best(limit), **dict(sizing.alternatives(limit))}
        fitting = [kind for kind, plans in candidates.items() if sizing.bytes_of(plans) <= limit]
        chosen = min(
            fitting, key=lambda kind: choosing.top_over(candidates[kind], candidates[_MEASURED])
        )
        measured = {
            kind: Alternative(
                name=kind,
                bytes=sizing.bytes_of(plans),
                rise=stating.rise(plans) if kind in fitting else None,
            )
            for kind, plans in candidates.items()
        }
    if folder and stored_as:
        found = curves_as_ranking({curves[t.name]: tuple(t.outputs) for t in tables}, whole_loss)
        made = Provenance(method=MODEL_MEASURED, timing=stopwatch.read(), interaction_aware=True)
        store_ranking(folder, stored_as, found, made)
    plan = CompressedPlan(
        goal=goal,
        serving=serving,
        tables=tuple(sorted(candidates[chosen].values(), key=lambda own: -own.bytes_freed)),
        bytes_before=before,
        bytes=measured.pop(chosen).bytes,
        rise=stating.rise(candidates[chosen]),
        alternatives=tuple(measured.values()),
        unused_rows={
            name: int((own.counts == 0).sum()) for name, own in usages.items() if own.examples
        },
        input_examples=max(own.examples for own in usages.values()),
    )
    return with_plans(model, usages, candidates[chosen]), plan


def _fewest_bytes(sizing: Sizing, scale: "_Scale[Any]", most: float) -> int:
    """Bisects the logarithm of the bytes, and measures each whole plan, since costs do not add.

    It leaves room for one more error, so that the other batches are likely to agree.
    """
    low = sizing.least
    high = sizing.bytes_of({name: table.plan() for name, table in sizing.tables.items()})
    for _ in range(_BISECTIONS):
        middle = round((low * high) ** 0.5)
        rise = scale.rise(sizing.best(middle))
        assert rise.interval
        fits = rise.interval[1] + (rise.interval[1] - rise.value) / Z_90 <= most
        low, high = (low, middle) if fits else (middle, high)
    return high


@dataclass(frozen=True, eq=False)
class _Scale(Generic[B]):
    """Measures whole plans on some batches, against the model as it was."""

    model: nn.Module
    usages: dict[str, Usage]
    loss: Callable[[Any, B], Tensor]
    batches: Sequence[B]
    _known: dict[object, Floats] = field(default_factory=dict)

    def checked_loss(self) -> float:
        if not (np.isfinite(self._before).all() and self._before.mean() > 0):
            raise InputError("the loss must be finite and above 0, as a log loss is.")
        return self._outcomes.mean(self._before)

    def rise(self, plans: Plans) -> Rise:
        value, margin = self._difference(self._losses_of(plans), self._before)
        return Rise(value=value, interval=(value - margin, value + margin))

    def top_over(self, plans: Plans, others: Plans) -> float:
        """It is under 0 if the first are clearly better."""
        return sum(self._difference(self._losses_of(plans), self._losses_of(others)))

    def _difference(self, losses: Floats, others: Floats) -> tuple[float, float]:
        shares = (losses - others) / self._outcomes.mean(self._before)
        margin = t_90(1 / (len(shares) - 1)) * self._outcomes.standard_error(shares)
        return self._outcomes.mean(shares), margin

    def _losses_of(self, plans: Plans) -> Floats:
        if (key := tuple(plans.values())) not in self._known:
            self._known[key] = self._losses(with_plans(self.model, self.usages, plans))
        return self._known[key]

    @cached_property
    def _before(self) -> Floats:
        return self._losses(self.model)

    @cached_property
    def _outcomes(self) -> Outcomes:
        """A batch counts for its examples."""
        tables, run = [own.table for own in self.usages.values()], partial(self.loss, self.model)
        sizes = np.array([float(lookups(tables, run, own)[0].examples) for own in self.batches])
        return Outcomes(np.zeros(len(sizes)), sizes)

    @torch.no_grad()
    def _losses(self, model: nn.Module) -> Floats:
        return np.array([float(self.loss(model, batch).mean()) for batch in self.batches])
