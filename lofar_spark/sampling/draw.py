"""Draws the stratified sample (the paper's stage 1). No feature column comes to the driver."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lofar_spark.config.rank import MAX_SAMPLE_ROWS, SampleSettings
from lofar_spark.errors import InputError
from lofar_spark.runs.sample import Sample, SampleFacts, segment_column, trials_column, value_column
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sampling.quotas import Quotas, favouring_positives, proportional
from lofar_spark.sampling.row_groups import draw_row_groups, narrowed
from lofar_spark.sampling.splits import SplitKeys, assign_roles
from lofar_spark.sampling.stratum_counts import COUNT_KEYS, StratumCounts, count_strata
from lofar_spark.sources.source import FILE, POSITION

_LARGEST_HASH = 2**63 - 1
_UNSTABLE = "the input gives other rows each time it is read. Store it first."


def draw_sample(keys: RowKeys, settings: SampleSettings) -> Sample:
    if settings.sample_by == "row":
        return _draw_rows(keys, settings)
    groups = draw_row_groups(keys, None if settings.sample == "all" else settings.sample)
    sample = _draw_rows(replace(keys, source=narrowed(keys.source, groups)), settings)
    facts: dict[str, object] = {"row_groups": groups}
    if groups:
        facts["usable_rows"] = round(sample.facts.usable_rows * groups.of / groups.count)
    return replace(sample, facts=sample.facts.model_copy(update=facts))


def _draw_rows(keys: RowKeys, settings: SampleSettings) -> Sample:
    size = MAX_SAMPLE_ROWS if settings.sample == "all" else settings.sample
    checks = {"spellings": keys.spellings(), "marks": keys.marks()}
    cutoffs: dict[int, int] = {}
    quotas = Quotas({}, {})
    if keys.source.max_rows is not None and keys.source.max_rows <= size:
        # Every row will be needed, so one pass serves both to count and to draw.
        rows = _collect(_keyed(keys, keys.counted(), checks))
        cells = rows.group_by(COUNT_KEYS).aggregate([([], "count_all")])
        counts = count_strata(cells.rename_columns([*COUNT_KEYS, "count"]), keys)
        if sum(counts.strata.values()) < len(rows):
            rows = rows.filter(pc.is_in(rows["stratum"], pa.array(counts.strata)))
    else:
        by = (column.alias(name) for name, column in ({"stratum": keys.stratum()} | checks).items())
        counted = keys.source.frame.where(keys.counted()).groupBy(*by).count()
        counts = count_strata(_collect(counted), keys)
        if (labelled := sum(counts.strata.values())) <= size:
            rows = _collect(_keyed(keys, keys.usable(), {}))
        elif settings.sample == "all":
            raise InputError(
                f"--sample all would take {labelled:,} rows, and the limit is {size:,}.\n"
                "Give a number of rows, or choose fewer with --where."
            )
        else:
            quotas = _quotas(keys, counts, size, settings)
            rows, cutoffs = _lowest_hashes(keys, counts.strata, quotas.rows)
            if settings.learn_from not in (None, "sample") and _has_repeated_key(keys, rows):
                quotas = Quotas({}, {})
                rows, cutoffs = _whole_keys(keys, counts.strata, size)
    return _as_sample(rows, keys, settings, counts, cutoffs, quotas)


def _quotas(keys: RowKeys, counts: StratumCounts, size: int, settings: SampleSettings) -> Quotas:
    # Only the rows that were left out undo the favouring in an ID's counts, so all must be read.
    if settings.learn_from != "all":
        return proportional(counts.strata, size)
    return favouring_positives(counts.strata, size, keys.strata)


def _has_repeated_key(keys: RowKeys, rows: pa.Table) -> bool:
    """Without `--key`, rows of one identity are alike in all columns, and so share a stratum."""
    return bool(keys.key) and len(rows["identity"].unique()) < len(rows)


def _keyed(keys: RowKeys, chosen: Column, extra: dict[str, Column]) -> DataFrame:
    columns = keys.sample_columns() | {"fingerprint": keys.fingerprint()} | extra
    if keys.source.is_located:
        columns |= {"file": F.col(FILE), "position": F.col(POSITION)}
    return keys.source.frame.where(chosen).select([c.alias(name) for name, c in columns.items()])


def _collect(frame: DataFrame) -> pa.Table:
    if hasattr(type(frame), "toArrow"):
        return frame.toArrow()
    # Spark 3.5 has only this way. The 64-bit columns hold no null, so pandas keeps them exact.
    # Before it raises an error, it repeats it as a warning, with any value that it quotes.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return pa.Table.from_pandas(frame.toPandas(), preserve_index=False)


def _lowest_hashes(
    keys: RowKeys, strata: dict[int, int], quotas: dict[int, int]
) -> tuple[pa.Table, dict[int, int]]:
    """Takes each stratum's quota of rows, and returns them with the cutoff of each stratum."""
    for margin in _margins():
        shares = {s: _share(quota, strata[s], margin) for s, quota in quotas.items()}
        rows = _rows_within(keys, shares)
        stratum_of, identity_of = rows["stratum"].to_numpy(), rows["identity"].to_numpy()
        hashes = {s: np.sort(identity_of[stratum_of == s]) for s in quotas}
        if all(len(hashes[s]) >= quota for s, quota in quotas.items()):
            break
        if min(shares.values()) >= 1:
            raise InputError(_UNSTABLE)
    cutoffs = {s: int(hashes[s][quota - 1]) for s, quota in quotas.items()}
    limits = np.array(list(cutoffs.values()))[np.searchsorted(list(cutoffs), stratum_of)]
    return rows.filter(identity_of <= limits), cutoffs


