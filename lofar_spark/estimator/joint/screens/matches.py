"""The screen for matches: which two features explain a residual by holding the same ID.

A block of features becomes one sorted array of (row, hash of ID, feature). A merge join of two
blocks then finds every match, and costs next to nothing for features whose IDs never meet.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.id_space import scattered
from lofar_spark.estimator.joint.results import Name
from lofar_spark.estimator.lists import PLACEHOLDER_CODE, IdLists
from lofar_spark.estimator.matches import without_padding
from lofar_spark.metrics import Floats, Singles

MAX_IDS_IN_A_BLOCK = 8_000_000
MAX_IDS_JOINED = 4 * 10**9
_MIN_ROWS = 1000
_HASH_BITS, _FEATURE_BITS = 38, 7


@dataclass(frozen=True)
class Block:
    """Features that are screened on the first `rows` rows of the subsample."""

    features: Name
    rows: int


def match_blocks(lengths: Mapping[str, float], rows: int) -> list[Block]:
    """Long lists get fewer rows, and fewer still if the joins would pass their cap."""
    for halvings in count():
        blocks: list[Block] = []
        for name in sorted(lengths, key=lambda name: (-lengths[name], name)):
            length, last = max(lengths[name], 1), blocks[-1] if blocks else None
            allowed = max(int((MAX_IDS_IN_A_BLOCK >> halvings) / length), _MIN_ROWS)
            if last and _has_room(last, lengths) and 2 * last.rows > min(rows, allowed):
                blocks[-1] = Block((*last.features, name), last.rows)
            else:
                blocks.append(Block((name,), min(rows, allowed)))
        ids = sum(block.rows * lengths[name] for block in blocks for name in block.features)
        if ids * len(blocks) <= MAX_IDS_JOINED or all(b.rows <= _MIN_ROWS for b in blocks):
            break
    return blocks


def _has_room(block: Block, lengths: Mapping[str, float]) -> bool:
    size = len(block.features) + 1
    ids = size * block.rows * lengths[block.features[0]]
    return size <= 1 << _FEATURE_BITS and ids <= MAX_IDS_IN_A_BLOCK


def sorted_entries(features: Iterable[IdLists]) -> np.ndarray:
    entries = []
    for number, coded in enumerate(map(without_padding, features)):
        lists = coded.explode(np.arange(len(coded.offsets) - 1))
        keys = lists.rows.astype(np.uint64) << np.uint64(_HASH_BITS + _FEATURE_BITS)
        of_codes = scattered(coded.ids, _HASH_BITS) << np.uint64(_FEATURE_BITS) | np.uint64(number)
        entries.append((keys | of_codes[lists.codes]).compress(lists.codes != PLACEHOLDER_CODE))
    joined = np.sort(np.concatenate(entries))
    return np.delete(joined, np.flatnonzero(joined[1:] == joined[:-1]))


def match_scores(left: np.ndarray, right: np.ndarray, residuals: Singles) -> Floats:
    """For each feature on the left and each on the right, the size of a score test's z."""
    sums, squares = _matched_sums(left, right, residuals)
    shares = squares / np.square(residuals, dtype=np.float64).sum()
    variances = squares * (1 - shares).clip(1e-3) + 1e-30
    return np.asarray(np.abs(sums - shares * residuals.sum(dtype=np.float64)) / np.sqrt(variances))


@compiled
def _matched_sums(left: np.ndarray, right: np.ndarray, residuals: Singles) -> tuple[Floats, Floats]:
    """Sums the residuals, and their squares, over the rows in which each pair matches."""
    width, shift = 1 << _FEATURE_BITS, np.uint64(_FEATURE_BITS)
    sums, squares = np.zeros((width, width)), np.zeros((width, width))
    last_row, mask, start = np.full((width, width), -1, np.int32), np.uint64(width - 1), 0
    for entry in left:
        key, one = entry >> shift, entry & mask
        while start < len(right) and right[start] >> shift < key:
            start += 1
        at, row = start, np.int32(key >> np.uint64(_HASH_BITS))
        while at < len(right) and right[at] >> shift == key:
            other, at = right[at] & mask, at + 1
            if last_row[one, other] != row:
                last_row[one, other] = row
                sums[one, other] += residuals[row]
                squares[one, other] += residuals[row] ** 2
    return sums, squares
