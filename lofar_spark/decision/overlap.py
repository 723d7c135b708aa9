"""How far two rankings agree on their best features."""

from collections.abc import Collection, Sequence


def jaccard(first: Collection[str], second: Collection[str]) -> float:
    union = {*first, *second}
    return len(set(first) & set(second)) / len(union) if union else 1.0


def jaccard_by_size(first: Sequence[str], second: Sequence[str]) -> list[float]:
    """The Jaccard similarity of the two top-N sets, for N = 1, 2, ..."""
    union: set[str] = set()
    similarities = []
    for size, pair in enumerate(zip(first, second, strict=False), start=1):
        union.update(pair)
        similarities.append((2 * size - len(union)) / len(union))
    return similarities
