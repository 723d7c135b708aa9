"""What a joint ranking knows of features together: which cover others, and which form pairs."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from lofar_spark.runs.rankings import Ranking


@dataclass(frozen=True)
class Relations:
    """One label's relations. `alone` is each feature's gain with no other feature."""

    alone: Mapping[str, float]
    covered_by: Mapping[str, str]
    pairs: list[tuple[str, str]]

    @classmethod
    def by_label(cls, ranking: Ranking) -> dict[str, "Relations"]:
        """Each label's relations. It is empty for a method that stores none."""
        if not {"alone", "covered_by", "paired_with"} <= set(ranking.table.column_names):
            return {}
        columns = ["label", "feature", "status", "alone", "covered_by", "paired_with"]
        rows = [row for row in ranking.table.select(columns).to_pylist() if row["status"] == "ok"]
        return {
            label: cls(
                alone={row["feature"]: row["alone"] for row in own},
                covered_by={row["feature"]: row["covered_by"] for row in own if row["covered_by"]},
                pairs=[
                    (row["feature"], other)
                    for row in own
                    for other in row["paired_with"]
                    if row["feature"] < other
                ],
            )
            for label in ranking.labels
            for own in [[row for row in rows if row["label"] == label]]
        }

    def is_paired(self, feature: str) -> bool:
        return feature in self.paired

    @cached_property
    def paired(self) -> frozenset[str]:
        return frozenset(feature for pair in self.pairs for feature in pair)

    def covered(self) -> dict[str, list[str]]:
        """The features that each one covers, the strongest first."""
        covered: dict[str, list[str]] = {}
        for feature in sorted(self.covered_by, key=lambda name: (-self.alone[name], name)):
            covered.setdefault(self.covered_by[feature], []).append(feature)
        return covered

    def carried(self, features: Collection[str]) -> dict[str, float]:
        """For each covering feature, the share of its gain that the best of these it covers has."""
        return {
            cover: min(max(self.alone[kept[0]] / self.alone[cover], 0), 1)
            for cover, covered in self.covered().items()
            if self.alone[cover] > 0 and (kept := [f for f in covered if f in features])
        }
