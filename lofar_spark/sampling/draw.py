"""Draws the stratified sample (the paper's stage 1). No feature column comes to the driver."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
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
from lofar_spark.sampling.splits import SplitKeys, assign_roles
from lofar_spark.sampling.strata import Strata
from lofar_spark.sampling.stratum_counts import RowsByStratum, StratumCounts, checked_counts
from lofar_spark.scan.analyzers import Analyzer, Piece
from lofar_spark.scan.batches import ROW, Batch, joined, taken
from lofar_spark.scan.runner import analyze
from lofar_spark.sources.source import FILE, POSITION

_LARGEST_HASH = 2**63 - 1
_UNSTABLE = "the input gives other rows each time it is read. Store it first."

_Drawn = tuple[Arrays, list[str]]
"""Rows' keys, and the names of the files that their `FILE` numbers."""


def draw_sample(readers: Readers, settings: SampleSettings) -> Sample:
    keys, groups = readers.keys, None
    if settings.sample_by == "row_group":
        groups = draw_row_groups(keys, None if settings.sample == "all" else settings.sample)
    sample = _Draw(readers, groups, settings).sample()
    if not groups:
        return sample
    usable = round(sample.facts.usable_rows * groups.of / groups.count)
    facts = sample.facts.model_copy(update={"row_groups": groups, "usable_rows": usable})
    return replace(sample, facts=facts)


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
        counts, quotas, cutoffs = checked_counts(cells, keys), Quotas({}, {}), dict[int, int]()
        if (labelled := sum(counts.strata.values())) <= size:
            rows = drawn[0] if drawn else self._within(dict.fromkeys(counts.strata, 1.0))
            return _as_sample(rows, keys, settings, counts, cutoffs, quotas)
        if settings.sample == "all":
            raise InputError(
                f"--sample all would take {labelled:,} rows, and the limit is {size:,}.\n"
                "Give a number of rows, or choose fewer with --where."
            )
        # Only the rows left out undo the favouring in an ID's counts, so all must be read.
        quotas = proportional(counts.strata, size)
        if settings.learn_from == "all":
            quotas = favouring_positives(counts.strata, size, keys.strata)
        rows, cutoffs = self._lowest_hashes(counts.strata, quotas.rows)
        has_repeats = keys.key and len(np.unique(rows[0]["identity"])) < len(rows[0]["identity"])
        if has_repeats and settings.learn_from not in (None, "sample"):
            quotas, (rows, cutoffs) = Quotas({}, {}), self._whole_keys(counts.strata, size)
        return _as_sample(rows, keys, settings, counts, cutoffs, quotas)

    def _lowest_hashes(
        self, strata: dict[int, int], quotas: dict[int, int]
    ) -> tuple[_Drawn, dict[int, int]]:
        """Takes each stratum's quota of rows, and returns them with the cutoff of each stratum."""
        for margin in _margins():
            shares = {s: _share(quota, strata[s], margin) for s, quota in quotas.items()}
            rows, files = self._within(shares)
            hashes = {s: np.sort(rows["identity"][rows["stratum"] == s]) for s in quotas}
            if all(len(hashes[s]) >= quota for s, quota in quotas.items()):
                break
            if min(shares.values()) >= 1:
                raise InputError(_UNSTABLE)
        cutoffs = {s: int(hashes[s][quota - 1]) for s, quota in quotas.items()}
        return (_up_to(cutoffs, rows), files), cutoffs

    def _whole_keys(self, strata: dict[int, int], size: int) -> tuple[_Drawn, dict[int, int]]:
        """Draws a cluster sample, in which all strata have one cutoff.

        A key between the cutoffs of two strata would bring only its rows of one label, and its
        `fit` rows would then give away the label of its `score` rows.
        """
        for margin in _margins():
            share = _share(size, sum(strata.values()), margin)
            rows, files = self._within(dict.fromkeys(strata, share))
            if len(rows["identity"]) >= size:
                break
            if share >= 1:
                raise InputError(_UNSTABLE)
        cutoffs = dict.fromkeys(strata, int(np.sort(rows["identity"])[size - 1]))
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


def _up_to(cutoffs: Mapping[int, int], keys: Arrays) -> Arrays:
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
        files = {
            name: n for n, name in enumerate(sorted({own for own, _ in found if own is not None}))
        }
        rows = joined([keys for _, keys in found]) if found else {}
        if files:
            numbers = np.array([files[str(name)] for name, _ in found], np.int32)
            rows[FILE] = numbers.repeat([len(keys["stratum"]) for _, keys in found])
        return rows, list(map(unquote, files))


def _margins() -> Iterator[float]:
    """Yields ever more standard deviations, as rows that share a key make a count vary more."""
    return (6.0 * 8**attempt for attempt in count())


def _share(quota: int, rows: int, margin: float) -> float:
    return (quota + margin * (math.sqrt(quota) + 3)) / rows


def _in_order(rows: Arrays, keys: RowKeys) -> Ints:
    """Rows stay in their places, unless a key makes the sample independent of those."""
    is_in_place = keys.source.is_located and not keys.key
    order = [] if is_in_place else list(keys.sample_columns())
    order += [FILE, POSITION] * keys.source.is_located
    table = pa.table({name: rows[name] for name in order})
    return np.asarray(pc.sort_indices(table, [(name, "ascending") for name in order]))


def _as_sample(
    drawn: _Drawn,
    keys: RowKeys,
    settings: SampleSettings,
    counts: StratumCounts,
    cutoffs: dict[int, int],
    quotas: Quotas,
) -> Sample:
    arrays, files = taken(drawn[0], _in_order(drawn[0], keys)), drawn[1]
    strata, weights, sampling_weights = arrays["stratum"], arrays.get("weight"), None
    if quotas.weights:
        sampling_weights = quotas.weights_of(strata)
        weights = sampling_weights if weights is None else weights * sampling_weights
    groups = np.unique(arrays["group"], return_inverse=True)[1] if "group" in arrays else None
    split_keys = SplitKeys(
        identities=arrays["identity"],
        strata=strata,
        times=arrays.get("time"),
        groups=groups,
        given=keys.strata.split(strata) if "split" in keys.named else None,
    )
    identities = np.sort(arrays["identity"])
    return Sample(
        facts=SampleFacts(
            input_rows=counts.rows,
            usable_rows=sum(counts.strata.values()),
            unlabelled=counts.unlabelled,
            cutoffs=cutoffs,
            files=tuple(files),
            repeated_share=np.count_nonzero(identities[1:] == identities[:-1]) / len(identities),
            times_are_dates=counts.times_are_dates,
            timeless_rows=counts.timeless_rows,
            periods=periods_of(arrays.get("time"), counts.times_are_dates, settings),
        ),
        labels=keys.strata.decode(strata),
        roles=assign_roles(split_keys, settings.shares),
        fingerprints=arrays["fingerprint"],
        identities=arrays["identity"],
        weights=weights,
        sampling_weights=sampling_weights,
        group_hashes=arrays.get("group"),
        groups=None if groups is None else groups.astype(np.int32),
        times=arrays.get("time"),
        files=arrays.get(FILE),
        positions=arrays.get(POSITION),
        values={x.name: arrays[c] for x in keys.labels if (c := value_column(x.name)) in arrays},
        trials={x.name: arrays[c] for x in keys.labels if (c := trials_column(x.name)) in arrays},
        segments={name: arrays[segment_column(name)] for name in keys.segments},
    )
