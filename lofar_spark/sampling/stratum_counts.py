"""How many rows each stratum has, and what is wrong with the labels, weights, times or split."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from lofar_spark.columns.labels import FractionalLabel, Spelling
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.runs.sample import SPLIT_NAMES
from lofar_spark.sampling.keys import CHECKS, Mark, RowKeys
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import Batch

_TIMELESS_SHARE = 0.01
"""So many rows may lack a time, and are left out. More have a cause that the user must see."""

_FAULTS = {
    Mark.BAD_WEIGHT: ("weight", "is missing, negative or not a number", ""),
    Mark.BAD_TIME: (
        "time",
        "is missing, or is neither a number nor a date",
        " A date must start with its year, unless rank.time_format says how it is written."
        " To split at random instead, give --time none.",
    ),
    Mark.BAD_SPLIT: ("split", f"is not one of {listed(SPLIT_NAMES)}", ""),
    Mark.NO_KEY: ("key", "is missing", ""),
}


@dataclass(frozen=True)
class StratumCounts:
    """`strata` leaves out the rows that have no label at all."""

    rows: int
    strata: dict[int, int]
    unlabelled: dict[str, int]
    times_are_dates: bool
    timeless_rows: int


class RowsByStratum(Analyzer[Counter[tuple[int, int]]]):
    """Counts the rows of each stratum and value of `CHECKS`."""

    columns = ()

    def add(self, batch: Batch) -> Iterator[Piece]:
        table = pa.table({name: batch.keys[name] for name in ("stratum", CHECKS)})
        cells = table.group_by(table.column_names, use_threads=False).aggregate([([], "count_all")])
        yield 0, {(own["stratum"], own[CHECKS]): own["count_all"] for own in cells.to_pylist()}

    def merge(self, pieces: Iterator[dict[tuple[int, int], int]]) -> Counter[tuple[int, int]]:
        return sum(map(Counter, pieces), Counter())


def checked_counts(counts: Counter[tuple[int, int]], keys: RowKeys) -> StratumCounts:
    if not counts:
        raise InputError("the input has no rows, or none that --where accepts.")
    problems, unlabelled = Problems(), {}
    for place, label in enumerate(keys.labels):
        rows = Counter[int]()
        for (_, checks), count in counts.items():
            rows[(checks >> len(Mark)) // len(Spelling) ** place % len(Spelling)] += count
        unlabelled[label.name] = rows[Spelling.MISSING]
        negatives = rows[Spelling.ZERO] + rows[Spelling.MINUS_ONE]
        if isinstance(label, FractionalLabel):
            if rows[Spelling.OTHER]:
                problems.add(label.out_of_range(rows[Spelling.OTHER]))
            elif not negatives + rows[Spelling.ONE]:
                problems.add(f"label {label.name!r} is missing in every row.")
        elif rows[Spelling.OTHER] or (rows[Spelling.ZERO] and rows[Spelling.MINUS_ONE]):
            problems.add(str(label.not_binary(keys.source.frame)))
        elif not (negatives and rows[Spelling.ONE]):
            problems.add(
                f"label {label.name!r} has {rows[Spelling.ONE]:,} positive and {negatives:,} "
                "negative rows, and needs both.\nCheck the label, and --where if there is one."
            )

    total = counts.total()
    marked = {mark: sum(n for (_, checks), n in counts.items() if checks & mark) for mark in Mark}
    for mark, (option, fault, advice) in _FAULTS.items():
        if (faulty := marked[mark]) > (mark == Mark.BAD_TIME) * _TIMELESS_SHARE * total:
            problems.add(
                f"--{option} {keys.named[option].name!r} {fault} in {faulty:,} rows.\n"
                f"Mend them, or leave them out with --where.{advice}"
            )
    if marked[Mark.TIME_IS_DATE] and marked[Mark.TIME_IS_NUMBER]:
        problems.add(f"--time {keys.named['time'].name!r} mixes dates with plain numbers.")
    problems.raise_any()

    strata = Counter[int]()
    for (stratum, _), count in sorted(counts.items()):
        if keys.strata.label_part(stratum):
            strata[stratum] += count
    are_dates = bool(marked[Mark.TIME_IS_DATE])
    return StratumCounts(total, dict(strata), unlabelled, are_dates, marked[Mark.BAD_TIME])
