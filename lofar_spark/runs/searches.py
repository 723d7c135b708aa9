"""What a joint search leaves in the run folder, beside its ranking."""

import shlex
from collections.abc import Mapping

from lofar_spark.errors import InputError
from lofar_spark.estimator.joint.results import JointResult
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import Parts
from lofar_spark.runs.rankings import Provenance, ranking_command
from lofar_spark.runs.record import FORMAT_VERSION, Record

JOINT, INCREMENTAL = "joint", "incremental"
SEARCH_NOTE = "search"
"""The note in a ranking's provenance that holds the key of a label's search."""


Starts = Mapping[str, str | None]
"""The labels to search for, each with the base score to start from, or None for the dense side."""


class Searched(Record):
    """`serial_share` is the part of its CPU time that the driver or a single task took."""

    format_version: int = FORMAT_VERSION
    result: JointResult
    serial_share: float | None = None


def searches(run: RunFolder) -> Parts[Searched]:
    return run.parts("searches", Searched)


def read_searches(run: RunFolder, keys: Mapping[str, str]) -> dict[str, JointResult]:
    """Each label's search, by its key."""
    stored = searches(run).read(keys.values())
    if lost := [key for key in keys.values() if key not in stored]:
        raise InputError(
            f"{searches(run).file(lost[0])} is missing or damaged: {run} has lost the private "
            f"files behind its joint ranking.\nRun: {ranking_command(JOINT, shlex.quote(str(run)))}"
        )
    return {label: stored[key].result for label, key in keys.items()}


def searches_behind(run: RunFolder, provenance: Provenance) -> dict[str, JointResult]:
    """Each label's joint search. It is empty for a method that runs none."""
    notes = provenance.notes.items()
    return read_searches(run, {label: n[SEARCH_NOTE] for label, n in notes if SEARCH_NOTE in n})
