"""Which files a writer has committed: Structured Streaming's file sink, or Databricks."""

import json
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from lofar_spark.errors import InputError
from lofar_spark.sources.tables.markers import SINK
from lofar_spark.storage import Location

_BATCH = re.compile(r"(\d+)(\.compact)?")
WRITE_ID = re.compile(r"(?:^|(.*/))[^/]*-tid-(\d+)-[^/]*$")
"""Finds the folder and the transaction in the path of a file that Databricks wrote."""


def committed_names(sink: Location) -> set[str]:
    """A file's name holds a UUID of the task that wrote it, and outlasts a move of the folder."""
    log = sink / SINK.folder
    batches = [found for name in log.files() if (found := _BATCH.fullmatch(name))]
    # A compacted batch repeats all that is still live of those before it.
    first = max((int(batch[1]) for batch in batches if batch[2]), default=0)
    with ThreadPoolExecutor(16) as pool:
        return set().union(*pool.map(_names, (log / b[0] for b in batches if int(b[1]) >= first)))


def _names(batch: Location) -> set[str]:
    _version, *entries = batch.read_bytes().splitlines() or [b""]
    try:
        return {unquote(json.loads(entry)["path"].rpartition("/")[2]) for entry in entries}
    except (ValueError, KeyError):
        raise InputError(f"{batch}, which lists a streaming sink's files, is damaged.") from None


def uncommitted_paths(root: Location, paths: Collection[str]) -> set[str]:
    """Those of the files below `root` that Databricks' commit markers leave out.

    A write puts `_started_ID` in each folder, and at its end `_committed_ID`, which lists the files
    that it added and removed. What is not listed comes from a task that failed or ran twice.
    """
    markers = [path for path in paths if path.rpartition("/")[2].startswith("_committed_")]
    with ThreadPoolExecutor(16) as pool:
        commits = list(pool.map(lambda marker: _commit(root, marker), markers))
    added = {path for own, _ in commits for path in own}
    marked = {
        path
        for path in paths
        if (write := WRITE_ID.match(path))
        and any(f"{write[1] or ''}_{step}_{write[2]}" in paths for step in ("started", "committed"))
    }
    return (marked - added).union(*(removed for _, removed in commits))


def _commit(root: Location, marker: str) -> tuple[list[str], list[str]]:
    folder = marker[: marker.rfind("/") + 1]
    try:
        commit = json.loads((root / marker).read_bytes())
        return [folder + n for n in commit["added"]], [folder + n for n in commit["removed"]]
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{root / marker}, which lists a write's files, is damaged.") from None
