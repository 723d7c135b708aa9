"""Applies a selection to a user's trained model, or a plan of `compress` to one that is rebuilt."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from torch import Tensor, nn
from torchrec import KeyedJaggedTensor
from torchrec.modules.fp_embedding_modules import FeatureProcessedEmbeddingBagCollection
from torchrec.modules.mc_embedding_modules import BaseManagedCollisionEmbeddingCollection

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, listed
from lofar_spark.progress import log
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.plans import TablePlan
from lofar_spark.runs.selection import Selection, selection_file
from lofar_training.bridge.carrying import with_plans
from lofar_training.bridge.compressed_plan import CompressedPlan
from lofar_training.bridge.lookups import Usage, evaluating, usages_of
from lofar_training.bridge.row_maps import RowMap
from lofar_training.bridge.tables import Collection, HeldTable, held_tables

M = TypeVar("M", bound=nn.Module)

_WRAPPERS = FeatureProcessedEmbeddingBagCollection | BaseManagedCollisionEmbeddingCollection


def prune(
    model: M,
    selection: Selection | CompressedPlan | str | os.PathLike[str],
    inputs: Iterable[Any] = (),
    loss: Callable[[Any, Any], Tensor] | None = None,
) -> M:
    """A copy of the model with the selection's tables. It takes the inputs that the model takes.

    `selection` may be the path of a `selection.json`, or of its run folder. `inputs` are training
    batches for `loss(model, batch)`, or with no `loss` their sparse inputs. They tell which rows
    are hot, and what a dropped feature gives on average. Without them, a model whose tables lose
    rows can only load a pruned checkpoint.
    """
    tables = held_tables(model)
    if isinstance(selection, CompressedPlan):
        plans = _by_name(selection, tables)
    else:
        found = _Plans(_read(selection), tables)
        plans = {table.name: found.of(table) for table in tables}
    with evaluating(model):
        usages = usages_of(tables, partial(loss or _look_up, model), inputs)
    if isinstance(selection, CompressedPlan):
        if any(usage.examples for usage in usages.values()):
            log.warning("These weights are not those that compress measured. Load its checkpoint.")
    elif not tables[0].weight.is_meta:
        _say_what_is_left_to_do(usages, plans)
    return with_plans(model, usages, plans)


def hot_ids(pruned: nn.Module) -> dict[str, Tensor]:
    """For each table that lost rows, the old rows that have one of their own, in its order.

    Any other old row `r` goes to the row `len(hot) + r % shared_rows`, of which a selection has 8.
    """
    return {own.name: own.hot_rows() for own in pruned.modules() if isinstance(own, RowMap)}


def _look_up(model: nn.Module, sparse: KeyedJaggedTensor) -> None:
    """A model that needs more than its sparse inputs cannot be run, so its collections get them."""
    with suppress(TypeError, AttributeError):
        model(sparse)
        return
    modules = [own for own in model.modules() if isinstance(own, Collection | _WRAPPERS)]
    wrapped = {id(inner) for own in modules for inner in own.modules() if inner is not own}
    for module in (own for own in modules if id(own) not in wrapped):
        if not {f for table in held_tables(module) for f in table.outputs} - set(sparse.keys()):
            try:
                module(sparse)
            except (IndexError, RuntimeError) as error:
                raise InputError(
                    f"the model's tables cannot look up these inputs as they are: {error}\n"
                    "If the model changes IDs first, give prune whole batches, and loss=."
                ) from None


def _by_name(plan: CompressedPlan, tables: Sequence[HeldTable]) -> dict[str, TablePlan]:
    plans = {own.name: own for own in plan.tables}
    theirs, ours = {(n, own.before) for n, own in plans.items()}, {(t.name, t.size) for t in tables}
    if unlike := sorted({name for name, _ in theirs ^ ours}):
        raise InputError(f"the plan was made for another model: {listed(unlike)} differ.")
    return plans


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

    def of(self, table: HeldTable) -> TablePlan:
        """With the kept features as the model spells them."""
        spelled = {feature: self._names.find(feature) for feature in table.outputs}
        plans = {feature: self._plan_of[name] for feature, name in spelled.items() if name}
        kept = tuple(f for f in spelled if f not in plans or spelled[f] in plans[f].features)
        shrunk = {plan for plan in plans.values() if plan.action == "shrink"}
        own = TablePlan(name=table.name, features=kept, before=table.size, after=table.size)
        if not shrunk:
            return own if kept else own.model_copy(update={"after": None})
        config, plan = table.config, shrunk.pop()
        assert plan.after
        is_alike = config.num_embeddings == plan.before.rows and len(set(plans.values())) == 1
        if plan.after.dim < plan.before.dim:
            is_alike &= config.embedding_dim == plan.before.dim
        if not is_alike:
            raise InputError(
                f"the selection shrinks a table {plan.name!r} that is unlike the model's "
                f"{config.name!r}.\nSelect again with the tables of tables_of(model)."
            )
        # Tables that look up one feature are one entry of a plan, whose width is their sum.
        after = plan.after.model_copy(update={"dim": min(plan.after.dim, config.embedding_dim)})
        return own.model_copy(update={"after": after if kept else None})


def _say_what_is_left_to_do(usages: Mapping[str, Usage], plans: Mapping[str, TablePlan]) -> None:
    shrunk = [plan for plan in plans.values() if plan.action == "shrink"]
    seen = {p: int(usages[p.name].counts.count_nonzero()) / p.before.rows for p in shrunk}
    if blind := [plan.name for plan, share in seen.items() if share < plan.hot_share < 1]:
        log.warning(
            "The inputs looked up fewer rows of %s than are kept, so not all hot IDs are known. "
            "Give prune more training inputs, or load a checkpoint of the pruned model.",
            listed(blind),
        )
    changed = [
        p.name for p in shrunk if p.after and (p.hot_share < 1 or p.after.dim < p.before.dim)
    ]
    dropped = [
        f for n, own in usages.items() for f in own.table.outputs if f not in plans[n].features
    ]
    if changed or dropped:
        log.warning(
            "The model was trained with more of %s than it now has. A selection's figures are for "
            "a retrained model, so fine-tune it, unless that was only noise.",
            listed([*changed, *dropped]),
        )
