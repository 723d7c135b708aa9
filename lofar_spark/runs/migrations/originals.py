"""Keeps the `run.json` and `shards.json` of format 1, which alone tell what made its results."""

import json
from contextlib import suppress

from lofar_spark.errors import InputError
from lofar_spark.runs.record import R, read_versioned
from lofar_spark.storage import Location


def keep_original(file: Location, private_root: Location) -> None:
    """Copies a file that is about to be replaced, if format 1 wrote it."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if json.loads(content := file.read_bytes())["format_version"] == 1:
            _copy_of(file, private_root).write_bytes(content)


def read_original(file: Location, private_root: Location, record: type[R]) -> R | None:
    """What format 1 wrote to this file, even if it has been replaced since."""
    for candidate in (file, _copy_of(file, private_root)):
        with suppress(FileNotFoundError, InputError):
            stored = read_versioned(candidate, record, "")
            if getattr(stored, "format_version", None) == 1:
                return stored
    return None


def _copy_of(file: Location, private_root: Location) -> Location:
    return private_root / "format-1" / file.name
