"""A multiple-choice knapsack: one option for each table, worth the most within a capacity.

A few tables hold most of the bytes, so those are solved by dynamic programming. The many others are
each too small to matter much, and take the steps of their convex hulls in order of value per byte.
"""

import numpy as np

from lofar_spark.metrics import Floats, Ints

_EXACT_TABLES = 12
_RESOLUTION = 5e-5
"""Of partial solutions whose values differ by less than this share, only the smallest goes on."""


class MultipleChoice:
    """`sizes` and `values` are [tables, options]. It is built once, and solved for any capacity."""

    def __init__(self, sizes: Ints, values: Floats) -> None:
        self._sizes, self._values = sizes, values
        self.least = int(sizes.min(axis=1).sum())
        by_range = np.argsort(-np.ptp(sizes, axis=1), kind="stable")
        self._large, self._small = by_range[:_EXACT_TABLES], by_range[_EXACT_TABLES:]
        self._front = _ParetoFront(sizes[self._large], values[self._large])
        self._steps = _HullSteps(sizes[self._small], values[self._small])

    def best(self, capacity: int) -> Ints:
        """Each table's option. The capacity must be at least `least`."""
        front, steps = self._front, self._steps
        counts = np.searchsorted(steps.sizes, capacity - front.sizes, side="right") - 1
        state = int(np.where(counts >= 0, front.values + steps.values[counts], -np.inf).argmax())
        chosen = np.empty(len(self._sizes), np.int64)
        chosen[self._large], chosen[self._small] = (
            front.options(state),
            steps.options(counts[state]),
        )

        tables = np.arange(len(chosen))
        while True:
            sizes, values = self._sizes[tables, chosen], self._values[tables, chosen]
            fits = self._sizes <= (sizes + (capacity - sizes.sum()))[:, None]
            gains = (self._values - values[:, None]) * fits
            table, option = np.unravel_index(gains.argmax(), gains.shape)
            if gains[table, option] <= 0:
                return chosen
            chosen[table] = option


class _ParetoFront:
    """The combinations of options that no smaller combination is worth as much as."""

    def __init__(self, sizes: Ints, values: Floats) -> None:
        self.sizes, self.values = np.zeros(1, np.int64), np.zeros(1)
        self._origins: list[tuple[Ints, Ints]] = []
        unit = _RESOLUTION * values.max(axis=1).sum() or 1.0
        for own_sizes, own_values in zip(sizes, values, strict=True):
            options = _undominated(own_sizes, own_values, own_values)
            all_sizes = np.add.outer(self.sizes, own_sizes[options]).ravel()
            all_values = np.add.outer(self.values, own_values[options]).ravel()
            alive = _undominated(all_sizes, all_values, np.floor(all_values / unit))
            self._origins.append((alive // len(options), options[alive % len(options)]))
            self.sizes, self.values = all_sizes[alive], all_values[alive]

    def options(self, state: int) -> list[int]:
        chosen = []
        for earlier, options in reversed(self._origins):
            chosen.append(int(options[state]))
            state = earlier[state]
        return chosen[::-1]


def _undominated(sizes: Ints, values: Floats, levels: Floats) -> Ints:
    """The places of the entries whose level is above that of every smaller entry."""
    order = np.lexsort((-values, sizes))
    return order[np.diff(np.maximum.accumulate(levels[order]), prepend=-1) > 0]


class _HullSteps:
    """`sizes` and `values` are the totals after each number of steps, from the smallest options."""

    def __init__(self, sizes: Ints, values: Floats) -> None:
        tables = np.arange(len(sizes))
        self._start = np.where(sizes == sizes.min(axis=1, keepdims=True), values, -1).argmax(axis=1)
        first = sizes[tables, self._start].sum(), values[tables, self._start].sum()
        now, last_slope = self._start, np.full(len(sizes), np.inf)
        steps: list[tuple[np.ndarray, ...]] = []
        while not steps or len(tables):
            more_size = sizes[tables] - sizes[tables, now][:, None]
            more_value = values[tables] - values[tables, now][:, None]
            slopes = more_value * (more_size > 0) / more_size.clip(1)
            rising = np.flatnonzero(slopes.max(axis=1) > 0)
            tables, now = tables[rising], slopes[rising].argmax(axis=1)
            # Rounding must not put a table's step ahead of the one before it.
            last_slope = np.minimum(slopes[rising, now], last_slope[rising])
            steps.append((last_slope, tables, now, more_size[rising, now], more_value[rising, now]))
        slope, table, option, size, value = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(-slope, kind="stable")
        self._tables, self._options = table[order], option[order]
        self.sizes = np.append(first[0], size[order]).cumsum()
        self.values = np.append(first[1], value[order]).cumsum()

    def options(self, count: int) -> Ints:
        last = np.full(len(self._start), -1)
        np.maximum.at(last, self._tables[:count], np.arange(count))
        return np.asarray(np.where(last >= 0, np.append(self._options, 0)[last], self._start))
