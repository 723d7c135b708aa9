"""`lofar-train retrain`: trains each chosen set from scratch, once, and tabulates the results."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import fmean, variance

import pyarrow as pa

from lofar_spark.metrics import Floats, ne_difference
from lofar_spark.progress import log
from lofar_spark.runs.column_files import is_whole, read_shard, write_column
from lofar_spark.runs.current import Results
from lofar_spark.runs.fingerprints import NETWORK_INPUTS
from lofar_spark.runs.parts import Parts
from lofar_spark.runs.rankings import estimated_rows
from lofar_spark.runs.record import FORMAT_VERSION, DamagedError, Record
from lofar_spark.runs.retrains import (
    ALL_FEATURES,
    DENSE_ONLY,
    RANDOM,
    RETRAIN_COLUMNS,
    with_fingerprint,
)
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_spark.runs.training_data import TrainingData
from lofar_spark.storage import Location
from lofar_spark.timing import Stopwatch, Timing, format_duration
from lofar_training.choices import Choice, still_true
from lofar_training.config import FEWEST_SEEDS, ModelConfig
from lofar_training.figures import HeldOut, cold_rows
from lofar_training.progressive import progressive_predictions
from lofar_training.task import TRAINER_VERSION, Task, outcomes_of
from lofar_training.trainer import Trainer
from lofar_training.workers import Workers

_HELD_OUT = (Split.VALIDATION, Split.TEST)
_MOST_SEEDS, _SMALL_ERROR = 10, 1e-4
"""In NE. Users decide on twice that, so a smaller error is worth no more training."""


class Retrain(Record):
    """A trained set. Its predictions are stored first, beside it, for paired differences."""

    format_version: int = FORMAT_VERSION
    timing: Timing


@dataclass(frozen=True)
class Sweep:
    shards: Shards
    workers: Workers
    model: ModelConfig

    def run(self, wanted: Sequence[Choice]) -> pa.Table:
        """Trains what is not stored. Returns `retrains.parquet`, with earlier sweeps' rows."""
        try:
            self.train(wanted)
        finally:
            # After an error the other workers may be gone, so this waits for none of them.
            if self.workers.rank == 0:
                self._tabulate(wanted)
        return self.workers.once(self.shards.run.read_retrains)

    def train(self, wanted: Sequence[Choice]) -> None:
        """Trains what is not stored, and reads no figure."""
        for label in self.shards.record.label_names:
            for split in Split:
                outcomes_of(self.shards, label, split)
        distinct: dict[str, Choice] = {}
        for choice in wanted:
            distinct.setdefault(self._task(choice).key, choice)
        stored = self.workers.once(lambda: self._stored(distinct))
        missing = [choice for key, choice in distinct.items() if key not in stored]
        log.info("%d sets to train, %d already trained", len(missing), len(distinct) - len(missing))

        seconds: dict[tuple[str, int], float] = {}
        for done, choice in enumerate(missing):
            at, left = f"{done + 1}/{len(missing)}", _time_left(missing[done:], seconds)
            log.info("retrain %s: %s, %s, %d features, seed %d%s", at, *choice.slot[:4], left)
            seconds[choice.method, len(choice.features)] = self._train(self._task(choice))

    def seeds_needed(self, trained: Sequence[Choice]) -> int:
        """Stein's two-stage rule: enough seeds to vary no more than the validation rows do."""
        by_set: dict[tuple[object, ...], list[tuple[float, float]]] = {}
        for (label, _), alike in groupby(trained, key=lambda c: (c.label, c.seed)):
            outcomes = self.shards.measured(label, Split.VALIDATION).outcomes
            losses = {c: outcomes.losses(self.predictions(c)[Split.VALIDATION]) for c in alike}
            full = next(own for choice, own in losses.items() if choice.method == ALL_FEATURES)
            for choice, own in losses.items():
                if choice.method not in (DENSE_ONLY, RANDOM):
                    name = choice.label, choice.features, choice.resizes, choice.method
                    by_set.setdefault(name, []).append(ne_difference(own, full, outcomes))
        ratios = (
            variance(lost for lost, _ in own) / max(fmean(e for _, e in own), _SMALL_ERROR) ** 2
            for own in by_set.values()
        )
        return min(max(math.ceil(max(ratios)), FEWEST_SEEDS), _MOST_SEEDS)

    def predictions(self, choice: Choice) -> dict[Split, Floats]:
        """Those of a trained set, on the held-out rows."""
        file = self._predictions_file(self._task(choice).key)
        return {split: read_shard(file, i).to_numpy() for i, split in enumerate(_HELD_OUT)}

    @property
    def _parts(self) -> Parts[Retrain]:
        return self.shards.run.parts("retrains", Retrain)

    def _stored(self, keys: Iterable[str]) -> dict[str, Retrain]:
        """The retrains under these keys whose record and predictions are both whole."""
        return {
            key: retrain
            for key, retrain in self._parts.read(keys).items()
            if is_whole(self._predictions_file(key), len(_HELD_OUT))
        }

    def _task(self, choice: Choice) -> Task:
        chosen = frozenset(choice.features)
        return Task(
            self.shards, self.workers, self.model, choice.label, chosen, choice.seed, choice.resizes
        )

    def _predictions_file(self, key: str) -> Location:
        return self._parts.folder / f"{key}.arrow"

    def _train(self, task: Task) -> float:
        """Returns the seconds that it took."""
        stopwatch = Stopwatch()
        trainer = Trainer(task)
        measured = [self.shards.measured(task.label, split) for split in _HELD_OUT]
        if self.shards.record.config.refresh:
            predictions = progressive_predictions(trainer, measured)
        else:
            trainer.fit()
            predictions = list(map(trainer.predict, _HELD_OUT, measured))
        result = Retrain(timing=self.workers.elapsed(stopwatch))

        def store() -> None:
            write_column(self._predictions_file(task.key), pa.float64(), map(pa.array, predictions))
            self._parts.write(task.key, result)

        self.workers.once(store)
        return result.timing.wall_seconds

    def _tabulate(self, wanted: Sequence[Choice]) -> None:
        """Rebuilds the file from the stored results that match the present run and model."""
        try:
            earlier = list(map(Choice.model_validate, self.shards.run.read_retrains().to_pylist()))
            is_damaged = False
        except DamagedError:
            log.warning("retrains.parquet was damaged, and now holds only this sweep's rows.")
            earlier, is_damaged = [], True
        by_slot = {choice.slot: choice for choice in [*still_true(self.shards, earlier), *wanted]}
        keys = {choice: self._task(choice).key for choice in by_slot.values()}
        results = self._stored(set(keys.values()))
        trained = sorted((c for c in keys if keys[c] in results), key=lambda c: (c.label, c.seed))

        rankings = Results(self.shards.run, self.shards.record).rankings.current.values()
        table_rows = estimated_rows(rankings, self.shards.features)
        rows, cold = [], cold_rows(self.shards) if trained else {}
        by_label = {x: HeldOut.of(self.shards, x, cold) for x in {c.label for c in trained}}
        for (label, _), alike in groupby(trained, key=lambda c: (c.label, c.seed)):
            choices = list(alike)
            references = {
                choice.method: self.predictions(choice)
                for choice in choices
                if choice.method in (DENSE_ONLY, ALL_FEATURES)
            }
            for choice in sorted(choices, key=lambda c: c.slot):
                timing = results[keys[choice]].timing
                size = choice.embedding_bytes if choice.selection else None
                tables = self.shards.tables_of(choice.features, table_rows)
                rows.append(
                    choice.model_dump()
                    | by_label[label].figures(self.predictions(choice), references)
                    | {
                        "budget": len(choice.features),
                        "embedding_bytes": size or sum(table.bytes for _, table in tables),
                        "seconds": timing.wall_seconds,
                        "gpu_seconds": timing.gpu_seconds,
                    }
                )
        if left := {choice.slot for choice in earlier} - {choice.slot for choice in trained}:
            log.info("%d earlier rows are removed, since they are stale or damaged", len(left))
        if rows or earlier or is_damaged:
            own = "retrains", TRAINER_VERSION, self.model.identity()
            fingerprint = self.shards.fingerprint(NETWORK_INPUTS, *own)
            table = with_fingerprint(pa.Table.from_pylist(rows, RETRAIN_COLUMNS), fingerprint)
            test_rows = {label: len(by_label[label].test.positive) for label in sorted(by_label)}
            seen = TrainingData.of(self.shards, self.model.max_epochs, self.model.sees_matches)
            seen = seen.model_copy(update={"test_rows": test_rows})
            self.shards.run.write_retrains(seen.attached_to(table))


def _time_left(choices: Sequence[Choice], seconds: Mapping[tuple[str, int], float]) -> str:
    """A model takes as long as its like did, or else as the slowest that had any features."""
    if not any(features for _, features in seconds):
        return ""
    slowest = max(seconds.values())
    left = sum(seconds.get((choice.method, len(choice.features)), slowest) for choice in choices)
    return f" (about {format_duration(left)} left)"


def remove_outdated_rows(shards: Shards, method: str) -> None:
    """Removes the rows of `retrains.parquet` whose sets this method's ranking no longer picks."""
    results = Results(shards.run, shards.record)
    try:
        table = results.stored_retrains()
    except DamagedError:
        return  # Every reader names the file, and the next sweep replaces it.
    keep = [
        row["method"] != method or results.picks(method, row["label"], row["features"])
        for row in table.to_pylist()
    ]
    if not all(keep):
        log.warning("%s picks other features now. Run lofar-train retrain again.", method)
        shards.run.write_retrains(table.filter(keep))
