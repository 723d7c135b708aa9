"""An approximate 0/1 knapsack over table sizes in bytes.

Sizes stay integers throughout. A MILP solver's tolerance would let a selection pass its limit by
a few bytes, and a table indexed by size cannot span bytes to terabytes.
"""

from collections.abc import Sequence

import numpy as np

from lofar_spark.metrics import Floats, Ints

GAP = 0.005
"""The answer is worth at least `1 - GAP` of the best: half is lost to rounding, half to pruning."""


def best_fit(sizes: Sequence[int], worths: Sequence[float], capacity: int) -> list[int]:
    """Solves the 0/1 knapsack, and returns the indexes of the items to take."""
    items = [i for i, size in enumerate(sizes) if worths[i] > 0 and size <= capacity]
    if sum(sizes[i] for i in items) <= capacity:
        return items
    items.sort(key=lambda i: sizes[i] / worths[i])
    size, worth = np.array([sizes[i] for i in items]), np.array([worths[i] for i in items])

    # In whole units, few distinct totals remain, which bounds the search on any input.
    attainable = max(worth.max(), worth[size.cumsum() <= capacity].sum())
    most_items = (np.sort(size).cumsum() <= capacity).sum()
    units = np.floor(worth / (GAP / 2 * attainable / most_items))
    places = np.flatnonzero(units)
    places = places[np.argsort(size[places] / units[places], kind="stable")]
    chosen = {items[places[i]] for i in _search(size[places], units[places], capacity)}

    room = capacity - sum(sizes[item] for item in chosen)
    for item in items:
        if item not in chosen and sizes[item] <= room:
            chosen.add(item)
            room -= sizes[item]
    return sorted(chosen)


def _search(sizes: Ints, worths: Floats, capacity: int) -> list[int]:
    """Breadth-first branch and bound, over items in order of worth per byte."""
    size_up_to, worth_up_to = np.append(0, sizes.cumsum()), np.append(0, worths.cumsum())

    # One entry for each partial choice that may still win. `taken` has a bit for each item.
    used, worth, taken = np.zeros(1, np.int64), np.zeros(1), np.zeros(1, object)
    best_worth, best_taken = 0.0, 0
    for item in range(len(sizes)):
        # Going on in order gives a real choice, and with a part of the next item, a bound.
        reach = size_up_to[item] + capacity - used
        stop = np.searchsorted(size_up_to, reach, side="right") - 1
        completed = worth + worth_up_to[stop] - worth_up_to[item]
        bound = worth + np.interp(reach, size_up_to, worth_up_to) - worth_up_to[item]
        if completed[leader := completed.argmax()] > best_worth:
            best_worth = completed[leader]
            best_taken = taken[leader] | (1 << int(stop[leader])) - (1 << item)
        is_open = bound * (1 - GAP / 2) > best_worth
        if not is_open.any():
            break

        fits = is_open & (used + sizes[item] <= capacity)
        used = np.append(used[is_open], used[fits] + sizes[item])
        worth = np.append(worth[is_open], worth[fits] + worths[item])
        taken = np.append(taken[is_open], taken[fits] | 1 << item)

        # Dominance pruning: a choice is kept only if it is worth more than every smaller one.
        by_size = np.lexsort((-worth, used))
        alive = by_size[np.diff(np.maximum.accumulate(worth[by_size]), prepend=-1) > 0]
        used, worth, taken = used[alive], worth[alive], taken[alive]
    return [item for item in range(len(sizes)) if best_taken >> item & 1]
