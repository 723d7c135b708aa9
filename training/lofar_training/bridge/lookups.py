"""Watches what reaches a model's tables, after any hashing or remapping that the model does."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torchrec import EmbeddingBagConfig, JaggedTensor, KeyedJaggedTensor, KeyedTensor

from lofar_spark.errors import InputError
from lofar_training.bridge.tables import Collection, HeldTable

Output: TypeAlias = KeyedTensor | dict[str, JaggedTensor]
Run: TypeAlias = Callable[[Any], Any]
"""Runs the model on one batch."""


@dataclass(frozen=True)
class Lookup:
    """One feature in one batch of so many `examples`.

    `output` is [examples, D] for bags, and [IDs, D] for sequences. `gradient` has the same shape,
    and is that of each example's own loss.
    """

    table: HeldTable
    key: str
    lists: JaggedTensor
    inverse: Tensor | None
    examples: int
    output: Tensor
    gradient: Tensor | None = None

    @property
    def rows(self) -> Tensor:
        rows: Tensor = self.lists.values().long()
        return rows

    @property
    def bags(self) -> Tensor:
        """The number of each ID's list."""
        return torch.repeat_interleave(self.lists.lengths().long())

    @property
    def lists_of_outputs(self) -> Tensor:
        """The number of the list that each row of `output` comes from."""
        if not isinstance(self.table.config, EmbeddingBagConfig):
            return self.bags
        own = torch.arange(len(self.output), device=self.output.device)
        return own if self.inverse is None else self.inverse

    def gradients_by_id(self) -> Tensor:
        """[IDs, D]: the gradient with respect to each vector that was looked up."""
        config, gradient, lengths = self.table.config, self.gradient, self.lists.lengths()
        assert gradient is not None
        if not isinstance(config, EmbeddingBagConfig):
            return gradient
        if self.inverse is not None:
            by_list = gradient.new_zeros(len(lengths), gradient.shape[1])
            gradient = by_list.index_add(0, self.inverse, gradient)
        if config.pooling.value == "MEAN":
            gradient = gradient / lengths.clamp(min=1)[:, None]
        if self.table.collection.is_weighted():
            return gradient[self.bags] * self.lists.weights()[:, None]  # type: ignore[no-any-return]
        return gradient[self.bags]


def lookups(
    tables: Sequence[HeldTable], run: Run, batch: Any, with_gradients: bool = False
) -> list[Lookup]:
    """For gradients, `run` must return the mean loss. They stop at the tables' outputs."""
    calls: list[tuple[Collection, KeyedJaggedTensor, Output]] = []

    def watch(module: Collection, args: Any, kwargs: Any, output: Output) -> Output:
        calls.append((module, (*args, *kwargs.values())[0], _detached(output, with_gradients)))
        return calls[-1][2]

    with ExitStack() as hooks, torch.set_grad_enabled(with_gradients):
        for collection in {id(table.collection): table.collection for table in tables}.values():
            hooks.enter_context(collection.register_forward_hook(watch, with_kwargs=True))
        result = run(batch)
        leaves = [leaf for _, _, output in calls for leaf in _leaves(output)]
        if not leaves:
            raise InputError("loss(model, batch) must run the model, and it looked nothing up.")
        if with_gradients:
            result.mean().backward(inputs=leaves)
    # A model may look up several candidates for each example.
    examples = min(rows_in(output) for _, _, output in calls)
    return [own for call in calls for own in _of_call(tables, *call, examples, with_gradients)]


def _of_call(
    tables: Sequence[HeldTable],
    collection: Collection,
    features: KeyedJaggedTensor,
    output: Output,
    examples: int,
    with_gradients: bool,
) -> Iterator[Lookup]:
    lists = features.to_dict()
    names, indices = features.inverse_indices_or_none() or ((), ())
    inverses = dict(zip(names, indices, strict=True))
    vectors = _by_key(output, lambda leaf: leaf.detach())
    gradients = _by_key(output, lambda leaf: _gradient(leaf) * examples) if with_gradients else {}
    for table in (table for table in tables if table.collection is collection):
        for feature, key in table.outputs.items():
            inverse = inverses.get(feature)
            yield Lookup(
                table, key, lists[feature], inverse, examples, vectors[key], gradients.get(key)
            )


def _detached(output: Output, with_gradients: bool) -> Output:
    def leaf(values: Tensor) -> Tensor:
        return values.detach().requires_grad_(with_gradients)

    if isinstance(output, KeyedTensor):
        return KeyedTensor(output.keys(), output.length_per_key(), leaf(output.values()))
    return {
        key: JaggedTensor(leaf(own.values()), own.weights_or_none(), own.lengths())
        for key, own in output.items()
    }


def _leaves(output: Output) -> list[Tensor]:
    parts = [output] if isinstance(output, KeyedTensor) else output.values()
    return [own.values() for own in parts]


def _by_key(output: Output, of_leaf: Callable[[Tensor], Tensor]) -> dict[str, Tensor]:
    found = list(map(of_leaf, _leaves(output)))
    if isinstance(output, KeyedTensor):
        found = list(found[0].split(output.length_per_key(), dim=1))
    return dict(zip(output.keys(), found, strict=True))


def _gradient(leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad


def rows_in(output: Output) -> int:
    if isinstance(output, KeyedTensor):
        return len(output.values())
    return len(next(iter(output.values())).lengths())


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode


@dataclass
class Usage:
    """How often each of a table's rows was looked up, in so many `examples`.

    `fisher` [D, D] is the sum of the outer products of the gradients of its vectors, if known.
    """

    table: HeldTable
    counts: Tensor
    examples: int = 0
    fisher: Tensor | None = None
    _sums: dict[str, tuple[Tensor, int]] = field(default_factory=dict)

    def add(self, lookup: Lookup) -> None:
        self.counts.index_add_(0, lookup.rows, self.counts.new_ones(len(lookup.rows)))
        total, count = self._sums.get(lookup.key, (lookup.output.new_zeros(()), 0))
        self._sums[lookup.key] = total + lookup.output.sum(dim=0), count + len(lookup.output)

    def mean_output(self, key: str) -> Tensor:
        """With no inputs, the mean of the table's rows stands in."""
        total, count = self._sums.get(key, (torch.zeros(()), 0))
        return total / count if count else self.table.weight.mean(dim=0, dtype=torch.float32)


def usages_of(tables: Sequence[HeldTable], run: Run, batches: Iterable[Any]) -> dict[str, Usage]:
    """By the tables' names."""
    usages = {
        t.name: Usage(t, t.weight.new_zeros(len(t.weight), dtype=torch.int64)) for t in tables
    }
    for batch in batches:
        found = lookups(tables, run, batch)
        for lookup in found:
            usages[lookup.table.name].add(lookup)
        for name in {lookup.table.name for lookup in found}:
            usages[name].examples += found[0].examples
    return usages
