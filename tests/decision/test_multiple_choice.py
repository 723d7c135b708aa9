from itertools import product

import numpy as np
import pytest

from lofar_spark.decision.shrinking.multiple_choice import MultipleChoice


def kept(sizes, worths, capacity):
    """The tables that stay, if each is kept whole or dropped."""
    options = (np.column_stack([own, np.zeros(len(own), int)]) for own in (sizes, worths))
    return np.flatnonzero(MultipleChoice(*options).best(capacity) == 0).tolist()


@pytest.mark.parametrize("seed", range(30))
def test_the_knapsack_holds_its_capacity_and_is_as_good_as_brute_force(seed):
    random = np.random.default_rng(seed)
    sizes, values = (10 ** random.uniform(0, 10, (5, 4))).astype(np.int64), random.random((5, 4))
    knapsack, tables = MultipleChoice(sizes, values), np.arange(5)
    capacity = int(knapsack.least + 10 ** random.uniform(0, 10))
    fitting = (o for o in product(range(4), repeat=5) if sizes[tables, o].sum() <= capacity)
    chosen = knapsack.best(capacity)
    assert sizes[tables, chosen].sum() <= capacity
    assert values[tables, chosen].sum() >= 0.999 * max(values[tables, o].sum() for o in fitting)


@pytest.mark.parametrize("seed", range(5))
def test_with_many_tables_it_is_within_a_hundredth_of_dynamic_programming(seed):
    random = np.random.default_rng(seed)
    sizes = (10 ** random.uniform(0, 3, (60, 1)) * [0, 0.1, 0.25, 0.5, 1]).astype(np.int64)
    values = np.sort(random.random((60, 5))) * [0, 1, 1, 1, 1]
    capacity = int(sizes.max(axis=1).sum() * 0.2)
    best = np.zeros(capacity + 1)
    for own in zip(sizes, values, strict=True):
        shifted = (np.append(np.full(s, -np.inf), best + v) for s, v in zip(*own, strict=True))
        best = np.max([totals[: capacity + 1] for totals in shifted], axis=0)
    chosen = np.arange(60), MultipleChoice(sizes, values).best(capacity)
    assert sizes[chosen].sum() <= capacity
    assert values[chosen].sum() >= 0.99 * best[-1]


def test_a_small_dense_table_does_not_crowd_out_a_large_valuable_one():
    assert kept([1, 100], [0.02, 1.0], 100) == [1]


def test_one_byte_over_a_terabyte_does_not_fit():
    assert kept([10**12, 1], [1.0, 0.1], 10**12) == [0]


def test_room_that_is_left_goes_to_a_table_of_any_worth():
    assert kept([10, 10**6, 1], [1.0, 1.0, 1e-9], 11) == [0, 2]


@pytest.mark.parametrize("worth_follows_size", [False, True])
def test_two_thousand_tables_come_within_half_a_percent_of_dynamic_programming(worth_follows_size):
    random = np.random.default_rng(0)
    sizes = (10 ** random.uniform(0, 3.5, 2_000)).astype(int)
    worths = sizes + 10.0 if worth_follows_size else random.pareto(1.0, 2_000)
    best = np.zeros(20_001)
    for size, worth in zip(sizes, worths, strict=True):
        best[size:] = np.maximum(best[size:], best[:-size] + worth)

    chosen = kept(sizes, worths, 20_000)

    assert sizes[chosen].sum() <= 20_000
    assert worths[chosen].sum() >= 0.995 * best[-1]
