"""Draws the stratified sample (the paper's stage 1). No feature column comes to the driver."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.config.rank import MAX_SAMPLE_ROWS, SampleSettings
from lofar_spark.errors import InputError
from lofar_spark.metrics import Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.sample import (
    RowGroups,
    Sample,
    SampleFacts,
    segment_column,
    trials_column,
    value_column,
)
from lofar_spark.sampling.keys import CHECKS, RowKeys
from lofar_spark.sampling.periods import periods_of
from lofar_spark.sampling.quotas import Quotas, favouring_positives, proportional
from lofar_spark.sampling.readers import Readers
from lofar_spark.sampling.row_groups import draw_row_groups
from lofar_spark.sampling.splits import assign_roles
from lofar_spark.sampling.strata import Strata
from lofar_spark.sampling.stratum_counts import RowsByStratum, StratumCounts, checked_counts
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import ROW, Batch, joined, taken
from lofar_spark.scan.runner import analyze
from lofar_spark.sources.source import FILE, POSITION

_LARGEST_HASH = 2**63 - 1
_UNSTABLE = "the input gives other rows each time it is read. Store it first."

_Cutoffs = dict[int, int]
_Drawn = tuple[Arrays, list[str]]
"""Rows' keys, and the names of the files that their `FILE` numbers."""


def draw_sample(readers: Readers, settings: SampleSettings) -> Sample:
    keys, groups = readers.keys, None
    if settings.sample_by == "row_group":
        groups = draw_row_groups(keys, None if settings.sample == "all" else settings.sample)
    return _Draw(readers, groups, settings).sample()


@dataclass(frozen=True)
class _Draw:
    readers: Readers
    groups: RowGroups | None
    settings: SampleSettings

    def sample(self) -> Sample:
        keys, settings = self.readers.keys, self.settings
        size = MAX_SAMPLE_ROWS if settings.sample == "all" else settings.sample
        # If every row will be needed, one pass serves both to count and to draw.
        is_small = (keys.source.max_rows or math.inf) <= size
        names = keys.names if is_small else ["stratum", CHECKS]
        reader = self.readers.of_rows(names, dict, groups=self.groups)
        analyzers = [RowsByStratum(), *[_UsableRows(keys.strata)] * is_small]
        cells, *drawn = analyze(keys.source.frame.sparkSession, reader, *analyzers)
        counts = checked_counts(cells, keys)
        if (labelled := sum(counts.strata.values())) <= size:
            rows = drawn[0] if drawn else self._within(dict.fromkeys(counts.strata, 1.0))
            return self._as_sample(rows, counts, cutoffs={})
        if settings.sample == "all":
            raise InputError(
                f"--sample all would take {labelled:,} rows, and the limit is {size:,}.\n"
                "Give a number of rows, or choose fewer with --where."
            )
        # Only the rows left out undo the favouring in an ID's counts, so all must be read.
        quotas = proportional(counts.strata, size)
        if settings.learn_from == "all":
            quotas = favouring_positives(counts.strata, size, keys.strata)
        rows, cutoffs = self._lowest_hashes(counts, {(s,): n for s, n in quotas.rows.items()})
        has_repeats = keys.key and len(np.unique(rows[0]["identity"])) < len(rows[0]["identity"])
        if has_repeats and settings.learn_from not in (None, "sample"):
            # A key between the cutoffs of two strata would bring only its rows of one label, and
            # its `fit` rows would then give away the label of its `score` rows. So this draws a
            # cluster sample, in which all strata have one cutoff.
            rows, cutoffs = self._lowest_hashes(counts, {tuple(counts.strata): size})
            return self._as_sample(rows, counts, cutoffs)
        return self._as_sample(rows, counts, cutoffs, quotas)

    def _lowest_hashes(
        self, counts: StratumCounts, quotas: dict[tuple[int, ...], int]
    ) -> tuple[_Drawn, _Cutoffs]:
        """Takes each set of strata's quota of rows, and returns them with each stratum's cutoff."""
        # Rows that share a key make a count vary more, so each try allows more deviations.
        for margin in (6.0 * 8**attempt for attempt in count()):
            shares: dict[int, float] = {}
            for strata, quota in quotas.items():
                wanted = quota + margin * (math.sqrt(quota) + 3)
                shares |= dict.fromkeys(strata, wanted / sum(counts.strata[s] for s in strata))
            rows, files = self._within(shares)
            hashes = {
                strata: np.sort(rows["identity"][np.isin(rows["stratum"], strata, kind="sort")])
                for strata in quotas
            }
            if all(len(hashes[strata]) >= quota for strata, quota in quotas.items()):
                break
            if min(shares.values()) >= 1:
                raise InputError(_UNSTABLE)
        cutoffs = {s: int(hashes[own][quota - 1]) for own, quota in quotas.items() for s in own}
        return (_up_to(cutoffs, rows), files), cutoffs

    def _within(self, shares: dict[int, float]) -> _Drawn:
        """Hashes are uniform, so a filter brings a few rows too many, and no sort is needed."""
        keys = self.readers.keys
        bounds = {s: min(int(share * 2**64) - 2**63, _LARGEST_HASH) for s, share in shares.items()}
        reader = self.readers.of_rows(
            set(keys.names) - {CHECKS},
            partial(_up_to, bounds),
            where=keys.within(bounds),
            groups=self.groups,
        )
        drawn: _Drawn = analyze(keys.source.frame.sparkSession, reader, _UsableRows(keys.strata))[0]
        if not drawn[0]:
            raise InputError(_UNSTABLE)
        return drawn

    def _as_sample(
        self, drawn: _Drawn, counts: StratumCounts, cutoffs: _Cutoffs, quotas: Quotas | None = None
    ) -> Sample:
        keys, settings, usable = self.readers.keys, self.settings, sum(counts.strata.values())
        if self.groups:
            usable = round(usable * self.groups.of / self.groups.count)
        arrays, files = taken(drawn[0], _in_order(drawn[0], keys)), drawn[1]
        strata, weights, sampling_weights = arrays["stratum"], arrays.get("weight"), None
        if quotas and quotas.weights:
            sampling_weights = quotas.weights_of(strata)
            weights = sampling_weights if weights is None else weights * sampling_weights
        groups = np.unique(arrays["group"], return_inverse=True)[1] if "group" in arrays else None
        given = keys.strata.split(strata) if "split" in keys.named else None
        labels = keys.strata.decode(strata)
        identities, times = arrays["identity"], arrays.get("time")
        repeats = np.count_nonzero(np.diff(np.sort(identities)) == 0)
        return Sample(
            facts=SampleFacts(
                input_rows=counts.rows,
                usable_rows=usable,
                unlabelled=counts.unlabelled,
                cutoffs=cutoffs,
                files=tuple(files),
                repeated_share=repeats / len(identities),
                times_are_dates=counts.times_are_dates,
                timeless_rows=counts.timeless_rows,
                row_groups=self.groups,
                periods=periods_of(times, counts.times_are_dates, settings),
            ),
            labels=labels,
            roles=assign_roles(identities, strata, settings.shares, times, groups, given),
            fingerprints=arrays["fingerprint"],
            identities=identities,
            weights=weights,
            sampling_weights=sampling_weights,
            group_hashes=arrays.get("group"),
            groups=None if groups is None else groups.astype(np.int32),
            times=times,
            files=arrays.get(FILE),
            positions=arrays.get(POSITION),
            values={n: arrays[value_column(n)] for n in labels if value_column(n) in arrays},
            trials={n: arrays[trials_column(n)] for n in labels if trials_column(n) in arrays},
            segments={name: arrays[segment_column(name)] for name in keys.segments},
        )


