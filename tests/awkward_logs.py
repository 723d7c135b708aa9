"""One table with all the awkward columns, to pass through each stage."""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from tests.ranked_runs import small_logs, with_columns

_LOGS = small_logs()
_STRONG = _LOGS["strong"].to_pylist()
_TEXTS = [f"id{value}" for value in _STRONG]
_NAMES = ["a.b", "a b", "a`b", "a/b", "é", "<script>", "=1+1", "[red]", "${env:HOME}"]
_TWINS = {
    "unsigned": pa.array([2**64 - 1 - value for value in _STRONG], pa.uint64()),
    "bytes": pa.array(_STRONG, pa.uint8()),
    "decimal": pa.array([Decimal(10**30 + value) for value in _STRONG], pa.decimal128(38, 0)),
    "binary": pa.array([bytes([255, value]) for value in _STRONG]),
    "dictionary": pa.array(_TEXTS).dictionary_encode(),
    "view": pa.array(_TEXTS, pa.string_view()),
    "large": pa.array([[text] for text in _TEXTS], pa.large_list(pa.large_string())),
    "floats": pa.array(_STRONG, pa.float64()),
    "map": pa.array([[(text, 0.5)] for text in _TEXTS], pa.map_(pa.string(), pa.float64())),
    "typed": pa.array([f"['{text}']" for text in _TEXTS]),
    **dict.fromkeys(_NAMES, _LOGS["strong"]),
}

TWINS_OF_STRONG = [*_TWINS, "ad.campaign.id", "items.id"]
FEATURES = ["*", "floats", "ad.campaign.id", "items.id"]


def awkward_logs():
    rows, click = len(_LOGS), _LOGS["click"].to_numpy().astype(np.int64)
    lists = pa.list_(pa.int64())
    return with_columns(
        _LOGS,
        **_TWINS,
        **{
            "ad": [{"campaign": {"id": value}, "bid": 0.5} for value in _STRONG],
            "items": [[{"id": value, "price": 0.5}] for value in _STRONG],
            "nested": [[[1]]] * rows,
            "clock": pa.array([1] * rows, pa.time64("us")),
            "at": np.arange(rows).astype("datetime64[ns]"),
            "times": pa.array([[1]] * rows, pa.list_(pa.timestamp("ns"))),
            "event twice": [[row, row] for row in range(rows)],
            "constant": [7] * rows,
            "all null": pa.nulls(rows),
            "all empty": pa.array([[]] * rows, lists),
            "all [null]": pa.array([[None]] * rows, lists),
            "null lists": pa.array([[]] * rows, pa.list_(pa.null())),
            "placeholders": [[None, [], [None], [-1]][2 * y + i % 2] for i, y in enumerate(click)],
            "clicked again": click,
            "past 2^53": pa.array(2**53 + 3 + click, mask=np.arange(rows) % 100 == 0),
            "one long list": [
                list(range(100_000)) if row % 1000 == 5 else [1] for row in range(rows)
            ],
        },
    )
