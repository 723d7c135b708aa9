"""Finds what an INPUT names, before Spark starts: files, a Delta table, or a catalog table."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pyarrow import fs

from lofar_spark.config.rank import InputSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.progress import log
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import InputIdentity
from lofar_spark.storage import Location

CATALOG = "catalog"
DATAFRAME = "DataFrame"
DELTA_LOG = "_delta_log"
CHANGED = (
    "the input gave other rows when it was read again.\n"
    "Rank a table that holds still, or store the DataFrame first."
)

_FORMAT_OF_SUFFIX = {
    **dict.fromkeys([".parquet", ".parq", ".pq"], "parquet"),
    **dict.fromkeys([".csv", ".tsv", ".txt"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".orc": "orc",
}
_COMPRESSION_OF_SUFFIX = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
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

    There are no files for a table, or for a store that only Hadoop can reach.
    """

    name: str
    format: str
    root: Location | None = None
    files: dict[str, StoredFile] = field(default_factory=dict)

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
        return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))


def _patterns(path: str) -> list[str]:
    """Only `*` is special, so that a name with `[` or `?` in it means itself."""
    return re.sub(r"[?\[]", r"[\g<0>]", path).split("/")


def is_table_name(text: str) -> bool:
    return bool(_TABLE_NAME.fullmatch(text)) and _format_of(text) is None


def list_input(settings: InputSettings) -> Listing:
    location = Location.parse(settings.input)
    if not location.is_reachable:
        return Listing(location.url, settings.format or "parquet", location)
    info = location.info()
    if (location / DELTA_LOG).exists():
        return Listing(location.url, "delta", location)
    if info.is_file:
        root, files = location, {"": StoredFile.of(location, info)}
    elif info.type == fs.FileType.Directory or "*" in location.url:
        root, files = _files_below(location, is_pattern=info.type == fs.FileType.NotFound)
    elif is_table_name(settings.input):
        return Listing(settings.input, CATALOG)
    else:
        raise InputError(f"there is no file or folder at {location}.")

    _refuse_inside_delta(root)
    if settings.format == "delta":
        raise InputError(f"{location} is not a Delta table: it has no {DELTA_LOG}.")
    kind, files = _one_format(location, files, settings.format)
    return Listing(location.url, kind, root, files)


def _files_below(location: Location, is_pattern: bool) -> tuple[Location, dict[str, StoredFile]]:
    root = Location(location.url.partition("*")[0] + "*").parent if is_pattern else location
    patterns = _patterns(location.url[len(root.url) :])[1:]
    files = {}
    for path, info in root.files(recursive=True).items():
        parts = path.split("/")
        if DELTA_LOG in parts:
            table = parts[: parts.index(DELTA_LOG)]
            if all(map(fnmatchcase, table, patterns)):
                raise _part_of_delta(location, root / "/".join(table))
        is_hidden = any(part[0] == "." or (part[0] == "_" and "=" not in part) for part in parts)
        matches = len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))
        if matches and not is_hidden and not path.endswith("$folder$"):
            files[path] = StoredFile.of(root / path, info)
    if not files:
        raise InputError(f"there are no data files at {location}.")
    return root, files


def _refuse_inside_delta(root: Location) -> None:
    folder = root
    while folder.url.count("/") > (1 if folder.is_local else 2):
        folder = folder.parent
        # A reader may have no right to look at the folders above its data.
        with suppress(OSError):
            if (folder / DELTA_LOG).exists():
                raise _part_of_delta(root, folder)


def _part_of_delta(location: Location, table: Location) -> InputError:
    return InputError(
        f"{location} takes in files of the Delta table {table}, which may hold deleted rows.\n"
        "Give the table itself, and choose its rows with --where."
    )


def _format_of(name: str) -> str | None:
    path = PurePosixPath(name.lower())
    if path.suffix in _COMPRESSION_OF_SUFFIX:
        path = path.with_suffix("")
    return _FORMAT_OF_SUFFIX.get(path.suffix)


def _one_format(
    location: Location, files: dict[str, StoredFile], wanted: str | None
) -> tuple[str, dict[str, StoredFile]]:
    formats = {path: _format_of(file.location.name) for path, file in files.items()}
    known = sorted({kind for kind in formats.values() if kind})
    if wanted is None and len(known) > 1:
        raise InputError(f"{location} mixes {listed(known)} files. Choose with --format or a glob.")
    kind = wanted or next(iter(known), "parquet")
    if kind not in known:
        return kind, files
    if others := [path for path in files if formats[path] != kind]:
        log.warning("Only the %s files are read, and not %s.", kind, listed(others))
    return kind, {path: file for path, file in files.items() if formats[path] == kind}
