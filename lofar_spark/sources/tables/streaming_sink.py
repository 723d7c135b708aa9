"""The files that Structured Streaming's file sink has committed."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from lofar_spark.errors import InputError
from lofar_spark.sources.tables.markers import SINK
from lofar_spark.storage import Location

_BATCH = re.compile(r"(\d+)(\.compact)?")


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
