"""Narrows a source to some of its Parquet row groups, so that the rest is never read."""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, pairwise

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lofar_spark.errors import InputError
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.sample import RowGroups, SampleFacts
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sources.parquet_files import DataFile, group_starts, open_parquet
from lofar_spark.sources.source import FILE, POSITION, Source
from lofar_spark.storage import retry_io

MAX_GROWTH = 8

_Group = tuple[str, int, int]
"""A row group's file, the position of its first row, and that of the next group's."""


def draw_row_groups(keys: RowKeys, size: int | None) -> RowGroups | None:
    """The first row groups, in a seeded order, that hold `size` usable rows. None means all."""
    source = keys.source
    if source.files is None:
        raise InputError(
            f"--sample-by row_group needs plain Parquet files, but {source.reason}.\n"
            "Sample by row, and read less with --where."
        )
    if size is None:
        return None
    groups = sorted(_groups(source.files), key=lambda group: part_key(keys.seed, *group[:2]))
    ends = list(accumulate(stop - start for _, start, stop in groups))
    wanted = size
    while (count := bisect_left(ends, wanted) + 1) < len(groups):
        spans = defaultdict(list)
        for file, start, stop in groups[:count]:
            spans[file].append((start, stop))
        drawn = RowGroups(spans=spans, of=len(groups))
        usable = narrowed(source, drawn).frame.where(keys.usable()).count()
        if usable >= size:
            return drawn
        # --where, null labels and zero weights take rows that the footers count.
        wanted = int(ends[count - 1] * min(size / max(usable, 1), MAX_GROWTH)) + 1
    return None


def narrowed(source: Source, groups: RowGroups | None) -> Source:
    if groups is None:
        return source
    drawn = [(file, *span) for file, spans in groups.spans.items() for span in spans]
    as_json = F.lit(json.dumps([{"file": f, "start": a, "stop": b} for f, a, b in drawn]))
    table = source.frame.sparkSession.range(1).select(
        F.inline(F.from_json(as_json, "array<struct<file: string, start: long, stop: long>>"))
    )
    name, position = file_name(), F.col(POSITION)
    is_inside = (name == table.file) & (table.start <= position) & (position < table.stop)
    # Spark applies a condition on the path alone to its list of files, and opens no other. A join
    # is compiled, where a search of an array would be interpreted for each row.
    in_files = source.frame.where(name.isin(list(groups.spans)))
    frame = in_files.join(table.hint("broadcast"), is_inside, "left_semi")
    return replace(source, frame=frame, max_rows=sum(stop - start for _, start, stop in drawn))


def sampled_rows(keys: RowKeys, facts: SampleFacts) -> DataFrame:
    return narrowed(keys.source, facts.row_groups).frame.where(keys.within(facts.cutoffs))


def file_name() -> Column:
    """`FILE` is part of a URL, in which a plus is a plus. `url_decode` would make it a space."""
    return F.url_decode(F.replace(F.col(FILE), F.lit("+"), F.lit("%2B")))


def _groups(files: Mapping[str, DataFile]) -> list[_Group]:
    @retry_io
    def groups_in(name: str) -> list[_Group]:
        with open_parquet(files[name].stored) as parquet:
            starts = group_starts(parquet).tolist()
        return [(name, start, stop) for start, stop in pairwise(starts) if start < stop]

    with ThreadPoolExecutor(16) as pool:
        return [group for groups in pool.map(groups_in, files) for group in groups]
