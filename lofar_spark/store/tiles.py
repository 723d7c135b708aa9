"""Cuts a scan into tiles: runs of files by blocks of columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

K = TypeVar("K")

Block = tuple[str, ...]
"""The columns that one task reads."""

TILE_BYTES = 128 << 20
"""What a task may hold while it scans. With its working copies, a worker stays under 1 GB."""


@dataclass(frozen=True)
class Tile:
    files: tuple[str, ...]
    block: Block


def cut_into_tiles(
    rows: Mapping[str, int], runs: int, held_bytes: Mapping[Block, float], tasks: int
) -> list[Tile]:
    """Cuts files with these `rows` into `runs`, and the columns into as few blocks as will do.

    Each block costs an open and a footer for every file. There must be enough blocks to fill the
    `tasks`, and to keep what a tile holds of its columns within `TILE_BYTES`. `held_bytes` is by
    groups of columns that are never parted, and a group of several gets a block of its own.
    """
    of_files = even_parts(rows, runs)
    singles = {names[0]: size for names, size in held_bytes.items() if len(names) == 1}
    needed = max(tasks / len(of_files), sum(singles.values()) / TILE_BYTES)
    blocks = [names for names in held_bytes if len(names) > 1]
    blocks += even_parts(singles, math.ceil(needed))
    return [Tile(files, block) for block in blocks for files in of_files]


def even_parts(sizes: Mapping[K, float], count: int) -> list[tuple[K, ...]]:
    """At most `count` runs of neighbours, of about the same total size."""
    share, before = (sum(sizes.values()) + len(sizes)) / max(count, 1), 0.0
    parts: dict[int, list[K]] = {}
    for key, size in sizes.items():
        parts.setdefault(int((before + (size + 1) / 2) / share), []).append(key)
        before += size + 1
    return list(map(tuple, parts.values()))
