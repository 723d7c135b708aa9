"""Whether stated costs are right, over many generated logs. docs/reference/cost.md has the results.

The truth is the cost to a model that learns each ID's effect from the log's own rows, as well as
they allow. It is computed on fresh rows, from their true chances of a click.
"""

from collections.abc import Collection
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import typer
from pydantic import BaseModel

from benchmarks.in_memory import LABEL, InMemory
from benchmarks.weak_logs import WeakLogs
from lofar_spark.estimator.results import has_signal
from lofar_spark.runs.parts import Parts
from lofar_spark.storage import Location
from lofar_spark.terminal import print_table
from tests.made_runs import searched_run, select, table

_ROWS, _SAMPLE_ROWS = 2_000_000, 100_000
_LIMITS = {"--max-loss 0.05%": 0.0005, "--max-loss 0.02%": 0.0002}
_STEPS_IN_A_LIMIT, _MORE_BYTES = 2000, 1.25


class Plan(BaseModel):
    """`bytes_over_best` is for `--max-loss`. A plan `wants_rows` if it says that it needs more."""

    truth: float
    low: float
    high: float
    bytes_over_best: float | None
    wants_rows: bool


class Outcome(BaseModel):
    plans: dict[str, Plan]
    noise: int
    clear_noise: int


@dataclass(frozen=True)
class Truth:
    logs: WeakLogs

    def rise(self, kept: Collection[str]) -> float:
        whole = self.logs.gain_of(self.logs.useful)
        return (whole - self.logs.gain_of(kept)) / (1 - whole)

    def fewest_bytes(self, sizes: dict[str, int], limit: float) -> int:
        """A knapsack by dynamic programming, since the costs of faint features add up."""
        useful, freed = self.logs.useful, np.zeros(_STEPS_IN_A_LIMIT + 1)
        for name in useful:
            cost = max(round(self.rise(set(useful) - {name}) / limit * _STEPS_IN_A_LIMIT), 1)
            if cost <= _STEPS_IN_A_LIMIT:
                freed[cost:] = np.maximum(freed[cost:], freed[:-cost] + sizes[name])
        return sum(sizes[name] for name in useful) - int(freed[-1])


def case(seed: int) -> tuple[WeakLogs, str]:
    """Sessions need a split that keeps them together."""
    split = ("random", "group", "time")[seed % 3]
    logs = WeakLogs(
        _ROWS,
        weak=20,
        noise=8,
        repeats=4,
        rate=(0.3, 0.1, 0.3, 0.03, 0.005)[seed % 5],
        spread=2.0,
        largest_vocabulary=(300, 3000)[seed % 7 == 0],
        lists=seed % 2 == 1,
        sessions=split != "random" and seed % 4 < 2,
        seed=seed,
    )
    return logs, split


def outcome(seed: int) -> Outcome:
    logs, split = case(seed)
    rows = pa.concat_tables(logs.tables())
    result = InMemory(rows, _SAMPLE_ROWS, split).search([own.name for own in logs.features])
    truth, sizes = Truth(logs.learned_from(rows)), {f.name: f.rows for f in logs.features}
    goals = {"--budget 12": {"budget": 12}, "--max-bytes 40%": {"max_bytes": "40%"}}
    goals |= {name: {"max_loss": name.split()[1]} for name in _LIMITS}
    plans = {}
    with TemporaryDirectory() as folder:
        run = searched_run(folder, {LABEL: result}, [table(*size) for size in sizes.items()])
        for name, goal in goals.items():
            selection = select(run, **goal)
            low, high = selection.labels[LABEL].ne_rise.interval
            best = truth.fewest_bytes(sizes, _LIMITS[name]) if name in _LIMITS else None
            plans[name] = Plan(
                truth=truth.rise(selection.keep),
                low=low,
                high=high,
                bytes_over_best=best and selection.bytes_kept / best,
                wants_rows=any("times as many" in warning for warning in selection.warnings),
            )
    noise = [entry for entry in result.entries if entry.feature.startswith("noise")]
    clear = sum(has_signal(entry.score, entry.ne_se) for entry in noise)
    return Outcome(plans=plans, noise=len(noise), clear_noise=clear)


def _stored(parts: Parts[Outcome], seed: int) -> Outcome:
    if not (found := parts.read([str(seed)]).get(str(seed))):
        parts.write(str(seed), found := outcome(seed))
    return found


def _line(name: str, plans: list[Plan]) -> list[str]:
    places = [np.searchsorted([own.low, own.high], own.truth) for own in plans]
    below, within, above = np.bincount(places, minlength=3).tolist()
    line = [name, str(within), str(below), str(above)]
    if name not in _LIMITS:
        return [*line, "", "", ""]
    exceeded = sum(own.truth > _LIMITS[name] for own in plans)
    large = [own for own in plans if own.bytes_over_best > _MORE_BYTES]
    return [*line, *map(str, (exceeded, len(large), sum(own.wants_rows for own in large)))]


def main(cases: int = 105, first: int = 0, work: Path = Path("runs/intervals")) -> None:
    """A study that is stopped goes on."""
    with ProcessPoolExecutor() as pool:
        stored = partial(_stored, Parts(Location.parse(work.absolute()), Outcome))
        outcomes = list(pool.map(stored, range(first, first + cases)))
    print_table(
        [
            *(f"Of {cases}", ">truth within", ">below", ">above", ">over the limit"),
            *(f">over {_MORE_BYTES} times the fewest bytes", ">of those, asks for rows"),
        ],
        [_line(name, [own.plans[name] for own in outcomes]) for name in outcomes[0].plans],
    )
    clear, noise = (sum(getattr(own, n) for own in outcomes) for n in ("clear_noise", "noise"))
    print(f"{clear} of {noise} noise features were called clear.")


if __name__ == "__main__":
    typer.run(main)
