from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lofar_spark.decision.selection.knapsack import GAP, best_fit

sizes_of_any_order = st.integers(0, 12).flatmap(lambda power: st.integers(0, 10**power))
items = st.lists(st.tuples(sizes_of_any_order, st.integers(-5, 10**6)), max_size=10)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(items, st.floats(0, 1.1))
def test_the_fit_is_within_the_limit_and_the_gap_of_brute_force(items, share):
    sizes, worths = [size for size, _ in items], [worth / 1e6 for _, worth in items]
    capacity = int(share * sum(sizes))
    subsets = np.array(list(product([0, 1], repeat=len(items))), dtype=np.int64)
    optimum = (subsets @ worths)[subsets @ np.array(sizes, np.int64) <= capacity].max()

    chosen = best_fit(sizes, worths, capacity)

    assert sum(sizes[i] for i in chosen) <= capacity
    assert sum(worths[i] for i in chosen) >= (1 - GAP) * optimum - 1e-12


def test_a_small_dense_item_does_not_crowd_out_a_large_valuable_one():
    assert best_fit([1, 100], [0.02, 1.0], 100) == [1]


def test_one_byte_over_a_terabyte_does_not_fit():
    assert best_fit([10**12, 1], [1.0, 0.1], 10**12) == [0]


def test_room_that_is_left_goes_to_an_item_of_any_worth():
    assert best_fit([10, 10**6, 1], [1.0, 1.0, 1e-9], 11) == [0, 2]


@pytest.mark.parametrize("worth_follows_size", [False, True])
def test_two_thousand_tables_come_within_the_gap_of_dynamic_programming(worth_follows_size):
    random = np.random.default_rng(0)
    sizes = (10 ** random.uniform(0, 3.5, 2_000)).astype(int)
    worths = sizes + 10.0 if worth_follows_size else random.pareto(1.0, 2_000)
    capacity = 20_000
    best = np.zeros(capacity + 1)
    for size, worth in zip(sizes, worths, strict=True):
        best[size:] = np.maximum(best[size:], best[:-size] + worth)

    chosen = best_fit(sizes.tolist(), worths.tolist(), capacity)

    assert sizes[chosen].sum() <= capacity
    assert worths[chosen].sum() >= (1 - GAP) * best[-1]


def test_near_equal_tables_worth_their_size_do_not_exhaust_memory():
    """No choice dominates another here, and no bound prunes one: there are 10^16 of them."""
    sizes = np.random.default_rng(0).integers(10**9, 1.02e9, 200)

    chosen = best_fit(sizes.tolist(), (sizes / 1e9).tolist(), 10_500_000_000)

    assert sizes[chosen].sum() >= (1 - GAP) * np.sort(sizes)[-10:].sum()
