"""The joint ranking for one label, as a few rounds of parallel work. It runs on the driver."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from lofar_spark.estimator.joint.arrays import ColumnFacts, ModelRef, SearchArrays
from lofar_spark.estimator.joint.correlations import MAX_SKETCHES
from lofar_spark.estimator.joint.fitting.model import Structure
from lofar_spark.estimator.joint.fitting.prediction import Training
from lofar_spark.estimator.joint.judging.faint import with_faint_features
from lofar_spark.estimator.joint.judging.tasks import JudgingTasks
from lofar_spark.estimator.joint.order import Findings
from lofar_spark.estimator.joint.results import (
    FAINT,
    WORTH_A_STEP,
    Copies,
    Gain,
    JointResult,
    Name,
    Step,
    TermName,
    own,
)
from lofar_spark.estimator.joint.rounds import Rounds, Spread
from lofar_spark.estimator.joint.screens.interactions import find_interactions
from lofar_spark.estimator.joint.screens.subsample import screen_size
from lofar_spark.estimator.joint.screens.tasks import Confirmed, ReadLists, ScreenTasks
from lofar_spark.estimator.joint.tasks import SearchTasks
from lofar_spark.estimator.segments import cold_segments

_GROWTH = 4
_TERMS_PER_BLOCK = 32
_CANDIDATES_PER_TASK = 12
_CLEAR_ERRORS = 5.0
"""A gain of so many errors in the sample is known well enough, and cannot be the winner's curse."""
_ALWAYS_SCORED = 64
"""So many candidates cost about as much as starting a round does, and are scored after each."""


