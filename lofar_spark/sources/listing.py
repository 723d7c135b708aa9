"""Finds what an INPUT names, before Spark starts: files, a table's folder, or a catalog table."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pyarrow import fs

from lofar_spark.config.rank import QUERY, InputSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.sources.tables.commits import committed_names, uncommitted_paths
from lofar_spark.sources.tables.markers import (
    DELTA,
    ICEBERG,
    MARKERS,
    SINK,
    marker_of,
    refuse_part_of_table,
)
from lofar_spark.storage import Location

CATALOG = "catalog"
DATAFRAME = "DataFrame"
CHANGED = (
    "the input gave other rows when it was read again.\n"
    "Rank a table that holds still, or store the DataFrame first."
)

_FORMAT_OF_SUFFIX = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    **dict.fromkeys([".tfrecord", ".tfrecords", ".tfrec"], "tfrecord"),
    ".orc": "orc",
}
_COMPRESSION_OF_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_NO_DATA = re.compile(r"(?i).*(\$folder\$|\.crc)|(readme|license|success|manifest)(\.(md|txt))?")
"""What writers and people leave beside the data."""
_TABLE_NAME = re.compile(r"(\w+|`[^`/]+`)(\.(\w+|`[^`/]+`)){1,2}")


@dataclass(frozen=True)
class StoredFile:
    location: Location
    size: int
    mtime_ns: int | None

    @classmethod
    def of(cls, location: Location, info: fs.FileInfo) -> "StoredFile":
        return cls(location, info.size, info.mtime_ns)

    @property
    def compression(self) -> str | None:
        return _COMPRESSION_OF_SUFFIX.get(PurePosixPath(self.location.name).suffix.lower())

    def check_unchanged(self) -> None:
        info = self.location.info()
        if not info.is_file:
            raise InputChangedError(f"{self.location} was part of the input, and is gone.")
        if not self.is_same(StoredFile.of(self.location, info)):
            raise InputChangedError(f"{self.location} changed while it was being read.")

    def is_same(self, other: "StoredFile") -> bool:
        # An object store may list times in milliseconds, and yet give one file's in seconds.
        unit = 1 if self.location.is_local else 10**9
        times = {(file.mtime_ns or 0) // unit for file in (self, other)}
        return self.size == other.size and len(times) == 1


class InputChangedError(InputError):
    """The rows are no longer those that were sampled, so no feature can be scored."""


@dataclass(frozen=True)
class Listing:
    """`files` are keyed by their path below `root`. A file that was named alone has the key ''.

    There are no files for a table, or for a store that Python does not open. `spark_only` says
    that Python opens none of the source's remote files. Without `has_versions`, a catalog table is
    read as it is now.
    """

    name: str
    format: str
    root: Location | None = None
    files: dict[str, StoredFile] = field(default_factory=dict)
    spark_only: bool = False
    has_versions: bool = True

    @property
    def identity(self) -> InputIdentity:
        stamps = [(path, file.size, file.mtime_ns) for path, file in self.files.items()]
        return InputIdentity(
            location=self.name, format=self.format, fingerprint=part_key(stamps), files=len(stamps)
        )

    def check_unchanged(self) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(StoredFile.check_unchanged, self.files.values()))

    def would_take_in(self, file: Location) -> bool:
        patterns, parts = _patterns(self.name), file.url.split("/")
        return _matches(parts, patterns)


def _matches(parts: list[str], patterns: list[str]) -> bool:
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))


def _patterns(path: str) -> list[str]:
    """Only `*` is special, so that a name with `[` or `?` in it means itself."""
    return re.sub(r"[?\[]", r"[\g<0>]", path).split("/")


def is_table_name(text: str) -> bool:
    return bool(_TABLE_NAME.fullmatch(text)) and format_of(text) is None


def list_input(settings: InputSettings, feeder: str = "direct") -> Listing:
    """Under the feeder `spark`, Python leaves a remote file or folder alone if it can."""
    if settings.input == QUERY:
        return Listing(QUERY, QUERY)
    location = Location.parse(settings.input)
    kind = settings.format or (
        "iceberg" if _is_iceberg_file(location) else format_of(location.name)
    )
    spark_only = feeder == "spark" and not (
        location.is_local or "*" in location.url or kind in ("csv", "json", "tfrecord")
    )
    if spark_only or not location.is_reachable or _is_iceberg_file(location):
        return Listing(location.url, kind or "parquet", location, spark_only=spark_only)
    info = location.info()
    marker = marker_of(location) if info.type == fs.FileType.Directory else None
    if marker is DELTA:
        return Listing(location.url, "delta", location)
    if marker is ICEBERG:
        return _iceberg_folder(location)
    if info.is_file:
        root, files = location, {"": StoredFile.of(location, info)}
    elif info.type == fs.FileType.Directory or "*" in location.url:
        root, files = _files_below(location, info.type == fs.FileType.NotFound, marker is SINK)
    elif is_table_name(settings.input):
        return Listing(settings.input, CATALOG, spark_only=feeder != "direct")
    else:
        raise InputError(f"there is no file or folder at {location}.")

    refuse_part_of_table(location, root)
    if wanted := {"delta": DELTA, "iceberg": ICEBERG}.get(settings.format or ""):
        raise InputError(
            f"{location} is no {wanted.kind}: it has no {wanted.folder}/{wanted.pattern}."
        )
    kind, files = _one_format(location, files, settings.format)
    return Listing(location.url, kind, root, files)


def _is_iceberg_file(location: Location) -> bool:
    return fnmatchcase(location.name, ICEBERG.pattern)


def _iceberg_folder(table: Location) -> Listing:
    if not (table / ICEBERG.folder / "version-hint.text").exists():
        raise InputError(
            f"{table} is an Iceberg table, and only its catalog knows which of its metadata files "
            "is current.\nGive its name in that catalog, or the path of that *.metadata.json."
        )
    return Listing(table.url, "iceberg", table)


def _files_below(
    location: Location, is_pattern: bool, is_sink: bool
) -> tuple[Location, dict[str, StoredFile]]:
    root = Location(location.url.partition("*")[0] + "*").parent if is_pattern else location
    patterns = _patterns(location.url[len(root.url) :])[1:]
    committed = committed_names(root) if is_sink else None
    found, files = root.files(recursive=True), {}
    uncommitted = uncommitted_paths(root, found)
    for path, info in found.items():
        parts = path.split("/")
        for marker in MARKERS:
            table = marker.table_of(parts)
            if table is None or (is_sink and not table):
                continue
            if all(map(fnmatchcase, table, patterns)):
                raise marker.refusal(location, Location("/".join([root.url, *table])))
        is_hidden = any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in parts)
        is_live = path not in uncommitted and (committed is None or parts[-1] in committed)
        is_data = not (is_hidden or _NO_DATA.fullmatch(parts[-1]))
        if is_data and is_live and _matches(parts, patterns):
            files[path] = StoredFile.of(root / path, info)
    if not files:
        raise InputError(f"there are no data files at {location}.")
    return root, files


def format_of(name: str) -> str | None:
    return _FORMAT_OF_SUFFIX.get(_suffix(name))


def _suffix(name: str) -> str:
    path = PurePosixPath(name.lower())
    if path.suffix in _COMPRESSION_OF_SUFFIX:
        path = path.with_suffix("")
    # TensorFlow names its shards like `train.tfrecord-00001-of-00016`.
    return re.sub(r"-\d+-of-\d+$", "", path.suffix)


def _one_format(
    location: Location, files: dict[str, StoredFile], wanted: str | None
) -> tuple[str, dict[str, StoredFile]]:
    """A file with no suffix, as Hive writes them, has the format of its neighbours."""
    formats = {path: format_of(file.location.name) for path, file in files.items()}
    known = sorted({kind for kind in formats.values() if kind})
    if wanted is None and len(known) > 1:
        raise InputError(f"{location} mixes {listed(known)} files. Choose with --format or a glob.")
    kind = wanted or next(iter(known), "parquet")
    if kind not in known:
        return kind, files
    unknown = [path for path, file in files.items() if not formats[path] and file.size]
    if not wanted and (strange := [path for path in unknown if _suffix(path)]):
        raise InputError(
            f"{location} holds {listed(strange)} beside its {kind} files.\n"
            f"To read those too, give --format {kind}. To leave them out, give a glob."
        )
    chosen = {*unknown, *(path for path in files if formats[path] == kind)}
    return kind, {path: file for path, file in files.items() if path in chosen}
