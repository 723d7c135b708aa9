"""64-bit stand-ins for IDs that are texts or wider numbers.

Among ten million distinct IDs, the chance that any two share a hash is about 3 in a million.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import PLACEHOLDER
from lofar_spark.metrics import Ints

_ZERO, _MINUS, _POINT = b"0-."
_MISSING = tuple(
    (len(word), np.uint64(int.from_bytes(word, "little")))
    for word in (b"", b"\\N", b"None", b"NULL", b"null", b"nan", b"NaN")
)
"""How Hive, Python, SQL and pandas print that there is no value. `NA` may be Namibia."""
MAX_DIGITS = 19


def hash_texts(texts: pa.LargeBinaryArray) -> Ints:
    """An integer's plain spelling is that integer, so that `7`, `"7"` and `"7.0"` are one ID.

    `007` and `+7` are other IDs. An empty text, or a word for no value, is the placeholder.
    """
    _, offset_buffer, data = texts.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    start, size = offsets[0], offsets[-1] - offsets[0]
    # Text is read eight bytes at a time from any position, so the last read needs padding.
    padded = np.zeros(size + 8, np.uint8)
    padded[:size] = np.frombuffer(data or b"", np.uint8)[start : start + size]
    words = np.ndarray(size + 1, "<u8", padded.data, strides=(1,))
    return _hash_texts(offsets - start, padded, words)


def narrow_decimals(decimals: pa.Decimal128Array) -> tuple[Ints, bool]:
    """Keeps the values that fit 64 bits and hashes the rest. Also says whether it hashed any."""
    start = 2 * decimals.offset
    halves = np.frombuffer(decimals.buffers()[1], np.int64)[start : start + 2 * len(decimals)]
    low, high = halves[::2], halves[1::2]
    fits = high == low >> 63
    return np.where(fits, low, _hash_halves(low, high)), not fits.all()


@compiled
def _mix(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(32))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(29))


@compiled
def _first_bytes(word: np.uint64, count: int) -> np.uint64:
    return word & ((np.uint64(1) << np.uint64(8 * count)) - np.uint64(1))


@compiled
def _is_missing(word: np.uint64, length: int) -> bool:
    return (length, _first_bytes(word, length)) in _MISSING


@compiled
def _plain_integer(text: NDArray[np.uint8], start: int, end: int) -> tuple[bool, int]:
    if end - start > 2 and text[end - 2] == _POINT and text[end - 1] == _ZERO:
        end -= 2
    is_negative = text[start] == _MINUS
    first = start + is_negative
    if not 0 < end - first <= MAX_DIGITS or (text[first] == _ZERO and end - start > 1):
        return False, 0
    size = np.uint64(0)
    for at in range(first, end):
        digit = np.uint64(text[np.uint64(at)]) - np.uint64(_ZERO)
        if digit > np.uint64(9):
            return False, 0
        size = size * np.uint64(10) + digit
    value = int(np.int64(size))
    return value >= 0, -value if is_negative else value


@compiled
def _hash_texts(offsets: Ints, text: NDArray[np.uint8], words: NDArray[np.uint64]) -> Ints:
    hashes = np.empty(len(offsets) - 1, np.int64)
    for i in range(len(hashes)):
        at, end = offsets[i], offsets[i + 1]
        is_integer, value = _plain_integer(text, at, end)
        if is_integer or (end - at <= 4 and _is_missing(words[at], end - at)):
            hashes[i] = value if is_integer else PLACEHOLDER
            continue
        state = np.uint64(end - at) * np.uint64(0x9E3779B97F4A7C15)
        while end - at >= 8:
            state = _mix(state, words[at])
            at += 8
        hashes[i] = np.int64(_mix(state, _first_bytes(words[at], end - at)))
    return hashes


@compiled
def _hash_halves(low: Ints, high: Ints) -> Ints:
    hashes = np.empty(len(low), np.int64)
    for i in range(len(low)):
        hashes[i] = np.int64(_mix(_mix(np.uint64(1), np.uint64(high[i])), np.uint64(low[i])))
    return hashes


@compiled
def spark_xxhash64(values: Ints, seed: int) -> Ints:
    """What Spark's `xxhash64` gives when a long follows arguments whose hash is `seed`."""
    p1, p2 = np.uint64(0x9E3779B185EBCA87), np.uint64(0xC2B2AE3D27D4EB4F)
    p3, p4 = np.uint64(0x165667B19E3779F9), np.uint64(0x85EBCA77C2B2AE63)
    start = np.uint64(seed) + np.uint64(0x27D4EB2F165667C5) + np.uint64(8)
    hashes = np.empty(len(values), np.int64)
    for at in range(len(values)):
        state = _rotated(start ^ _rotated(np.uint64(values[at]) * p2, 31) * p1, 27) * p1 + p4
        state = (state ^ state >> np.uint64(33)) * p2
        state = (state ^ state >> np.uint64(29)) * p3
        hashes[at] = np.int64(state ^ state >> np.uint64(32))
    return hashes


@compiled
def _rotated(word: np.uint64, bits: int) -> np.uint64:
    return word << np.uint64(bits) | word >> np.uint64(64 - bits)
