"""Which features a retrain is given: the top of a ranking, a random draw or a user's list."""

import json
from collections.abc import Iterable

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError, Problems
from lofar_spark.progress import log
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import Record
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, RANDOM, SELECTION
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.runs.shards import Shards
from lofar_spark.storage import Location
from lofar_training.config import RetrainConfig


class Choice(Record):
    """One row of `retrains.parquet`, before it is trained."""

    label: str
    method: str
    seed: int
    features: tuple[str, ...]

    @property
    def slot(self) -> tuple[str, str, int, int]:
        return self.label, self.method, len(self.features), self.seed


def choices(shards: Shards, config: RetrainConfig) -> list[Choice]:
    """All that a sweep asks for. A seed's references come first, so any part of it is of use."""
    counts = sorted({budget.count(len(shards.features)) for budget in config.budgets})
    methods = (config.methods or (*_prunable(shards), RANDOM)) if counts else ()
    orders = {method: ranked_features(shards, method) for method in methods if method != RANDOM}
    _note_large_budgets(counts, len(shards.features), orders)
    fixed = {DENSE_ONLY: (), ALL_FEATURES: shards.features}
    if config.selection is not None:
        fixed[SELECTION] = read_selection(config.selection, shards)

    wanted: list[Choice] = []
    for seed in range(config.seed, config.seed + config.repeats):
        for label in shards.record.label_names:
            sets = list(fixed.items())
            for method in methods:
                order = random_order(shards, seed) if method == RANDOM else orders[method][label]
                sets += [(method, tuple(sorted(order[:count]))) for count in counts]
            wanted += [Choice(label=label, method=m, seed=seed, features=f) for m, f in sets]
    return list(dict.fromkeys(wanted))


def still_true(shards: Shards, earlier: Iterable[Choice]) -> list[Choice]:
    """Leaves out the choices that a ranking, or the run's set of features, no longer makes."""
    orders = {method: ranked_features(shards, method) for method in _prunable(shards)}
    known = set(shards.features)

    def holds(choice: Choice) -> bool:
        chosen = set(choice.features)
        if choice.method in (DENSE_ONLY, SELECTION):
            return chosen <= known
        if choice.method == ALL_FEATURES:
            return chosen == known
        if choice.method == RANDOM:
            return chosen == set(random_order(shards, choice.seed)[: len(chosen)])
        return chosen == set(orders.get(choice.method, {}).get(choice.label, [])[: len(chosen)])

    return [choice for choice in earlier if holds(choice)]


def ranked_features(shards: Shards, method: str) -> dict[str, list[str]]:
    """Each label's features, best first, without those that have left the run since."""
    if method == INCREMENTAL:
        raise InputError(
            f"{INCREMENTAL} says only what is worth adding to your model, so its best features "
            f"are no set to train on.\nName another ranking, such as {JOINT}."
        )
    ranking, known = shards.run.read_ranking(method), set(shards.features)
    return {
        label: [feature for feature in ranking.of(label)["feature"] if feature in known]
        for label in shards.record.label_names
    }


def random_order(shards: Shards, seed: int) -> list[str]:
    """Another for each seed, so the spread over seeds includes the luck of the draw."""
    return sorted(shards.features, key=lambda feature: part_key(seed, feature))


def read_selection(file: str, shards: Shards) -> tuple[str, ...]:
    """Reads `keep` from a `selection.json`, or a text file with one name on each line."""
    location = Location.parse(file)
    if not location.info().is_file:
        raise InputError(f"there is no file at {file}.")
    tabled = {feature for table in shards.record.tables for feature in table.features}
    try:
        text = location.read_bytes().decode("utf-8-sig")
        if location.name.lower().endswith(".json"):
            document = json.loads(text)
            names = document["keep"] if isinstance(document, dict) else document
            if isinstance(document, dict):
                tabled.update(f for table in document.get("tables", ()) for f in table["features"])
        else:
            names = [line for line in text.splitlines() if line.strip()]
    except (ValueError, KeyError, TypeError):
        names = None
    if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise InputError(
            f"{file} names no features.\n"
            "Give a selection.json, or UTF-8 text with one name on each line."
        )

    # `select` keeps the features that --tables lists but the run did not rank.
    unranked = tabled - set(shards.features)
    if left_out := unranked.intersection(names):
        log.warning("%d selected features were not ranked, and are not retrained.", len(left_out))
    known, problems, chosen = Names(shards.features, "feature"), Problems(), set()
    for name in names:
        if name not in unranked:
            with problems.collecting():
                chosen.add(known.one(name, file))
    problems.raise_any()
    return tuple(sorted(chosen))


def _prunable(shards: Shards) -> list[str]:
    return [method for method in shards.run.methods() if method != INCREMENTAL]


def _note_large_budgets(
    counts: list[int], features: int, orders: dict[str, dict[str, list[str]]]
) -> None:
    for count in counts:
        if count > features:
            log.warning(
                "budget %d is above the run's %d features, so it is trained as all features.",
                *(count, features),
            )
    for method, by_label in orders.items():
        ranked = min(map(len, by_label.values()))
        if ranked < min(counts[-1], features):
            log.warning("%s ranks only %d features, so its budgets stop there.", method, ranked)
