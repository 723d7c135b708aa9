"""Logs in which one signal comes in every shape that ad systems give it."""

import numpy as np
import pyarrow as pa

LISTS = pa.list_(pa.int64())
WEIGHTS = pa.map_(pa.int64(), pa.float64())
VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)
SIZE = 61
COLUMNS = {
    "caret_text": {"separator": "^"},
    "control_text": {"separator": "\x1d"},
    "weighted_text": {"separator": "\x1d", "weight_separator": ":"},
    "*_padded": {"padding": 0},
    "slots": {"from": "slot*", "padding": 0},
    "counted": {"values": "weights"},
}
TWINS_OF_CLEAN = [
    *("caret_text", "control_text", "left_padded", "right_padded", "nested", "slots"),
    *("lists.35", "vector"),
]
TWINS_OF_WEIGHTED = ["weighted_text", "weighted_lists.a", "counted", "weighted_vector"]


def shaped_logs(rows=6000, seed=0):
    """`clean` predicts `click`. So does `weighted`, whose IDs are the same in every row."""
    random = np.random.default_rng(seed)
    clean = [
        sorted(random.choice(np.arange(1, SIZE), length, replace=False).tolist())
        for length in random.integers(1, 4, rows)
    ]
    first = random.integers(1, 8, rows).tolist()
    weighted = [[(1, float(weight)), (2, 8.0 - weight)] for weight in first]
    bid, level = random.normal(size=(2, rows))
    logit = 3 * np.array([np.mean(row) / SIZE - 0.5 for row in clean]) * 2
    logit += 0.6 * (np.array(first) - 4) + 0.8 * bid + 0.4 * level
    rate, impressions = 1 / (1 + np.exp(-logit)), random.integers(1, 12, rows)
    others = random.integers(0, 9, (rows, 1)).tolist()
    slots = np.array([row + [0] * (11 - len(row)) for row in clean]).T
    return pa.table(
        {
            "click": (random.random(rows) < rate).astype(np.int8),
            "impressions": impressions,
            "clicks": random.binomial(impressions, rate),
            "watch": np.exp(logit + random.normal(size=rows)),
            "bid": bid,
            "bid_again": bid + 0.01 * random.normal(size=rows),
            "level": level,
            "clean": pa.array(clean, LISTS),
            "caret_text": ["^".join(map(str, row)) for row in clean],
            "control_text": ["\x1d".join(map(str, row)) for row in clean],
            "left_padded": pa.array([[0] * (6 - len(row)) + row for row in clean], LISTS),
            "right_padded": pa.array([row + [0] * (6 - len(row)) for row in clean], LISTS),
            "nested": pa.array([[row[:1], None, row[1:]] for row in clean], pa.list_(LISTS)),
            **{f"slot{n}": slots[n - 1] for n in sorted(range(1, 12), key=str)},
            "lists": pa.array(
                [
                    [(36, other), (35, row)] if other[0] else [(35, row)]
                    for row, other in zip(clean, others, strict=True)
                ],
                pa.map_(pa.int32(), LISTS),
            ),
            "vector": _vectors([[(v, 1.0) for v in row] for row in clean]),
            "weighted": pa.array(weighted, WEIGHTS),
            "weighted_text": ["\x1d".join(f"{v}:{w}" for v, w in row) for row in weighted],
            "weighted_lists": pa.array(
                [[("a", row)] for row in weighted], pa.map_(pa.string(), WEIGHTS)
            ),
            "counted": pa.array(weighted, WEIGHTS).cast(pa.map_(pa.int64(), pa.int32())),
            "weighted_vector": _vectors(weighted),
            "embedding": random.normal(size=(rows, 2)).tolist(),
            "embedding_vector": pa.array(
                [(1, None, None, row) for row in random.normal(size=(rows, 2)).tolist()], VECTOR
            ),
            "__index_level_0__": random.permutation(rows),
        }
    )


def _vectors(rows):
    """Every third row is dense."""
    return pa.array(
        [
            (0, SIZE, *zip(*row, strict=True))
            if number % 3
            else (1, None, None, [dict(row).get(place, 0.0) for place in range(SIZE)])
            for number, row in enumerate(rows)
        ],
        VECTOR,
    )
