"""How to tell a table's folder from plain files. It also holds old and uncommitted files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pyarrow import fs

from lofar_spark.errors import InputError
from lofar_spark.storage import Location


@dataclass(frozen=True)
class Marker:
    """A table of this kind has a file that matches `pattern` in its subfolder `folder`."""

    kind: str
    folder: str
    pattern: str = "*"
    needs_catalog: bool = False

    def is_in(self, table: Location) -> bool:
        own = table / self.folder
        if own.info().type != fs.FileType.Directory:
            return False
        return self.pattern == "*" or any(fnmatchcase(name, self.pattern) for name in own.files())

    def table_of(self, parts: Sequence[str]) -> Sequence[str] | None:
        """The table's path, if these are the parts of the path of a file that marks one."""
        is_marker = len(parts) > 1 and parts[-2] == self.folder
        return parts[:-2] if is_marker and fnmatchcase(parts[-1], self.pattern) else None

    def refusal(self, input: Location, table: Location) -> InputError:
        way = "Give the table itself, and choose its rows with --where."
        if self.needs_catalog:
            way = "Register it in the catalog of a Spark that can read it, and give its name."
        return InputError(
            f"{input} takes in files of the {self.kind} {table}, which may hold deleted or "
            f"uncommitted rows.\n{way}"
        )


DELTA = Marker("Delta table", "_delta_log")
ICEBERG = Marker("Iceberg table", "metadata", "*.metadata.json*")
SINK = Marker("streaming sink", "_spark_metadata")
MARKERS = (
    DELTA,
    ICEBERG,
    SINK,
    Marker("Hudi table", ".hoodie", needs_catalog=True),
    Marker("Paimon table", "schema", "schema-0", needs_catalog=True),
)

Probe = Callable[[Marker, Location], bool]


def marker_of(folder: Location, is_in: Probe = Marker.is_in) -> Marker | None:
    return next((marker for marker in MARKERS if is_in(marker, folder)), None)


def refuse_part_of_table(input: Location, root: Location, is_in: Probe = Marker.is_in) -> None:
    for folder in _folders_above(root):
        # A reader may have no right to look at the folders above its data.
        with suppress(OSError):
            if marker := marker_of(folder, is_in):
                raise marker.refusal(input, folder)


def _folders_above(folder: Location) -> Iterator[Location]:
    """It stops below the root of a file system, or at a bucket."""
    while not (folder := folder.parent).url.endswith("/"):
        yield folder
