"""Which contenders run on which logs."""

from dataclasses import dataclass, replace

from benchmarks.contenders import Contender, Floor, Logs, Peer, Rank
from lofar_spark.enums import StrEnum
from lofar_spark.scan.spark_reader import SCAN_WIDTH
from lofar_spark.sources.generated import LABELS

SCALE = 10


class Case(StrEnum):
    FLOOR = "PyArrow, only decoding"
    DIRECT = "lofar rank"
    TWO_LABELS = "lofar rank, two labels"
    JOINT = "lofar rank --methods joint"
    NO_ARCHIVE = "lofar rank, no class archive"
    DUCKDB = "DuckDB"
    POLARS = "Polars"
    LITERAL = "Literal Spark"
    HASHED_FLOOR = "Hashed IDs: PyArrow, only decoding"
    HASHED = "Hashed IDs: lofar rank"
    HASHED_DUCKDB = "Hashed IDs: DuckDB"
    HASHED_POLARS = "Hashed IDs: Polars"
    ONE_EXECUTOR = "One executor"
    TWO_EXECUTORS = "Two executors"
    FEWER_ROWS = "A tenth of the rows"
    FEWER_FEATURES = "A tenth of the features"
    WIDE = "Few rows, many features"
    BASE = "Base: lofar rank"
    BASE_FLOOR = "Base: PyArrow, only decoding"
    THROUGH_SPARK = "Base: through Spark"
    SPARK_SCAN = "Base: Spark's own scan"
    NARROW_SCANS = "Base: Spark's scan, in slices"
    STRINGS = "Strings: lofar rank"
    STRINGS_FLOOR = "Strings: PyArrow, only decoding"
    LONG = "Long: lofar rank"
    LONG_EVERY_ROW = "Long: lofar rank, every row"
    LONG_ROW_GROUPS = "Long: lofar rank, by row group"
    LONG_FLOOR = "Long: PyArrow, only decoding"
    ALL_THROUGH_SPARK = "lofar rank, through Spark"
    ALL_SPARK_SCAN = "Spark's own scan"
    ALL_NARROW_SCANS = "Spark's own scan, in slices"
    FEW_FILES = "Files: lofar rank, few"
    MANY_FILES = "Files: lofar rank, many"
    MANY_FILES_FLOOR = "Files: PyArrow, many"
    EVERY_ROW = "Every row: lofar rank"
    EVERY_ROW_FLOOR = "Every row: PyArrow, only decoding"
    EVERY_ROW_DUCKDB = "Every row: DuckDB"
    EVERY_ROW_POLARS = "Every row: Polars"
    SOME_LISTS = "Some lists: lofar rank"
    SOME_LISTS_FLOOR = "Some lists: PyArrow, only decoding"
    A_THIRD = "A third of those rows: lofar rank"
    A_THIRD_FLOOR = "A third of those rows: PyArrow, only decoding"
    A_TENTH = "A tenth of those rows: lofar rank"


@dataclass(frozen=True)
class Size:
    """The slower comparisons take a base of `base_features`. Literal Spark takes every nth."""

    rows: int
    features: int
    base_features: int
    literal_step: int
    wide_features: int
    many_files: int
    repeats: int


FULL = Size(
    1_000_000,
    475,
    base_features=95,
    literal_step=30,
    wide_features=2000,
    many_files=700,
    repeats=3,
)
SHORT = Size(
    20_000,
    20,
    base_features=4,
    literal_step=5,
    wide_features=40,
    many_files=140,
    repeats=1,
)
# These take minutes each, and run only when they are named.
_SLOWEST = Case.ALL_THROUGH_SPARK, Case.ALL_SPARK_SCAN, Case.ALL_NARROW_SCANS
FULL_CASES = tuple(case for case in Case if case not in _SLOWEST)
# Each start of Spark takes seconds, so the short run leaves out all that differs only in size.
SHORT_CASES = (
    *(Case.FLOOR, Case.DIRECT, Case.DUCKDB, Case.POLARS, Case.LITERAL),
    *(Case.BASE, Case.THROUGH_SPARK, Case.SPARK_SCAN, Case.LONG_ROW_GROUPS, Case.TWO_EXECUTORS),
    *(Case.MANY_FILES, Case.EVERY_ROW, Case.EVERY_ROW_DUCKDB, Case.EVERY_ROW_POLARS),
)


