"""A joint search in which every reason for a decision can arise."""

from functools import cache

import numpy as np

from lofar_spark.config.tables import Table
from tests.histories import holding
from tests.made_runs import searched_run
from tests.searches import drawn, searched, signs

ROWS = 30_000
TABLES = (
    Table(name="user", rows=50_000_000, dim=64, features=("user",)),
    Table(name="item", rows=8_000_000, dim=64, features=("item", "seen", "context")),
    Table(name="copy", rows=30_000_000, dim=64, features=("item_copy",)),
    *(
        Table(name=name, rows=rows, features=(name,))
        for name, rows in {
            "category": 100,
            "left": 1_000,
            "right": 90_000,
            "niche": 2_000_000,
            "noise": 5_000,
            "same": 1,
        }.items()
    ),
)


@cache
def shop_search(seed=0):
    """`niche` matters only for new users, who are 5% of the rows, and `seen` only by its match."""
    random = np.random.default_rng(seed)
    user = (1_000 * random.random(ROWS) ** 3).astype(np.int64)
    item, left, right, niche, noise, context = (
        random.integers(n, size=ROWS) for n in (200, 4, 4, 6, 9, 5)
    )
    is_new = random.random(ROWS) < 0.05
    seen, holds = holding(item, 4, 200, seed)
    logits = 0.7 * signs(user) + 0.5 * signs(item) + 0.3 * signs(item // 50) + holds - 0.5
    logits += 0.5 * signs(left) * signs(right) + 2 * is_new * signs(niche) + 0.2 * signs(context)
    features = {"user": user + 10**6, "item": item, "item_copy": item + 500, "seen": seen}
    features |= {"category": item // 50 + 2_000, "left": left + 3_000, "right": right + 4_000}
    features |= {"niche": niche + 5_000, "noise": noise + 6_000, "context": context + 7_000}
    features |= {"same": np.full(ROWS, 8_000)}
    return searched(features, drawn(logits, seed), segments={"new": is_new})


def shop_run(path, labels=("click",), tables=TABLES, **options):
    results = {label: shop_search(seed) for seed, label in enumerate(labels)}
    facts = {"same": {"flags": ["constant"]}} | options.pop("facts", {})
    return searched_run(path, results, tables, facts=facts, **options)
