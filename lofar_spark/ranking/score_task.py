"""What a worker does to score one column alone."""

import os
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field

from lofar_spark.config.rank import RankSettings
from lofar_spark.estimator.results import FeatureScore, has_signal
from lofar_spark.metrics import Floats
from lofar_spark.runs.parts import Parts
from lofar_spark.runs.record import Doubt, Record
from lofar_spark.runs.sample import LostSampleError, Sample, SampleFacts, SampleRef
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.folds import folds_of
from lofar_spark.scan.batches import Failure
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.store.column import Column, Read, Unit


class Scored(Record):
    """A column's `result`, or the `error` that stopped it. Only results are stored.

    `by_weight_size` has, for each label, any clear gain from the size of a row's weights alone.
    `as_amount` is its result as a dense input, if it does better as one.
    """

    feature: str
    result: FeatureScore | None = None
    error: str | None = None
    source_vocabulary: int | None = None
    doubts: tuple[Doubt, ...] = ()
    as_amount: "Scored | None" = None
    by_weight_size: dict[str, float] = Field(default_factory=dict)
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    worker: str = ""


@dataclass(frozen=True)
class ScoreTask:
    """With `parts`, a worker stores each score under its name in `keys` as soon as it is done."""

    sample: SampleRef
    settings: RankSettings
    dense: frozenset[str] = frozenset()
    parts: Parts[Scored] | None = None
    keys: Mapping[str, str] = field(default_factory=dict)

    def __call__(self, unit: Unit, read: Read) -> Scored:
        (name,) = unit
        sample = self.sample.load()
        started, cpu_started = time.perf_counter(), time.process_time()
        try:
            found = self._score(name, read(name), sample)
        except (InputChangedError, LostSampleError, ImportError, OSError):
            raise
        except Exception as error:
            found = {"error": Failure.of(error).message}
        scored = Scored(
            feature=name,
            **found,
            seconds=time.perf_counter() - started,
            cpu_seconds=time.process_time() - cpu_started,
            worker=f"{socket.gethostname()}:{os.getppid()}",
        )
        if self.parts and scored.result:
            self.parts.write(self.keys[name], scored)
        return scored

    def _score(self, name: str, column: Column, sample: Sample) -> dict[str, Any]:
        # Imported here, since the driver has no use for the compiler.
        from lofar_spark.audit.doubts import as_amount, doubts_about, score_dense
        from lofar_spark.estimator.score import score_feature

        if name in self.dense:
            result, doubts = score_dense(name, column.numbers, sample)
            return {"result": result, "doubts": doubts}
        settings, format = self.settings, self.settings.format_of(name)
        rows, targets = rows_and_targets(sample, bool(settings.time or settings.split))
        folds = settings.folds and folds_of(sample, settings.folds)
        lists, values, distinct = column.lists, column.values, column.vocabulary
        result = score_feature(lists, rows, folds or targets, settings, column.background)
        sizes = (
            {} if lists.peaks is None else score_dense("", _filled(lists.peaks), sample)[0].labels
        )
        amount = as_amount(name, values, lists, result, sample)
        return {
            "result": result,
            "by_weight_size": {
                x: s.score for x, s in sizes.items() if has_signal(s.score, s.ne_se)
            },
            "source_vocabulary": distinct if sample.unsampled_rows else result.sample_vocabulary,
            "doubts": tuple(doubts_about(name, values, lists, format, result, sample)),
            "as_amount": amount and Scored(feature=name, result=amount[0], doubts=amount[1]),
        }


def _filled(peaks: Floats) -> Floats:
    """That a list is empty is the placeholder's signal, so it gets the usual size."""
    known = peaks[~np.isnan(peaks)]
    return np.where(np.isnan(peaks), np.median(known) if len(known) else 1, peaks)


def load_kernels() -> None:
    """Scores a few rows, so that processes that are forked from this one start with all loaded."""
    labels, roles = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], np.int8)
    facts = SampleFacts(input_rows=4, unlabelled={}, cutoffs={})
    sample = SampleRef(Sample(facts, {"label": labels}, roles, fingerprints=np.arange(4)))
    task = ScoreTask(sample, RankSettings(label=("label",)))
    task(("feature",), lambda _: Column({"numbers": np.array([1.0, 2, 1, 2])}))
