"""Chooses the pairs of features whose matches a network is shown, and stores those as columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import pyarrow as pa

from lofar_spark.estimator.id_space import likely_candidates
from lofar_spark.estimator.joint.results import Kind
from lofar_spark.estimator.matches import match_cells
from lofar_spark.preparing.damage import DamageCheck
from lofar_spark.preparing.encoding_task import Encode, EncodingTask, Output
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.manifest import EncodedMatch, EncodedTable, column_file
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import Ranking
from lofar_spark.store.column import Read, Unit

MAX_UNCONFIRMED_MATCHES = 200


def matched_pairs(tables: Sequence[EncodedTable], searches: Iterable[Ranking]) -> list[Unit]:
    """The matches that a search confirmed, and each history with its likely candidates.

    Those are the short features of its table, and the one whose IDs are most like its own.
    """
    confirmed = [
        found.features
        for ranking in searches
        for label in ranking.labels
        for found in interactions_of(ranking.provenance, label)
        if found.kind is Kind.MATCH
    ]
    spaces = {feature: space for table in tables for feature, space in table.spaces.items()}
    sharing = [
        (history, candidate)
        for table in tables
        for history, candidate in product(table.spaces, repeat=2)
        if spaces[history].is_history and not spaces[candidate].is_history
    ]
    likely = [*dict.fromkeys([*sharing, *likely_candidates(spaces)])]
    return sorted({*confirmed, *likely[:MAX_UNCONFIRMED_MATCHES]})


@dataclass(frozen=True)
class MatchTask:
    """Runs on executors. A unit is a history and its candidate, whose raw IDs are compared."""

    columns: EncodingTask

    def key(self, unit: Unit) -> str:
        return part_key("match", self.columns.key(unit))

    def record(self, unit: Unit) -> EncodedMatch:
        return EncodedMatch(key=self.key(unit), history=unit[0], candidate=unit[1])

    def missing(self, units: Sequence[Unit], damage: DamageCheck) -> list[Unit]:
        run, shards = self.columns.run, self.columns.order.count
        return sorted(damage.broken({u: [(column_file(run, self.key(u)), shards)] for u in units}))

    def __call__(self, unit: Unit, read: Read) -> None:
        self.columns.write(self.outputs(unit), self.encoder(unit), read)

    def outputs(self, unit: Unit) -> list[Output]:
        return [(self.key(unit), pa.int8())]

    def sizes(self, units: Sequence[Unit]) -> Iterator[tuple[float, float]]:
        return ((0, 1) for _ in units)

    def encoder(self, unit: Unit) -> Encode:
        return lambda read, _: [pa.array(match_cells(*(read(name).lists for name in unit)))]
