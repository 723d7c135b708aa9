"""`lofar-train rank`: runs each method for each label, and writes the common ranking file."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import TypeVar

from lofar_spark.config.file import validated
from lofar_spark.errors import InputError, Problems, listed, suggestion
from lofar_spark.progress import log
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.rankings import Provenance, Ranking, best_first
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.runs.shards import Shards, Split
from lofar_spark.timing import Stopwatch, Timing
from lofar_training.choices import ranked_features
from lofar_training.config import Budget, ModelConfig, TrainRankConfig
from lofar_training.methods import METHODS
from lofar_training.methods.base import Method, Scores
from lofar_training.retraining import forget_outdated
from lofar_training.task import Task, outcomes_of
from lofar_training.trainer import Trainer
from lofar_training.workers import Workers

R = TypeVar("R", bound=Record)


class Search(Record):
    """One run of a method, for one label."""

    format_version: int = FORMAT_VERSION
    scores: Scores
    timing: Timing
    hardware: str

    @property
    def rows(self) -> list[dict[str, object]]:
        scored = self.scores.by_feature.items()
        return [dict(row) for row in best_first({"feature": f, "score": s} for f, s in scored)]


class Check(Record):
    """The validation NE of a set of features that tuning tried."""

    format_version: int = FORMAT_VERSION
    validation_ne: float
    timing: Timing


def rank(
    shards: Shards, workers: Workers, model: ModelConfig, config: TrainRankConfig
) -> list[Ranking]:
    trials = _trials(config)
    suffix, candidates = workers.once(lambda: _candidates(shards, config))
    for label in candidates:
        for split in (Split.TRAIN, Split.VALIDATION):
            outcomes_of(shards, label, split)

    rankings = []
    for name in dict.fromkeys(config.methods):
        searches = {}
        for label, features in candidates.items():
            log.info("%s: ranking %d features by %s", label, len(features), name)
            task = Task(shards, workers, model, label, frozenset(features), config.seed)
            searches[label] = _tuned(task, name, trials[name], config.tuning_budgets)
            for warning in searches[label].scores.warnings:
                log.warning("%s, label %r: %s", name, label, warning)
        rankings.append(_ranking(name + suffix, METHODS[name], searches))
        workers.once(lambda: shards.run.write_ranking(rankings[-1]))
        workers.once(lambda: forget_outdated(shards))
    return rankings


def _trials(config: TrainRankConfig) -> dict[str, list[Method]]:
    """Each method under each of its settings. All are checked before any is run."""
    problems, trials = Problems(), {}
    for name in [*config.methods, *config.settings]:
        with problems.collecting():
            if name not in METHODS:
                hint = suggestion(name, METHODS) or f" It has {listed(METHODS)}."
                raise InputError(f"lofar-train has no method {name!r}.{hint}")
            place = f"train_rank.settings.{name}"
            settings = config.settings.get(name, ({},))
            trials[name] = [validated(METHODS[name], keys, place) for keys in settings]
    problems.raise_any()
    return trials


def _candidates(shards: Shards, config: TrainRankConfig) -> tuple[str, dict[str, Sequence[str]]]:
    """What a staged ranking adds to its name, and each label's features."""
    labels, stage = shards.record.label_names, config.candidates
    if stage is None:
        return "", dict.fromkeys(labels, shards.features)
    count = min(stage.budget.count(len(shards.features)), len(shards.features))
    orders = ranked_features(shards, stage.method)
    return f"@{stage.method}-{count}", {label: order[:count] for label, order in orders.items()}


def _tuned(task: Task, name: str, trials: list[Method], budgets: Sequence[Budget]) -> Search:
    """The search whose best features retrain to the lowest validation NE, at the cost of all."""
    searches = [_search(task, name, method) for method in trials]
    if len(searches) == 1:
        return searches[0]

    checks: dict[frozenset[str], Check] = {}
    validation_nes = []
    for search in searches:
        order = [str(row["feature"]) for row in search.rows]
        sets = [frozenset(order[: budget.count(len(order))]) for budget in budgets]
        checks |= {chosen: _check(replace(task, chosen=chosen)) for chosen in sets}
        validation_nes.append(fmean(checks[chosen].validation_ne for chosen in sets))

    best = searches[validation_nes.index(min(validation_nes))]
    tried = [
        {"settings": method.model_dump(), "validation_ne": ne}
        for method, ne in zip(trials, validation_nes, strict=True)
    ]
    notes = best.scores.notes | {"trials": tried, "search_cpu_seconds": best.timing.cpu_seconds}
    timings = [search.timing for search in searches] + [check.timing for check in checks.values()]
    return Search(
        scores=best.scores.model_copy(update={"notes": notes}),
        timing=sum(timings, Timing()),
        hardware=best.hardware,
    )


def _search(task: Task, name: str, method: Method) -> Search:
    def run() -> Search:
        stopwatch = Stopwatch()
        scores = method.score(task)
        notes = scores.notes | {"settings": method.model_dump()}
        return Search(
            scores=scores.model_copy(update={"notes": notes}),
            timing=task.workers.elapsed(stopwatch),
            hardware=task.workers.hardware,
        )

    key = part_key(task.key, name, method.version, method)
    return _stored(task.workers, task.shards.run.parts("searches", Search), key, run)


def _check(task: Task) -> Check:
    def run() -> Check:
        stopwatch = Stopwatch()
        return Check(validation_ne=Trainer(task).fit(), timing=task.workers.elapsed(stopwatch))

    return _stored(task.workers, task.shards.run.parts("checks", Check), task.key, run)


def _stored(workers: Workers, parts: Parts[R], key: str, compute: Callable[[], R]) -> R:
    result = workers.once(lambda: parts.read([key]).get(key))
    if result is None:
        result = compute()
        workers.once(partial(parts.write, key, result))
    return result


def _ranking(name: str, method: type[Method], searches: dict[str, Search]) -> Ranking:
    provenance = Provenance(
        method=name,
        timing=sum((search.timing for search in searches.values()), Timing()),
        hardware=", ".join(sorted({search.hardware for search in searches.values()})),
        interaction_aware=method.interaction_aware,
        needs_training=True,
        notes={label: search.scores.notes for label, search in searches.items()},
    )
    return Ranking.in_order(provenance, {label: search.rows for label, search in searches.items()})
