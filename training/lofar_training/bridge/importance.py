"""Permutation importance on a user's trained model, with no retraining."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torchrec import JaggedTensor, KeyedTensor

from lofar_spark.errors import InputError
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import MODEL_SHUFFLE, Provenance
from lofar_spark.timing import Stopwatch
from lofar_training.bridge.lookups import Output, evaluating, rows_in
from lofar_training.bridge.storing import label_in, store_ranking
from lofar_training.bridge.tables import Collection, collections_of, held_tables

B = TypeVar("B")
Lookups = dict[tuple[int, int], Output]
"""Each collection's outputs for one batch, by its place in the model and the number of the call."""

_MIN_BATCHES_FOR_ERRORS = 8


def shuffle_importance(
    model: nn.Module,
    batches: Iterable[B],
    loss: Callable[[Any, B], Tensor],
    *,
    run: str | os.PathLike[str] | None = None,
    label: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """By what share the loss rises when each feature gets the values of other rows, best first.

    `loss(model, batch)` gives the mean loss of a batch of validation rows. The other rows come from
    the next batch, so that a batch of one user's rows does not hide that user's features. With 8
    batches or more, `ne_se` is the standard error over batches.

    With `run`, the result is stored there as the ranking `model_shuffle`, for this `label`.
    """
    folder = None if run is None else RunFolder.at(run)
    stored_as = label_in(folder, label) if folder else None
    stopwatch, shuffler = Stopwatch(), _Shuffler(collections_of(model), seed)
    with evaluating(model), shuffler.installed(), torch.no_grad():
        losses = np.array(list(shuffler.losses(batches, lambda batch: loss(model, batch))))
    if not len(losses):
        raise InputError("shuffle_importance got no batches.")
    if not (np.isfinite(losses).all() and losses[:, 1].mean() > 0):
        raise InputError("the loss must be finite and above 0, as a log loss is.")

    weights = losses[:, :1] / losses[:, 0].sum()
    rises = (losses[:, 2:] - losses[:, 1:2]) / (weights[:, 0] @ losses[:, 1])
    found = pd.DataFrame({"feature": shuffler.features, "score": (weights * rises).sum(axis=0)})
    if len(losses) >= _MIN_BATCHES_FOR_ERRORS:
        squares = np.square(weights * (rises - found["score"].to_numpy())).sum(axis=0)
        found["ne_se"] = np.sqrt(squares * len(losses) / (len(losses) - 1))
    found = found.sort_values(["score", "feature"], ascending=[False, True], ignore_index=True)
    if folder and stored_as:
        made = Provenance(method=MODEL_SHUFFLE, timing=stopwatch.read(), interaction_aware=True)
        store_ranking(folder, stored_as, found, made)
    return found


class _Shuffler:
    """Stands in for the collections' lookups, so that each batch is looked up only once."""

    def __init__(self, collections: Sequence[Collection], seed: int) -> None:
        self._collections, self._random = collections, torch.Generator().manual_seed(seed)
        self._keys: dict[str, list[tuple[int, str]]] = {}
        for place, collection in enumerate(collections):
            for table in held_tables(collection):
                for feature, key in table.outputs.items():
                    self._keys.setdefault(feature, []).append((place, key))
        self.features = list(self._keys)
        self._lookups: Lookups = {}
        self._calls = Counter[int]()

    @contextmanager
    def installed(self) -> Iterator[None]:
        for place, collection in enumerate(self._collections):
            collection.forward = partial(self._look_up, place, collection.forward)
        try:
            yield
        finally:
            for collection in self._collections:
                del collection.forward

    def losses(self, batches: Iterable[B], loss: Callable[[B], Tensor]) -> Iterator[list[float]]:
        """For each batch: its rows, its loss, and its loss with each feature shuffled."""
        first, last = None, None
        for batch in batches:
            now = batch, self._loss(loss, batch, {}), self._lookups
            if last:
                yield self._shuffled_losses(loss, *last, now[2])
            first, last = first or now[2], now
        if last and first:
            yield self._shuffled_losses(loss, *last, first)

    def _shuffled_losses(
        self, loss: Callable[[B], Tensor], batch: B, intact: float, own: Lookups, donors: Lookups
    ) -> list[float]:
        if not own:
            raise InputError("loss(model, batch) must run the model, and it looked nothing up.")
        losses = [float(rows_in(next(iter(own.values())))), intact]
        for keys in self._keys.values():
            seed, lookups = int(torch.randint(2**62, (), generator=self._random)), dict(own)
            for call in own.keys() & donors.keys():
                for key in (key for place, key in keys if place == call[0]):
                    lookups[call] = _replaced(lookups[call], donors[call], key, seed)
            losses.append(self._loss(loss, batch, lookups))
        return losses

    def _loss(self, loss: Callable[[B], Tensor], batch: B, lookups: Lookups) -> float:
        self._lookups, self._calls = lookups, Counter()
        return float(loss(batch).mean())

    def _look_up(self, place: int, forward: Callable[..., Output], *args: Any, **kw: Any) -> Output:
        self._calls[place] += 1
        if (call := (place, self._calls[place])) not in self._lookups:
            self._lookups[call] = forward(*args, **kw)
        return self._lookups[call]


def _replaced(output: Output, donor: Output, key: str, seed: int) -> Output:
    """Gives each row this key's value in a row of the donor, which the seed picks."""
    order = torch.randperm(rows_in(donor), generator=torch.Generator().manual_seed(seed))
    rows = order[torch.arange(rows_in(output)) % len(order)]
    if isinstance(output, KeyedTensor):
        result = KeyedTensor(output.keys(), output.length_per_key(), output.values().clone())
        result[key].copy_(donor[key][rows.to(donor[key].device)])
        return result
    # A list keeps its length, since a model may align it with another. The donor's is cycled.
    own, lists = output[key], donor[key]
    row_of = torch.repeat_interleave(own.lengths())
    sources = rows.to(row_of.device)[row_of]
    lengths = lists.lengths()[sources]
    within = torch.arange(len(row_of), device=row_of.device) - own.offsets()[row_of]
    places = (lists.offsets()[sources] + within % lengths.clamp(min=1)).where(lengths > 0, -1)
    vectors = nn.functional.pad(lists.values(), (0, 0, 0, 1))[places]
    return output | {key: JaggedTensor(vectors, own.weights_or_none(), own.lengths())}
