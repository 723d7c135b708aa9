"""What a worker does with one feature."""

import os
import socket
import time
import traceback
from dataclasses import dataclass

import pyarrow as pa

from lofar_spark.config.rank import RankSettings
from lofar_spark.errors import InputError
from lofar_spark.estimator.results import FeatureScore
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.record import Record
from lofar_spark.runs.sample import SampleRef
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.folds import folds_of
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.sources.text.typed_text import apparent_separator, looks_like_amounts
from lofar_spark.store.feeders import Read, Unit


class Scored(Record):
    """A feature's `result`, or the `error` that stopped it. Only results are stored."""

    feature: str
    result: FeatureScore | None = None
    error: str | None = None
    apparent_separator: str | None = None
    looks_like_amounts: bool = False
    seconds: float
    cpu_seconds: float
    worker: str


@dataclass(frozen=True)
class ScoreTask:
    sample: SampleRef
    settings: RankSettings
    parts: Parts[Scored] | None
    recipe: str

    def __call__(self, unit: Unit, read: Read) -> Scored:
        # Imported here, since the driver has no use for the compiler.
        from lofar_spark.columns.id_lists import id_lists
        from lofar_spark.estimator.score import score_feature

        (feature,) = unit
        settings = self.settings
        sample = self.sample.load()
        rows, targets = rows_and_targets(sample, bool(settings.time or settings.split))
        folds = settings.folds and folds_of(sample, settings.folds)
        started, cpu_started = time.perf_counter(), time.process_time()
        result = error = separator = None
        is_amounts = False
        try:
            column = read(feature)
            separator = None if settings.list_separator else apparent_separator(column)
            is_amounts = looks_like_amounts(column)
            lists = id_lists(column, settings.list_separator, settings.list_cap)
            result = score_feature(lists, rows, folds or targets, settings)
        except (InputChangedError, ImportError):
            raise
        except Exception as failure:
            error = _described(failure)
        scored = Scored(
            feature=feature,
            result=result,
            error=error,
            apparent_separator=separator,
            looks_like_amounts=is_amounts,
            seconds=time.perf_counter() - started,
            cpu_seconds=time.process_time() - cpu_started,
            worker=f"{socket.gethostname()}:{os.getppid()}",
        )
        if self.parts and result:
            self.parts.write(part_key(self.recipe, feature), scored)
        return scored


def _described(failure: Exception) -> str:
    """Other errors' messages may quote raw IDs, so only their kind and place are kept."""
    if isinstance(failure, InputError):
        return str(failure)
    if isinstance(failure, OSError | MemoryError | pa.ArrowCapacityError):
        return f"{type(failure).__name__}: {str(failure).strip()}"
    return f"{type(failure).__name__} in {traceback.extract_tb(failure.__traceback__)[-1].name}"