def _up_to(cutoffs: _Cutoffs, keys: Arrays) -> Arrays:
    """The rows whose identity is at most their stratum's cutoff."""
    strata, limits = np.array(sorted(cutoffs.items())).T
    near = np.flatnonzero(keys["identity"] <= limits.max())
    own = keys["stratum"][near]
    places = np.searchsorted(strata, own).clip(max=len(strata) - 1)
    return taken(keys, near[(strata[places] == own) & (keys["identity"][near] <= limits[places])])


@dataclass(eq=False)
class _UsableRows(Analyzer[_Drawn]):
    """Collects the keys of the rows that have a label."""

    columns = ()
    strata: Strata

    def add(self, batch: Batch) -> Iterator[Piece]:
        keys = {name: own for name, own in batch.keys.items() if name not in (ROW, CHECKS)}
        keys["stratum"] = keys["stratum"].astype(np.int64)
        if len(usable := np.flatnonzero(self.strata.label_part(keys["stratum"]))):
            yield 0, (batch.file, taken(keys, usable))

    def merge(self, pieces: Iterator[tuple[str | None, Arrays]]) -> _Drawn:
        found = list(pieces)
        names = sorted({name for name, _ in found if name is not None})
        files = {name: number for number, name in enumerate(names)}
        rows = joined([keys for _, keys in found]) if found else {}
        if files:
            numbers = np.array([files[str(name)] for name, _ in found], np.int32)
            rows[FILE] = numbers.repeat([len(keys["stratum"]) for _, keys in found])
        return rows, list(map(unquote, files))


def _in_order(rows: Arrays, keys: RowKeys) -> Ints:
    """Rows stay in their places, unless a key makes the sample independent of those."""
    is_in_place = keys.source.is_located and not keys.key
    order = [] if is_in_place else list(keys.sample_columns())
    order += [FILE, POSITION] * keys.source.is_located
    table = pa.table({name: rows[name] for name in order})
    return np.asarray(pc.sort_indices(table, [(name, "ascending") for name in order]))
