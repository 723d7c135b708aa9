"""`joint` and `incremental`: searches for what each feature adds to those ranked above it."""

from collections.abc import Callable, Mapping
from typing import ClassVar

import pyarrow as pa

from lofar_spark.columns.interaction_sql import interaction_sql
from lofar_spark.config.names import is_among
from lofar_spark.estimator.flags import SPOILING, Flag
from lofar_spark.estimator.joint.results import JOINT_VERSION, Interaction, JointResult
from lofar_spark.estimator.results import has_signal
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.base import Method, Ranked, Row
from lofar_spark.ranking.scoring import ScoredColumns
from lofar_spark.runs.dense_inputs import DenseInput, dense_note
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.interactions import INTERACTIONS_NOTE
from lofar_spark.runs.rankings import SEGMENT_GAINS
from lofar_spark.runs.record import Doubt
from lofar_spark.runs.searches import (
    INCREMENTAL,
    JOINT,
    SEARCH_NOTE,
    Starts,
    read_searches,
    searches,
)


class Joint(Method):
    """Ranks by what a feature adds to the dense inputs and the features above it."""

    inputs: ClassVar[tuple[Input, ...]] = Input.SAMPLE, Input.FEATURES, Input.LISTS, Input.DENSE
    version = JOINT_VERSION
    columns: ClassVar = {
        "ne_se": pa.float64(),
        "alone": pa.float64(),
        "covered_by": pa.string(),
        "paired_with": pa.list_(pa.string()),
        "judged_on": pa.string(),
        "flags": pa.list_(pa.string()),
        "segments": SEGMENT_GAINS,
    }
    is_search = True
    stage: ClassVar[str] = JOINT

    def starts(self, context: Context) -> Starts:
        return dict.fromkeys(context.record.label_names)

    def rank(self, context: Context, scores: ScoredColumns, fingerprint: Fingerprint) -> Ranked:
        """A history that leaks shows only in a search, which is then made again without it."""
        record, leaks = context.record, dict[str, Doubt]()

        def sql(found: Interaction) -> str | None:
            one, other = (context.plan.fields[feature] for feature in found.features)
            return interaction_sql(found.kind, one, other, record.config)

        while True:
            doubts = record.audit.doubts | leaks
            aside = [f for f in scores.results if f in doubts and doubts[f].flag in SPOILING]
            keys = self._search(context, sorted(scores.results.keys() - aside), fingerprint)
            found: dict[str, Doubt] = {}
            for label, result in read_searches(context.run, keys).items():
                # A late history also spoils its matches with other histories, which gain less.
                for pair in (own.features for own in result.interactions if own.is_leak):
                    if found.keys().isdisjoint(pair) and not is_among(pair[0], record.config.trust):
                        found[pair[0]] = Doubt(flag=Flag.LEAK, label=label)
            if not found:
                break
            leaks |= found
        ranked = as_ranked(context.run, keys, sql)
        unranked = [{"feature": f, "flags": [str(doubts[f].flag)]} for f in sorted(aside)]
        return Ranked({x: [*own, *unranked] for x, own in ranked.rows.items()}, ranked.notes, leaks)

    def _search(
        self, context: Context, features: list[str], fingerprint: Fingerprint
    ) -> dict[str, str]:
        """Stores each label's search, unless it is there, and returns their keys."""
        starts = self.starts(context)
        keys = {label: fingerprint.key(label, features) for label in starts}
        if len(searches(context.run).read(keys.values())) < len(keys):
            # It loads the compiler, which a driver that does not search has no use for.
            from lofar_spark.ranking.searching import run_searches

            with context.stages.timed(self.stage) as cpu_seconds:
                run_searches(context, features, starts, keys, cpu_seconds)
        return keys


class Incremental(Joint):
    """Ranks by what a feature adds to the user's own model and the features above it."""

    inputs = Input.SAMPLE, Input.FEATURES, Input.LISTS, Input.BASE_SCORE
    stage = INCREMENTAL

    def starts(self, context: Context) -> Starts:
        return context.plan.base_scores


def as_ranked(
    run: RunFolder, keys: Mapping[str, str], sql: Callable[[Interaction], str | None]
) -> Ranked:
    """The stored searches of these labels, as the rows and notes of a ranking."""
    stored, rows, notes = searches(run).read(keys.values()), {}, {}
    for label, key in keys.items():
        result = stored[key].result
        rows[label] = _rows(result)
        notes[label] = {
            SEARCH_NOTE: key,
            "rounds": result.rounds,
            "serial_share": stored[key].serial_share,
            "screened_features": result.screened.features,
            "screened_rows": result.screened.rows,
            INTERACTIONS_NOTE: [vars(found) | {"sql": sql(found)} for found in result.interactions],
        } | dense_note(
            DenseInput(name=entry.feature, score=entry.score, ne_se=entry.ne_se, alone=entry.alone)
            for entry in result.dense_inputs
        )
    return Ranked(rows, notes)


def _rows(result: JointResult) -> list[Row]:
    return [
        vars(entry)
        | {
            "flags": [] if has_signal(entry.score, entry.ne_se) else [str(Flag.NO_SIGNAL)],
            "segments": list(map(vars, entry.segments)),
        }
        for entry in result.entries
    ]