def _whole_keys(
    keys: RowKeys, strata: dict[int, int], size: int
) -> tuple[pa.Table, dict[int, int]]:
    """Draws a cluster sample, in which all strata have one cutoff.

    A key between the cutoffs of two strata would bring only its rows of one label, and its `fit`
    rows would then give away the label of its `score` rows.
    """
    for margin in _margins():
        share = _share(size, sum(strata.values()), margin)
        rows = _rows_within(keys, dict.fromkeys(strata, share))
        if len(rows) >= size:
            break
        if share >= 1:
            raise InputError(_UNSTABLE)
    identities = rows["identity"].to_numpy()
    cutoff = int(np.sort(identities)[size - 1])
    return rows.filter(identities <= cutoff), dict.fromkeys(strata, cutoff)


def _margins() -> Iterator[float]:
    """Yields ever more standard deviations, as rows that share a key make a count vary more."""
    return (6.0 * 8**attempt for attempt in count())


def _share(quota: int, rows: int, margin: float) -> float:
    return (quota + margin * (math.sqrt(quota) + 3)) / rows


def _rows_within(keys: RowKeys, shares: dict[int, float]) -> pa.Table:
    """Hashes are uniform, so a filter brings a few rows too many, and no sort runs in Spark."""
    bounds = {s: min(int(share * 2**64) - 2**63, _LARGEST_HASH) for s, share in shares.items()}
    return _collect(_keyed(keys, keys.within(bounds), {}))


def _as_sample(
    rows: pa.Table,
    keys: RowKeys,
    settings: SampleSettings,
    counts: StratumCounts,
    cutoffs: dict[int, int],
    quotas: Quotas,
) -> Sample:
    is_in_place = keys.source.is_located and not keys.key
    order = [] if is_in_place else list(keys.sample_columns())
    files: list[str] = []
    if keys.source.is_located:
        spelled = sorted(rows["file"].unique().to_pylist())
        files = [unquote(name) for name in spelled]
        indexes = pc.index_in(rows["file"], pa.array(spelled, rows["file"].type))
        rows = rows.drop_columns("file").append_column("file", indexes)
        order += ["file", "position"]
    rows = rows.sort_by([(name, "ascending") for name in order])
    arrays = {name: rows[name].to_numpy() for name in rows.column_names}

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
        files=arrays.get("file"),
        positions=arrays.get("position"),
        values={x.name: arrays[c] for x in keys.labels if (c := value_column(x.name)) in arrays},
        trials={x.name: arrays[c] for x in keys.labels if (c := trials_column(x.name)) in arrays},
        segments={name: arrays[segment_column(name)] for name in keys.segments},
    )
