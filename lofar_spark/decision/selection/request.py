"""Turns the flags of a selection into the candidates that a goal chooses from."""

from collections.abc import Sequence

from lofar_spark.config.decision import SelectSettings
from lofar_spark.config.names import Names
from lofar_spark.config.tables import load_tables
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.selection.candidates import Candidates
from lofar_spark.decision.selection.goals import Chooser
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.estimator.flags import SPOILING
from lofar_spark.runs.rankings import MODEL_MEASURED
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.runs.selection import read_kept_names


def chooser_for(evidence: Evidence, settings: SelectSettings) -> Chooser:
    spoiling = [name for name, doubt in evidence.doubts.items() if doubt.flag in SPOILING]
    scores = evidence.scores(settings.method).without(spoiling)
    if scores.method == INCREMENTAL:
        raise InputError(
            f"{INCREMENTAL} says only what is worth adding: the features that your model has gain "
            "nothing in it.\nRead it in the report, and prune by another --method."
        )
    if evidence.record.config.refresh and scores.method not in (JOINT, MODEL_MEASURED):
        raise InputError(
            f"this run has --refresh, and {scores.method} judges features for a model that never "
            f"learns again.\nRank and select by {JOINT}."
        )
    tables = load_tables(settings.tables) if settings.tables else evidence.record.tables
    sizes = TableSizes.of(evidence, tables)
    features = list(dict.fromkeys([*scores.order(), *sizes.table_of]))
    previous: Sequence[str] = ()
    if settings.previous:
        previous = read_kept_names(settings.previous, "--previous", features).names
    pinned, banned = _pins(Names(features, "feature"), settings)
    named, unjudged = {*pinned, *banned}, frozenset(features) - evidence.judged(scores.method)
    free = frozenset(features) - named - unjudged
    noise = evidence.constant | scores.negligible()
    candidates = Candidates(
        features=features,
        sizes=sizes,
        pinned=tuple(pinned),
        undecided=tuple(f for f in features if f in unjudged and f not in named),
        free=free,
        previous=previous,
        # If all is noise, the selection is a best guess, and says so.
        noise=evidence.constant if free <= noise else noise,
        unjudged=unjudged,
    )
    return Chooser(evidence, settings, scores, candidates)


def _pins(names: Names, settings: SelectSettings) -> tuple[list[str], list[str]]:
    problems = Problems()
    pinned: list[str] = []
    banned: list[str] = []
    with problems.collecting():
        pinned = names.many(settings.keep, "--keep")
    with problems.collecting():
        banned = names.many(settings.drop, "--drop")
    if both := sorted(set(pinned) & set(banned)):
        problems.add(f"--keep and --drop both name {listed(both)}. Take each out of one.")
    problems.raise_any()
    return pinned, banned
