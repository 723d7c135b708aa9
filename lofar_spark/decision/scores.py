"""One method's ranking for all labels side by side, and the single order that serves them all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lofar_spark.decision.relations import Relations
from lofar_spark.metrics import Bools
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import Provenance, Ranking

SIGNIFICANT = 2
"""How many standard errors make a difference real."""

ROUNDING = 1e-9
_BEYOND_CHANCE = 3
_NEGLIGIBLE = 1e-4
"""Half the least change of NE on which users decide. A feature with no effect has a tiny error."""

TOGETHER_NEGLIGIBLE = 5e-5
"""A quarter of the least change of NE on which users decide."""
_NEGLIGIBLE_SHARE = 0.001
"""Where all features together gain little, that would be too large a part of it."""


def chance_level(tests: int) -> float:
    """About the largest of so many standard normal errors, and at least 3."""
    return max(_BEYOND_CHANCE, float(np.sqrt(2 * np.log(max(tests, 1)))))


def stands_out(in_segment: float, in_all: float, margin: float) -> bool:
    """Whether a change of NE in a segment is twice that in all rows, beyond chance and rounding."""
    return in_segment > max(2 * in_all, max(in_all, 0) + margin, _NEGLIGIBLE)


@dataclass(frozen=True, eq=False)
class Scores:
    """Frames with a row for each feature and a column for each label.

    A feature that failed for a label has no rank there. A method that states no standard errors
    has errors of 0.
    """

    provenance: Provenance
    ranks: pd.DataFrame
    scores: pd.DataFrame
    errors: pd.DataFrame
    has_errors: bool
    failed: frozenset[str]
    relations: Mapping[str, Relations]

    @classmethod
    def of(cls, ranking: Ranking) -> "Scores":
        has_errors = "ne_se" in ranking.table.column_names
        columns = ["label", "feature", "status", "rank", "score", *["ne_se"] * has_errors]
        rows = ranking.table.select(columns).to_pandas().set_index(["feature", "label"])
        is_ranked = (rows["status"] == "ok") & np.isfinite(rows["score"])

        def side_by_side(column: "pd.Series[float]") -> pd.DataFrame:
            return column.astype(float).where(is_ranked).unstack().reindex(columns=ranking.labels)

        scores = side_by_side(rows["score"])
        errors = side_by_side(rows["ne_se"]) if has_errors else scores * 0
        ranks = side_by_side(rows["rank"])
        failed = frozenset(rows[~is_ranked].index.get_level_values("feature"))
        frames, relations = (ranks, scores, errors.fillna(0)), Relations.by_label(ranking)
        return cls(ranking.provenance, *frames, has_errors, failed, relations)

    def after(self, first_stage: "Scores") -> "Scores":
        """A staged ranking in full: what the first stage cut comes last, with no score."""
        features = self.ranks.index.union(first_stage.ranks.index)
        own = self.ranks.reindex(features)
        cut = first_stage.ranks.reindex(index=features, columns=self.labels).where(own.isna())
        timing = first_stage.provenance.timing + self.provenance.timing
        return replace(
            self,
            provenance=self.provenance.model_copy(update={"timing": timing}),
            ranks=own.fillna(cut.rank() + own.max()),
            scores=self.scores.reindex(features),
            errors=self.errors.reindex(features, fill_value=0),
            failed=self.failed | first_stage.failed.difference(self.features),
        )

    @property
    def method(self) -> str:
        return self.provenance.method

    @property
    def labels(self) -> list[str]:
        return list(self.ranks.columns)

    @property
    def features(self) -> list[str]:
        return list(self.ranks.index)

    @property
    def id(self) -> str:
        """A hash of the ranks."""
        return part_key(self.labels, self.features, self.ranks.fillna(0).to_numpy().tolist())

    def only(self, label: str) -> "Scores":
        ranks, scores, errors = (frame[[label]] for frame in (self.ranks, self.scores, self.errors))
        relations = {name: own for name, own in self.relations.items() if name == label}
        return replace(self, ranks=ranks, scores=scores, errors=errors, relations=relations)

    def without(self, features: Collection[str]) -> "Scores":
        """These features keep their ranks, but their scores count for nothing."""
        is_other = ~self.scores.index.isin(list(features))
        return replace(self, scores=self.scores.mul(is_other, axis=0))

    def with_substitutes(self, favoured: Collection[str], allowed: Collection[str]) -> "Scores":
        """Swaps a covered feature with the one that covers it, where it should take that place.

        They swap if the cover is not allowed. They also swap if the covered feature is not clearly
        weaker alone, and is favoured or ranks higher for another label. Without this, noise would
        decide between near copies, and two labels could each keep one of them. A cover that is in a
        pair keeps its place, since a history may match it and not its copy.
        """
        ranks, scores, errors = (frame.copy() for frame in (self.ranks, self.scores, self.errors))

        def standing(feature: str) -> tuple[bool, float, str]:
            return feature not in favoured, ranks.loc[feature].to_numpy().min(), feature

        for label, relations in self.relations.items():
            for cover, covered in relations.covered().items():
                substitutes = [feature for feature in covered if feature in allowed]
                if cover in allowed:
                    least = relations.alone[cover] - SIGNIFICANT * 2**0.5 * errors[label][cover]
                    equals = [
                        feature
                        for feature in substitutes
                        if relations.alone[feature] >= least and not relations.is_paired(cover)
                    ]
                    substitutes = [min([cover, *equals], key=standing)]
                if substitutes and substitutes[0] != cover:
                    swapped = [cover, substitutes[0]]
                    for frame in (ranks, scores, errors):
                        frame.loc[swapped, label] = frame.loc[swapped[::-1], label].to_numpy()
        return replace(self, ranks=ranks, scores=scores, errors=errors)

    def ranked(self, label: str) -> list[str]:
        """One label's features, best first, without those that failed."""
        return list(self.ranks[label].dropna().sort_values().index)

    def with_signal(self, errors: float = SIGNIFICANT) -> list[str]:
        """The features whose score exceeds so many standard errors for at least one label."""
        is_clear = self.scores > errors * self.errors + ROUNDING
        return list(self.scores.index[is_clear.any(axis=1)])

    def tops(self) -> pd.DataFrame:
        """The most that each feature is likely to gain."""
        return self.scores.clip(lower=0) + SIGNIFICANT * self.errors

    def negligible(self) -> frozenset[str]:
        """The faintest features, as many as are `TOGETHER_NEGLIGIBLE` for every label.

        Faint gains add up, so it is the top of the interval of their sum that counts. A covered
        feature is not among them, since it may stand in for its cover.
        """
        found = set(self.features) if self.has_errors else set()
        for label in self.labels:
            relations = self.relations.get(label)
            related = [*relations.covered_by, *relations.paired] if relations else []
            order = self.tops()[label].drop(related).dropna().sort_values(kind="stable").index
            errors = np.sqrt(np.square(self.errors[label][order]).cumsum())
            tops = self.scores[label][order].clip(lower=0).cumsum() + SIGNIFICANT * errors
            most = min(TOGETHER_NEGLIGIBLE, _NEGLIGIBLE_SHARE * self.tops()[label].sum())
            found &= set(order[tops <= most])
        return frozenset(found)

    def covered(self) -> frozenset[str]:
        """The features that another one covers, for every label."""
        by_label = [set(own.covered_by) for own in self.relations.values()]
        return frozenset(set.intersection(*by_label) if by_label else ())

    def beyond_chance(self) -> pd.DataFrame:
        """Whether each score is too large for the best of so many features to have it by luck."""
        return self.scores > chance_level(len(self.ranks)) * self.errors + ROUNDING

    def order(self, incumbents: Collection[str] = ()) -> list[str]:
        """Features by best rank over the labels, then mean rank, then name.

        An incumbent, which is a feature of `--previous`, is placed just ahead of the first feature
        that does not beat it by two standard errors. A rank that rests on noise comes after all
        those that do not.
        """
        standing = self.ranks.copy()
        if incumbents:
            is_incumbent = self.ranks.index.isin(list(incumbents))
            for label in self.labels:
                standing.loc[is_incumbent, label] = self._incumbent_ranks(label, is_incumbent)
        keys = (
            (standing + self._demotions()).min(axis=1),
            self.ranks.min(axis=1),
            self.ranks.mean(axis=1),
        )
        in_order = sorted(zip(*(key.fillna(np.inf) for key in keys), self.features, strict=True))
        return [entry[-1] for entry in in_order]

    def worth(self, incumbents: Collection[str] = ()) -> pd.DataFrame:
        """Each feature's share of each label's positive scores.

        An incumbent's score counts two standard errors higher.
        """
        margins = self.errors.mul(self.scores.index.isin(list(incumbents)), axis=0) * SIGNIFICANT
        totals = self.scores.clip(lower=0).sum()
        return ((self.scores + margins).clip(lower=0) / totals.where(totals > 0)).fillna(0)

    def carried(self, features: Collection[str], label: str) -> dict[str, float]:
        """The share of each feature's signal that these have: 1 for their own, less for a cover."""
        of_covers = self.relations[label].carried(features) if self.relations else {}
        return of_covers | dict.fromkeys(features, 1.0)

    def _demotions(self) -> pd.DataFrame | int:
        """What is added to the ranks below a label's last clear score, and twice if it has none."""
        if not self.has_errors or len(self.labels) == 1:
            return 0
        depths = self.ranks.where(self.beyond_chance()).max()
        is_noise = self.ranks.gt(depths.fillna(0)).astype(int)
        return is_noise.add(depths.isna().astype(int)) * len(self.ranks)

    def _incumbent_ranks(self, label: str, is_incumbent: Bools) -> Sequence[float]:
        ranks, scores, errors = (
            frame[label].to_numpy() for frame in (self.ranks, self.scores, self.errors)
        )
        adjusted = []
        for own in np.flatnonzero(is_incumbent):
            is_close = scores - scores[own] <= SIGNIFICANT * np.hypot(errors, errors[own])
            adjusted.append(ranks[is_close].min(initial=ranks[own]) - 0.5)
        return adjusted
