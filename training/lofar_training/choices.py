"""Which features a retrain is given: the top of a ranking, a random draw or a user's list."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.progress import log
from lofar_spark.runs.current import Results
from lofar_spark.runs.fingerprints import vocabulary_groups
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.plans import Resize, resizes_of
from lofar_spark.runs.record import Record
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, RANDOM, SELECTION
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.runs.selection import KeptNames, read_kept_names, selection_file
from lofar_spark.runs.shards import Shards
from lofar_training.config import FEWEST_SEEDS, RetrainConfig

_NAME_DIGITS = 6


class Choice(Record):
    """One row of `retrains.parquet`, before it is trained.

    `selection` names a selection by its goal or its file, and by a hash of what it keeps.
    """

    label: str
    method: str
    seed: int
    features: tuple[str, ...]
    selection: str | None = None
    resizes: Annotated[tuple[Resize, ...], BeforeValidator(lambda stored: stored or ())] = ()
    embedding_bytes: int | None = None

    @property
    def slot(self) -> tuple[str, str, int, int, str]:
        """A later choice replaces an earlier one of the same slot."""
        plan = part_key(self.features, self.resizes) if self.method == SELECTION else ""
        return self.label, self.method, len(self.features), self.seed, plan


def choices(shards: Shards, config: RetrainConfig) -> list[Choice]:
    """The sets to train. Each seed's references come first, so a cut-off sweep has figures."""
    counts = sorted({budget.count(len(shards.features)) for budget in config.budgets})
    results = Results(shards.run, shards.record)
    methods = (config.methods or (*_default_methods(results), RANDOM)) if counts else ()
    orders = {method: ranked_features(results, method) for method in methods if method != RANDOM}
    _note_large_budgets(counts, len(shards.features), orders)
    fixed = {DENSE_ONLY: (), ALL_FEATURES: shards.features}
    selected = [_selected(file, results) for file in config.selection]

    wanted: list[Choice] = []
    repeats = FEWEST_SEEDS if config.repeats == "auto" else config.repeats
    for seed in range(config.seed, config.seed + repeats):
        for label in shards.record.label_names:
            sets = list(fixed.items())
            for method in methods:
                order = random_order(shards, seed) if method == RANDOM else orders[method][label]
                sets += [(method, tuple(sorted(order[:count]))) for count in counts]
            wanted += [Choice(label=label, method=m, seed=seed, features=f) for m, f in sets]
            wanted += [one.model_copy(update={"label": label, "seed": seed}) for one in selected]
    return list(dict.fromkeys(wanted))


def still_true(shards: Shards, earlier: Iterable[Choice]) -> list[Choice]:
    """Leaves out the choices that a ranking, or the run's set of features, no longer makes."""
    results, known = Results(shards.run, shards.record), set(shards.features)

    def holds(choice: Choice) -> bool:
        chosen = set(choice.features)
        if choice.method in (DENSE_ONLY, SELECTION):
            return chosen <= known
        if choice.method == ALL_FEATURES:
            return chosen == known
        if choice.method == RANDOM:
            return chosen == set(random_order(shards, choice.seed)[: len(chosen)])
        return results.picks(choice.method, choice.label, choice.features)

    return [choice for choice in earlier if holds(choice)]


def ranked_features(results: Results, method: str) -> dict[str, list[str]]:
    """Each label's features, best first. A stale or damaged ranking is an error."""
    if method == INCREMENTAL:
        raise InputError(
            f"{INCREMENTAL} says only what is worth adding to your model, so its best features "
            f"are no set to train on.\nName another ranking, such as {JOINT}."
        )
    results.ranking(method)
    return {label: results.trainable_order(method, label) for label in results.record.label_names}


def random_order(shards: Shards, seed: int) -> list[str]:
    """Each seed has its own order, so the spread over seeds includes that of the draw."""
    return sorted(shards.features, key=lambda feature: part_key(seed, feature))


def _selected(file: str, results: Results) -> Choice:
    """A file of `--selection` as a choice, whose label and seed are still to be set."""
    kept = read_kept_names(file, "--selection", results.record.columns.features)
    features, name, size = _selected_features(file, kept, results), kept.file.name, None
    resizes: tuple[Resize, ...] = ()
    if selection := kept.selection:
        name, resizes = selection.request, resizes_of(selection.plan, set(features))
        # A user may have edited the list, which then says more than the stored bytes do.
        if {f for table in selection.plan for f in table.features} == set(kept.names):
            size = selection.bytes_kept
    groups = {tuple(f for f in g if f in features) for g in vocabulary_groups(results.record)}
    if unlike := [f for own in resizes if own.features not in groups for f in own.features]:
        raise InputError(
            f"{file} shrinks the tables of {listed(unlike)}, which the run shares in another way.\n"
            "Run lofar rank again with the selection's --tables, and then lofar prepare."
        )
    return Choice(
        label="",
        method=SELECTION,
        seed=0,
        features=features,
        selection=f"{name} #{part_key(features, resizes)[:_NAME_DIGITS]}",
        resizes=resizes,
        embedding_bytes=size,
    )


def _selected_features(file: str, kept: KeptNames, results: Results) -> tuple[str, ...]:
    """The kept features that the run has, as the run spells them."""
    record = results.record
    features = sorted(record.trainable)
    names = kept.names
    if not names:
        raise InputError(f"{file} names no features, so there is nothing to retrain.")
    if kept.file == selection_file(results.run):
        for stale in results.selection.left_out.values():
            log.warning("%s %s. Run lofar select again.", stale.subject, stale.problem)

    # `select` keeps the features that --tables lists but the run did not rank.
    tables = (*record.tables, *(kept.selection.tables if kept.selection else ()))
    in_tables = {feature for table in tables for feature in table.features}
    unranked = in_tables.difference(features).union(record.leaks)
    if left_out := unranked.intersection(names).difference(record.leaks):
        log.warning("%d selected features were not ranked, and are not retrained.", len(left_out))
    known, problems, chosen = Names(features, "feature"), Problems(), set()
    for name in names:
        if name not in unranked:
            with problems.collecting():
                chosen.add(known.one(name, file))
    problems.raise_any()
    return tuple(sorted(chosen))


def _default_methods(results: Results) -> list[str]:
    """The current rankings that can be pruned by. It warns of those that are left out."""
    for left_out in results.rankings.left_out.values():
        log.warning("%s", left_out.sentence(results.run))
    return [method for method in results.rankings.current if method != INCREMENTAL]


def _note_large_budgets(
    counts: list[int], features: int, orders: dict[str, dict[str, list[str]]]
) -> None:
    for count in counts:
        if count > features:
            note = "budget %d is above the run's %d features, so it is trained as all features."
            log.warning(note, count, features)
    for method, by_label in orders.items():
        ranked = min(map(len, by_label.values()))
        if ranked < min(counts[-1], features):
            log.warning("%s ranks only %d features, so its budgets stop there.", method, ranked)
