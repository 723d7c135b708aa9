"""Runs a method under each of its settings, stores each search, and chooses among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, TypeVar

from lofar_spark.runs.parts import part_key
from lofar_spark.runs.rankings import best_first
from lofar_spark.runs.record import FORMAT_VERSION, Record
from lofar_spark.timing import Stopwatch, Timing
from lofar_training.config import Budget
from lofar_training.methods.base import Importances, Method
from lofar_training.task import Task
from lofar_training.trainer import Trainer

R = TypeVar("R", bound=Record)


class Search(Record):
    """One run of a method, for one label."""

    format_version: int = FORMAT_VERSION
    scores: Importances
    timing: Timing
    hardware: str

    @property
    def rows(self) -> list[Mapping[str, Any]]:
        return best_first({"feature": f, "score": s} for f, s in self.scores.by_feature.items())

    def top(self, count: int) -> list[str]:
        return [row["feature"] for row in self.rows[:count]]

    @property
    def kept(self) -> list[str]:
        """The set that a method which predicts its NE chose for itself."""
        return self.top(self.scores.notes["kept"])

    @property
    def predicted_ne(self) -> float:
        return float(self.scores.notes["predicted_ne"])


class Check(Record):
    """The validation NE of a set of features that tuning tried."""

    format_version: int = FORMAT_VERSION
    validation_ne: float
    timing: Timing


def tuned(task: Task, name: str, trials: Sequence[Method], budgets: Sequence[Budget]) -> Search:
    """Returns the search whose best features retrain to the lowest validation NE."""
    searches = [searched(task, name, method) for method in trials]
    if len(searches) == 1:
        return searches[0]

    checks: dict[frozenset[str], Check] = {}
    validation_nes = []
    for search in searches:
        sets = [frozenset(search.top(budget.count(len(task.chosen)))) for budget in budgets]
        checks |= {chosen: _check(replace(task, chosen=chosen)) for chosen in sets}
        validation_nes.append(fmean(checks[chosen].validation_ne for chosen in sets))

    best = searches[validation_nes.index(min(validation_nes))]
    tried = [
        {"settings": method.model_dump(), "validation_ne": ne}
        for method, ne in zip(trials, validation_nes, strict=True)
    ]
    return _with_total_timing(best, tried, [*searches, *checks.values()])


def swept(task: Task, name: str, trials: Sequence[Method], tolerance: float) -> Search:
    """The search that keeps the fewest features, of those that predict an NE near the lowest.

    Nothing is retrained. A single setting is expanded to a range of penalties around it.
    """
    trials = trials[0].ladder(task) if len(trials) == 1 else trials
    searches = [searched(task, name, method) for method in trials]
    limit = min(search.predicted_ne for search in searches) + tolerance
    near = (search for search in searches if search.predicted_ne <= limit)
    best = min(near, key=lambda search: (len(search.kept), search.predicted_ne))
    tried = [
        {"settings": method.model_dump(), "validation_ne": search.predicted_ne, "keep": search.kept}
        for method, search in zip(trials, searches, strict=True)
    ]
    return _with_total_timing(best, tried, searches)


def _with_total_timing(
    best: Search, tried: list[dict[str, Any]], work: Sequence[Search | Check]
) -> Search:
    notes = best.scores.notes | {"trials": tried, "search_cpu_seconds": best.timing.cpu_seconds}
    return Search(
        scores=best.scores.model_copy(update={"notes": notes}),
        timing=sum((piece.timing for piece in work), Timing()),
        hardware=best.hardware,
    )


def searched(task: Task, name: str, method: Method) -> Search:
    def run(stopwatch: Stopwatch) -> Search:
        scores = method.score(task)
        scores.notes["settings"] = method.model_dump()
        timing = task.workers.elapsed(stopwatch)
        return Search(scores=scores, timing=timing, hardware=task.workers.hardware)

    key = part_key(task.key, name, method.version, method.identity())
    return _read_or_compute(task, "searches", Search, key, run)


def _check(task: Task) -> Check:
    def run(stopwatch: Stopwatch) -> Check:
        return Check(validation_ne=Trainer(task).fit(), timing=task.workers.elapsed(stopwatch))

    return _read_or_compute(task, "checks", Check, task.key, run)


def _read_or_compute(
    task: Task, kind: str, record: type[R], key: str, compute: Callable[[Stopwatch], R]
) -> R:
    parts = task.shards.run.parts(kind, record)
    result = task.workers.once(lambda: parts.read([key]).get(key))
    if result is None:
        result = compute(Stopwatch())
        task.workers.once(partial(parts.write, key, result))
    return result
