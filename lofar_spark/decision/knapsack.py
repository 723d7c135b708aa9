"""The most worth that fits in a number of bytes."""

from collections.abc import Sequence

import numpy as np

GAP = 1e-3
"""The answer is worth at least `1 - GAP` of the best possible."""


def best_fit(sizes: Sequence[int], worths: Sequence[float], capacity: int) -> list[int]:
    """Solves the 0/1 knapsack by breadth-first branch and bound, and returns the items' indexes.

    Sizes stay integers throughout. A MILP solver's tolerance would let a selection pass its limit
    by a few bytes, and a table indexed by size cannot span bytes to terabytes.
    """
    items = [i for i, size in enumerate(sizes) if worths[i] > 0 and size <= capacity]
    items.sort(key=lambda i: sizes[i] / worths[i])
    size_up_to = np.cumsum([0, *(sizes[i] for i in items)])
    worth_up_to = np.cumsum([0.0, *(worths[i] for i in items)])
    capacity = min(capacity, int(size_up_to[-1]))

    # One entry for each partial choice that may still win. `taken` has a bit for each item.
    used, worth, taken = np.zeros(1, np.int64), np.zeros(1), np.zeros(1, object)
    best_worth, best_taken = 0.0, 0
    for step, item in enumerate(items):
        # Going on in order gives a real choice, and with a part of the next item, a bound.
        reach = size_up_to[step] + capacity - used
        stop = np.searchsorted(size_up_to, reach, side="right") - 1
        completed = worth + worth_up_to[stop] - worth_up_to[step]
        bound = worth + np.interp(reach, size_up_to, worth_up_to) - worth_up_to[step]
        if completed[leader := completed.argmax()] > best_worth:
            best_worth = completed[leader]
            best_taken = taken[leader] | (1 << int(stop[leader])) - (1 << step)
        is_open = bound * (1 - GAP) > best_worth
        if not is_open.any():
            break

        fits = is_open & (used + sizes[item] <= capacity)
        used = np.append(used[is_open], used[fits] + sizes[item])
        worth = np.append(worth[is_open], worth[fits] + worths[item])
        taken = np.append(taken[is_open], taken[fits] | 1 << step)

        # A choice lives on only if it is worth more than every smaller one.
        by_size = np.lexsort((-worth, used))
        alive = by_size[np.diff(np.maximum.accumulate(worth[by_size]), prepend=-1) > 0]
        used, worth, taken = used[alive], worth[alive], taken[alive]

    chosen = {item for step, item in enumerate(items) if best_taken >> step & 1}
    room = capacity - sum(sizes[item] for item in chosen)
    for item in items:
        if item not in chosen and sizes[item] <= room:
            chosen.add(item)
            room -= sizes[item]
    return sorted(chosen)