class Search:
    def __init__(self, arrays: SearchArrays, lists: ReadLists, spread: Spread) -> None:
        self._arrays, self._lists = arrays, lists
        self._tasks, self._rounds = SearchTasks(arrays), Rounds(arrays, spread)

    def run(
        self,
        training: Training,
        features: Mapping[str, ColumnFacts],
        dense: Sequence[str] = (),
        base_score: str | None = None,
    ) -> JointResult:
        """Ranks the features, given the dense columns or a column of the user's own predictions."""
        tasks, rounds = self._tasks, self._rounds
        scalars = {name: (facts.distinct, facts.cold_share) for name, facts in features.items()}
        cold = {
            segment: self._arrays.vocabulary(feature).is_cold > 0
            for segment, feature in cold_segments(scalars).items()
        }
        label = self._arrays.label
        judged = {name: own.judged[label] for name, own in features.items() if label in own.judged}
        training = replace(training, members={**training.members, **cold})
        training = JudgingTasks(self._arrays).controlled(training, judged)
        base = self._arrays.put_training(training, base_score)
        given = list(map(own, [base_score] if base_score else sorted(dense)))
        start, inputs = rounds.once("fitting the start", partial(tasks.start, base), given)
        names, scoring = list(map(own, sorted(features))), partial(tasks.gains_alone, start)
        scored = rounds.each("scoring each alone", scoring, names, _CANDIDATES_PER_TASK)
        alone = {name: gain for name, (gain, _) in scored.items()}
        best_first = sorted(alone, key=lambda name: -alone[name].expected)
        useful = [name for name in best_first if alone[name].expected > FAINT]

        # The screens look at what all features leave over, so no main effect misleads them.
        size = screen_size(len(features), training.labelled_fit_rows)
        screens = ScreenTasks(self._arrays, self._lists, self._full(start, useful), size.rows)
        facts = {f: features[f] for name in best_first for f in name.features}
        interactions = find_interactions(rounds, screens, facts, size.features)
        correlations = tasks.correlations([*useful[:MAX_SKETCHES], *interactions])
        structure = Structure(list(interactions), correlations.copies(_identical(features)))

        pairs = sorted({tuple(sorted(name.features)) for name in interactions})
        gains = {name.features: gain for name, gain in alone.items()}
        gains |= self._gains(start, structure, pairs)
        steps, rest = self._greedy(
            start, structure, gains, _outdone(structure.copies, interactions)
        )
        curves = {name.features[0]: curve for name, (_, curve) in scored.items()}
        lookups = {name: column.hot_lookups for name, column in features.items()}
        found = Findings(
            *(alone, interactions, correlations, structure.copies, steps, rest),
            *(training.base_loss, curves, lookups),
        )
        result = JointResult(
            entries=found.entries(),
            signals=found.signals(),
            faint=FAINT / training.base_loss,
            screened=size,
            rounds=rounds.count,
            interactions=found.interactions(),
            dense_inputs=() if base_score else tuple(inputs),
        )
        # The judging rows are counted for a model that never learns again.
        is_refreshed = any(own.is_refreshed for own in features.values())
        return result if is_refreshed else self._judged(result, start, found, list(judged))

    def _judged(
        self, result: JointResult, start: ModelRef, found: Findings, features: Sequence[str]
    ) -> JointResult:
        """Judges on all rows those of the features that the sample does not show clearly."""
        clear = found.clear(_CLEAR_ERRORS)
        covered = (entry.feature for entry in result.entries if entry.covered_by in clear)
        if not (faint := sorted(set(features).difference(clear, covered))):
            return result
        tasks, rounds = JudgingTasks(self._arrays), self._rounds
        fit = partial(self._tasks.fit, start, "clear")
        model = rounds.once("fitting the clear features", fit, found.terms_of(clear))
        measure = partial(tasks.measure, start, model)
        measured = rounds.each("judging on all rows", measure, faint, 4 * _CANDIDATES_PER_TASK)
        return replace(
            with_faint_features(result, measured, tasks.correlations), rounds=rounds.count
        )

    def _full(self, start: ModelRef, names: Sequence[TermName]) -> ModelRef:
        """Fits all these terms in two passes. Many are fitted in blocks, side by side."""
        tasks, rounds = self._tasks, self._rounds
        if len(names) < 3 * _TERMS_PER_BLOCK:
            return rounds.once("fitting all features", partial(tasks.fit, start, "full"), names)
        blocks = tasks.correlations(names[:MAX_SKETCHES]).blocks(names, _TERMS_PER_BLOCK)
        fitted = rounds.map("fitting all features", partial(tasks.add_block, start), blocks)
        merged, length = rounds.once("merging", partial(tasks.merge, start, "merged"), fitted)
        refitted = rounds.map("refitting", partial(tasks.refit_block, merged, length), fitted)
        return rounds.once("merging", partial(tasks.merge, merged, "full"), refitted)[0]

    def _greedy(
        self, model: ModelRef, structure: Structure, gains: dict[Name, Gain], last: set[Name]
    ) -> tuple[list[Step], dict[Name, Gain]]:
        """Forward selection: each round adds more features than the last, and scores others anew.

        After a round that reached its limit, only the next one's likely choices are scored.
        """
        steps: list[Step] = []
        limit, stale = _GROWTH, set[Name]()
        while True:
            worths = {
                name: Step(name, gain).worth for name, gain in gains.items() if name not in last
            }
            is_spent = limit >= _GROWTH**2 * (len(steps) + len(gains))
            if is_spent or max(worths.values(), default=0) <= WORTH_A_STEP:
                if not stale:
                    return steps, gains
                gains, stale = gains | self._gains(model, structure, sorted(stale)), set()
                continue
            extend = partial(self._tasks.extend, model, structure, limit)
            model, added = self._rounds.once(f"adding up to {limit} features", extend, worths)
            steps += added
            taken = {feature for step in added for feature in step.features}
            last = {(f,) for (f,) in last if structure.copies[own(f)].isdisjoint(model.terms)}
            gains = {name: gain for name, gain in gains.items() if taken.isdisjoint(name)}
            stale = (
                _far_behind(gains, structure, 2 * _GROWTH * limit) if len(added) == limit else set()
            )
            gains |= self._gains(model, structure, [name for name in gains if name not in stale])
            limit *= _GROWTH

    def _gains(self, model: ModelRef, structure: Structure, names: list[Name]) -> dict[Name, Gain]:
        work = partial(self._tasks.gains, model, structure)
        return self._rounds.each("scoring candidates", work, names, _CANDIDATES_PER_TASK)


def _far_behind(gains: Mapping[Name, Gain], structure: Structure, leaders: int) -> set[Name]:
    """The candidates whose last gain can stand as a bound, since only an interaction raises one."""
    leaders = min(leaders, sum(gain.expected > WORTH_A_STEP for gain in gains.values()))
    behind = sorted(gains, key=lambda name: -gains[name].expected)[max(leaders, _ALWAYS_SCORED) :]
    return {name for name in behind if not structure.partners(name)}


def _identical(features: Mapping[str, ColumnFacts]) -> list[list[TermName]]:
    """A column with a single code, such as a constant, is no copy of another."""
    groups: dict[str, list[TermName]] = {}
    for name, facts in features.items():
        if facts.width > 1:
            groups.setdefault(facts.digest, []).append(own(name))
    return list(groups.values())


def _outdone(copies: Copies, interactions: Mapping[TermName, Confirmed]) -> set[Name]:
    """The features that must wait for a copy of theirs, which gains more with other features."""
    together: Counter[TermName] = Counter()
    for name, found in interactions.items():
        together.update(dict.fromkeys(map(own, name.features), round(found.gain.measured)))
    return {
        name.features
        for name, others in copies.items()
        if max(together[other] for other in others) > together[name] + WORTH_A_STEP
    }