def lineup(size: Size) -> dict[Case, Contender]:
    """In the order in which they run: a peer follows the run that it is handed."""
    logs, base = Logs(size.rows, size.features), Logs(size.rows, size.base_features)
    strings, long = replace(base, string_ids=True), replace(base, links=SCALE)
    direct, on_base = Rank(logs, size.rows, run="direct"), Rank(base, size.rows, run="base")
    hashed = Rank(replace(logs, hashed=True), size.rows, run="hashed")

    in_files = Logs(size.rows // 2, size.many_files // 6 + 4, files=size.many_files)
    # Scalars are the quickest to decode, and so leave our other costs the least room to hide.
    tall = Logs(30 * size.rows, 24, users=size.rows, lists=0, hashed=True)
    every_row = Rank(tall, tall.rows // 100, run="every-row")
    some_lists = replace(tall, lists=3)
    third, tenth = (replace(some_lists, rows=tall.rows // n) for n in (3, SCALE))

    def rank(logs: Logs, **changes: object) -> Rank:
        return Rank(logs, min(size.rows, logs.rows), **changes)

    return {
        Case.FLOOR: Floor(logs),
        Case.DIRECT: direct,
        Case.TWO_LABELS: rank(logs, labels=LABELS),
        Case.JOINT: rank(logs, options=("--methods", "joint")),
        Case.NO_ARCHIVE: rank(logs, environment=("LOFAR_CLASS_ARCHIVE=/dev/null",)),
        Case.DUCKDB: Peer("duckdb_sql", direct),
        Case.POLARS: Peer("polars_frames", direct),
        Case.LITERAL: Peer("literal_spark", direct, size.literal_step),
        Case.HASHED_FLOOR: Floor(hashed.logs),
        Case.HASHED: hashed,
        Case.HASHED_DUCKDB: Peer("duckdb_sql", hashed),
        Case.HASHED_POLARS: Peer("polars_frames", hashed),
        Case.ONE_EXECUTOR: rank(logs, master="local-cluster[1,1,2048]"),
        Case.TWO_EXECUTORS: rank(logs, master="local-cluster[2,1,2048]"),
        Case.FEWER_ROWS: rank(replace(logs, rows=size.rows // SCALE)),
        Case.FEWER_FEATURES: rank(replace(logs, features=round(size.features / SCALE))),
        Case.WIDE: rank(Logs(max(size.rows // 100, 2000), size.wide_features)),
        Case.BASE: on_base,
        Case.BASE_FLOOR: Floor(base),
        Case.THROUGH_SPARK: rank(base, options=("--feeder", "spark")),
        Case.SPARK_SCAN: Peer("spark_scan", on_base),
        Case.NARROW_SCANS: Peer("spark_scan", on_base, options=(SCAN_WIDTH,)),
        Case.STRINGS: rank(strings),
        Case.STRINGS_FLOOR: Floor(strings),
        Case.LONG: rank(long, options=("--learn-from", "sample")),
        Case.LONG_EVERY_ROW: rank(long),
        Case.LONG_ROW_GROUPS: rank(long, options=("--sample-by", "row_group")),
        Case.LONG_FLOOR: Floor(long),
        Case.ALL_THROUGH_SPARK: rank(logs, options=("--feeder", "spark")),
        Case.ALL_SPARK_SCAN: Peer("spark_scan", direct),
        Case.ALL_NARROW_SCANS: Peer("spark_scan", direct, options=(SCAN_WIDTH,)),
        Case.FEW_FILES: rank(replace(in_files, files=size.many_files // 140)),
        Case.MANY_FILES: rank(in_files),
        Case.MANY_FILES_FLOOR: Floor(in_files),
        Case.EVERY_ROW: every_row,
        Case.EVERY_ROW_FLOOR: Floor(tall),
        Case.EVERY_ROW_DUCKDB: Peer("duckdb_counts", every_row),
        Case.EVERY_ROW_POLARS: Peer("polars_counts", every_row),
        Case.SOME_LISTS: Rank(some_lists, every_row.sample),
        Case.SOME_LISTS_FLOOR: Floor(some_lists),
        Case.A_THIRD: Rank(third, every_row.sample),
        Case.A_THIRD_FLOOR: Floor(third),
        Case.A_TENTH: Rank(tenth, every_row.sample),
    }
