"""The source's rows outside the sample: how many may be learned from, and a reader of them."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from urllib.parse import unquote

import numpy as np

from lofar_spark.errors import InputError
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import FORMAT_VERSION, Record, RunRecord
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sampling.background import BARRED, BackgroundRule, class_column
from lofar_spark.sampling.readers import Readers
from lofar_spark.sampling.strata import Strata
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import ROW, Batch, Choose, Reader
from lofar_spark.scan.runner import analyze
from lofar_spark.sources.source import FILE

BACKGROUND_VERSION = 1
"""Raise it when a change would alter which rows are background, or what is counted in them."""

_USABLE, _ANY = 0, 1
_Counts = Counter[str | int]


class BackgroundTotals(Record):
    """`rows` counts each label's background. `files` are those to read, or None for all.

    `any_rows` counts the rows that are background for some label.
    """

    format_version: int = FORMAT_VERSION
    rows: dict[str, int]
    unread_rows: int
    files: tuple[str, ...] | None
    any_rows: int


@dataclass(frozen=True)
class BackgroundRows:
    """`folds` is for counts that are kept by fold. `reads_all_files` lifts `--learn-from N`."""

    run: RunFolder
    record: RunRecord
    sample: SampleRef
    readers: Callable[[], Readers]
    folds: int | None = None
    reads_all_files: bool = False

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.record, [Input.SAMPLE], BACKGROUND_VERSION, self.folds)

    @cached_property
    def rule(self) -> BackgroundRule:
        strata, config = Strata(self.record.label_names), self.record.config
        has_split, has_weights = bool(config.split), bool(config.weight)
        return BackgroundRule(
            self.sample, strata, has_split, has_weights, self.folds, config.held_out
        )

    @cached_property
    def totals(self) -> BackgroundTotals:
        limit, parts = self.record.config.learn_from, self.run.parts("background", BackgroundTotals)
        is_lifted = self.reads_all_files and isinstance(limit, int)
        key = self.fingerprint.key(self.record.feeder.name == "direct", *["all files"] * is_lifted)
        if not (totals := parts.read([key]).get(key)):
            totals = self._counted(limit if isinstance(limit, int) and not is_lifted else None)
            parts.write(key, totals)
        return totals

    def reader(self, names: Iterable[str], choose: Choose, more_keys: Sequence[str] = ()) -> Reader:
        """Reads these columns in the usable rows, with the keys that `choose` gives."""
        readers, files = self.readers(), frozenset(self.totals.files or ()) or None
        keys, recipes = [*readers.keys.of_all_rows(), *more_keys], readers.recipes(names)
        return readers.of_rows(keys, choose, recipes, where=readers.keys.usable(), files=files)

    def _counted(self, limit: int | None) -> BackgroundTotals:
        """With a limit, it takes the first files, in a seeded order, that hold so many rows."""
        keys, labels = self.readers().keys, self.record.label_names
        if limit and not keys.source.is_located:
            raise InputError(
                f"--learn-from {limit} takes whole Parquet files, but {keys.source.reason}.\n"
                "Give --learn-from all or sample, and read less with --where."
            )
        names = [*keys.of_all_rows(), *[FILE] * bool(limit)]
        reader = self.readers().of_rows(names, self.rule.classify, where=keys.usable())
        (by_file,) = analyze(keys.source.frame.sparkSession, reader, _RowsByFile(labels))
        files = sorted(by_file, key=lambda name: part_key(self.record.config.seed, name))
        ends = list(accumulate(by_file[name][_USABLE] for name in files))
        enough = bisect_left(ends, limit or np.inf) + 1
        read = sum((by_file[name] for name in files[:enough]), _Counts())
        sampled, sample = Counter[str](), self.sample.load()
        if files[enough:] and sample.files is not None:
            sampled.update(dict(zip(sample.facts.files, np.bincount(sample.files), strict=False)))
        return BackgroundTotals(
            rows={label: read[label] for label in labels},
            any_rows=read[_ANY],
            unread_rows=sum(by_file[name][_USABLE] - sampled[name] for name in files[enough:]),
            files=tuple(sorted(files[:enough])) if files[enough:] else None,
        )


@dataclass(eq=False)
class _RowsByFile(Analyzer[Mapping[str, _Counts]]):
    columns = ()
    labels: Sequence[str]

    def add(self, batch: Batch) -> Iterator[Piece]:
        allowed: dict[str | int, np.ndarray] = {
            label: batch.keys[class_column(label)] != BARRED for label in self.labels
        }
        allowed[_ANY] = np.logical_or.reduce(list(allowed.values()))
        counts = {name: int(np.count_nonzero(own)) for name, own in allowed.items()}
        yield 0, (unquote(batch.file or ""), counts | {_USABLE: len(batch.keys[ROW])})

    def merge(self, pieces: Iterator[tuple[str, dict[str | int, int]]]) -> Mapping[str, _Counts]:
        by_file: dict[str, _Counts] = defaultdict(Counter)
        for file, counts in pieces:
            by_file[file].update(counts)
        return by_file
