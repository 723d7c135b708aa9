"""Finds a label's matches, then its crosses, and then its affinities. It runs on the driver.

Each kind is sought in what the model leaves over once it has the simpler kinds.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, combinations, combinations_with_replacement

from lofar_spark.estimator.id_space import likely_candidates
from lofar_spark.estimator.joint.arrays import ColumnFacts
from lofar_spark.estimator.joint.fitting.terms import BUCKETS
from lofar_spark.estimator.joint.results import Kind, Name, TermName, own
from lofar_spark.estimator.joint.rounds import Rounds, chunks
from lofar_spark.estimator.joint.screens.matches import match_blocks
from lofar_spark.estimator.joint.screens.subsample import Proposals
from lofar_spark.estimator.joint.screens.tasks import Confirmed, ScreenTasks
from lofar_spark.estimator.joint.tasks import SearchTasks

MAX_PAIRS = 200
"""So many matches are fitted, and as many crosses."""
_BY_COMPONENTS, _BY_ID_SPACE, _STRONGEST = 12, 4, 4
_FEATURES_PER_BLOCK = 32


def find_interactions(
    rounds: Rounds, tasks: ScreenTasks, best_first: Mapping[str, ColumnFacts], to_cross: int
) -> dict[TermName, Confirmed]:
    """Only the first `to_cross` features are screened for crosses."""
    screens = {
        Kind.MATCH: partial(_matches, best_first),
        Kind.CROSS: partial(_crosses, list(best_first)[:to_cross]),
        Kind.AFFINITY: partial(_affinities, best_first),
    }
    found: dict[TermName, Confirmed] = {}
    for kind, screen in screens.items():
        if new := [name for name in found if name not in tasks.start.terms]:
            # An interaction changes what its features' own effects should be.
            members = sorted(
                {own(f) for name in new for f in name.features}.difference(tasks.start.terms)
            )
            fit = partial(SearchTasks(tasks.arrays).fit, tasks.start, f"before {kind}")
            tasks = replace(tasks, start=rounds.once("fitting interactions", fit, [*new, *members]))
        names = [TermName(pair, kind) for pair in screen(rounds, tasks)]
        size = 1 if kind is Kind.AFFINITY else 6
        checks = rounds.each(f"checking {kind} terms", tasks.check, names, size)
        confirmed = [(name, check) for name, check in checks.items() if check]
        found |= sorted(confirmed, key=lambda item: -item[1].gain.measured)
    return found


def _matches(facts: Mapping[str, ColumnFacts], rounds: Rounds, tasks: ScreenTasks) -> list[Name]:
    blocks = match_blocks({name: column.space.length for name, column in facts.items()}, tasks.rows)
    rounds.map("sorting IDs", tasks.put_entries, blocks)
    block_pairs = list(combinations_with_replacement(blocks, 2))
    screened = _best(rounds.map("screening matches", tasks.screen_matches, block_pairs), MAX_PAIRS)
    # The screen is blind to a match that every row has, and that matters only by its place.
    return list(dict.fromkeys([*screened, *_in_one_space(facts)]))


def _crosses(features: Sequence[str], rounds: Rounds, tasks: ScreenTasks) -> list[Name]:
    blocks = chunks(features, _FEATURES_PER_BLOCK)
    rounds.map("subsampling", tasks.put_buckets, blocks)
    block_pairs = list(combinations_with_replacement(blocks, 2))
    return _best(rounds.map("screening crosses", tasks.screen_crosses, block_pairs), MAX_PAIRS)


def _affinities(facts: Mapping[str, ColumnFacts], rounds: Rounds, tasks: ScreenTasks) -> list[Name]:
    """The screen's best pairs, those in one ID space, and those of the strongest large IDs."""
    # A column that repeats an earlier one would only use up a place.
    firsts = {column.digest: name for name, column in reversed(list(facts.items()))}
    facts = {name: column for name, column in facts.items() if firsts[column.digest] == name}
    histories = tuple(name for name, column in facts.items() if column.space.is_history)
    short = [name for name in facts if name not in histories] if histories else []
    rounds.map("looking for similar items in histories", tasks.put_components, histories)
    screen = partial(tasks.screen_affinities, histories)
    screened = rounds.map("screening affinities", screen, chunks(short, _FEATURES_PER_BLOCK))

    large = [name for name, column in facts.items() if column.width > BUCKETS][:_STRONGEST]
    pairs = chain(_best(screened, _BY_COMPONENTS), _in_one_space(facts), combinations(large, 2))
    return list(
        dict.fromkeys(tuple(sorted(p, key=lambda f: (f not in histories, f))) for p in pairs)
    )


def _in_one_space(facts: Mapping[str, ColumnFacts]) -> Sequence[Name]:
    return likely_candidates({name: column.space for name, column in facts.items()})[:_BY_ID_SPACE]


def _best(screened: Iterable[Proposals], count: int) -> list[Name]:
    return [pair for _, pair in sorted((-z, pair) for z, pair in chain(*screened))[:count]]
