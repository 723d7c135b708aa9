"""Run folders with stated scores, made without Spark or torch."""

import json

import numpy as np
import pyarrow as pa

from lofar_spark.config.decision import SelectSettings
from lofar_spark.config.rank import RankConfig
from lofar_spark.config.tables import Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.ranking.methods.joint import Joint, as_ranked
from lofar_spark.report.selection.explained import select_features
from lofar_spark.runs.fingerprints import NETWORK_INPUTS, Fingerprint
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.plans import resizes_of
from lofar_spark.runs.rankings import Provenance, Ranking, best_first
from lofar_spark.runs.record import Columns, FeederChoice, InputIdentity, LabelSummary, RunRecord
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, RETRAIN_COLUMNS, with_fingerprint
from lofar_spark.runs.searches import Searched, searches
from lofar_spark.timing import Timing

ROWS = {"fit": 64_000, "score": 16_000, "validation": 10_000, "test": 10_000}
DENSE_NE = 1.0
AWKWARD_NAMES = [
    "<script>alert(1)</script>",
    "=1+1",
    "<img src=x onerror=alert(2)>",
    '<a href="#x">link</a>',
    "</script><!--",
    "[red]a.b `c`/é[/red]",
    "%{x} &amp; $x$",
]
_COVERAGE_COLUMNS = {"coverage": pa.float64(), "vocabulary": pa.int64()}
_LOFAR_COLUMNS = {"ne_se": pa.float64(), **_COVERAGE_COLUMNS, "flags": pa.list_(pa.string())}
_USUAL = {"ne_se": 0.001, "coverage": 1.0, "vocabulary": 99, "flags": []}


def made_run(path, scores, *, facts=None, tables=(), group=None, method="lofar", warnings=()):
    """`scores` maps features to scores, or labels to such maps. A score of None is a failure.

    `facts` overrides columns of the ranking for some features.
    """
    by_label = _by_label(scores)
    run = RunFolder.at(path)
    positives = {role: rows // 10 for role, rows in ROWS.items()}
    record = RunRecord(
        status="done",
        config=RankConfig(input="logs", out="run", label=tuple(by_label)),
        input=InputIdentity(location="/data/logs", format="parquet", fingerprint="0"),
        sample_id="0",
        input_rows=250_000,
        sample_rows=sum(ROWS.values()),
        labels=tuple(
            LabelSummary(name=name, expression=name, rows=ROWS, positives=positives, unlabelled=0)
            for name in by_label
        ),
        columns=Columns(
            features=tuple(next(iter(by_label.values()))), dense=(), skipped={}, group=group
        ),
        tables=tuple(tables),
        feeder=FeederChoice(name="direct", reason="made"),
        warnings=warnings,
        versions={},
    )
    run.write_record(record)
    columns = _LOFAR_COLUMNS if method == "lofar" else _COVERAGE_COLUMNS
    add_ranking(run, method, by_label, facts=facts, columns=columns)
    return run


def add_ranking(run, method, scores, *, facts=None, columns=None, **provenance):
    def row(feature, score):
        if score is None:
            return {"feature": feature, "error": "the column is too large"}
        return {"feature": feature, "score": score, **_USUAL, **(facts or {}).get(feature, {})}

    rows = {
        label: best_first(row(*entry) for entry in label_scores.items())
        for label, label_scores in _by_label(scores).items()
    }
    provenance.setdefault("timing", Timing(wall_seconds=60, cpu_seconds=120))
    run.write_ranking(Ranking.in_order(Provenance(method=method, **provenance), rows, columns))


def searched_run(path, results, tables, method="joint", **options):
    """A run with these labels' joint searches, whose gains alone stand in for `lofar` scores."""
    alone = {label: {e.feature: e.alone for e in r.entries} for label, r in results.items()}
    run = made_run(path, alone, tables=tables, **options)
    for label, found in results.items():
        searches(run).write(label, Searched(result=found))
    ranked = as_ranked(run, {label: label for label in results}, lambda _: "a = b")
    provenance = Provenance(method=method, interaction_aware=True, notes=ranked.notes)
    run.write_ranking(Ranking.in_order(provenance, ranked.rows, Joint.columns))
    return run


def fingerprint_of(run, *inputs):
    return Fingerprint.of(run.read_record(), inputs)


def change_record(run, *, config=None, columns=None, **fields):
    """Rewrites `run.json` alone, as a `lofar rank` with other settings does."""
    record = run.read_record()
    fields["config"] = record.config.model_copy(update=config)
    fields["columns"] = record.columns.model_copy(update=columns)
    run.write_record(record.model_copy(update=fields))


def add_retrains(
    run, method, nes, *, label="click", seeds=(0,), error=0.0, seconds=36.0, **columns
):
    """`nes` maps tuples of features to their NE, or to a pair of validation NE and test NE."""
    rows = run.read_retrains().to_pylist()
    for features, ne in nes.items():
        validation_ne, test_ne = ne if isinstance(ne, tuple) else (ne, ne)
        rows += [
            {
                "label": label,
                "method": method,
                "budget": len(features),
                "seed": seed,
                "features": sorted(features),
                "ne": test_ne,
                "delta_ne": test_ne / DENSE_NE - 1,
                "ne_vs_all_se": error,
                "validation_ne": validation_ne,
                "validation_ne_vs_all_se": error,
                "seconds": seconds,
                **columns,
            }
            for seed in seeds
        ]
    table = pa.Table.from_pylist(rows, RETRAIN_COLUMNS)
    run.write_retrains(with_fingerprint(table, fingerprint_of(run, *NETWORK_INPUTS)))


def add_retrain_of(run, selection, ne, **options):
    resizes = [resize.model_dump() for resize in resizes_of(selection.plan, selection.keep)]
    add_retrains(run, "selection", {selection.keep: ne}, resizes=resizes, **options)


def add_references(run, full_ne, **options):
    add_retrains(run, DENSE_ONLY, {(): DENSE_NE}, **options)
    add_retrains(run, ALL_FEATURES, {run.read_record().columns.features: full_ne}, **options)


def table(name, size, *features):
    """A table of `size` bytes, for these features or for the one of its name."""
    return Table(name=name, rows=size, dim=1, bytes_per_value=1, features=features or (name,))


def written(path, document):
    path.write_text(json.dumps(document))
    return str(path)


def select(run, **settings):
    return select_features(Evidence.read(run), SelectSettings(**settings))


def full_study(path, count, names=(), labels=("click", "conversion")):
    """A run in which every section of the report has data."""
    random = np.random.default_rng(0)
    features = [*names, *(f"user_history_{n}_ids" for n in range(count - len(names)))]
    signal = 0.05 / np.arange(1, count + 1) ** 1.1 * (np.arange(count) < 0.6 * count)

    def noisy(spread):
        shape = (len(labels), count)
        draws = signal * random.lognormal(0, spread, shape) + random.normal(0, 4e-5, shape)
        by_feature = (dict(zip(features, scores, strict=True)) for scores in draws)
        return dict(zip(labels, by_feature, strict=True))

    facts = {
        feature: {
            "ne_se": 4e-5 + 0.006 * strength**0.5,
            "vocabulary": int(10 ** random.uniform(1, 6)),
            "coverage": random.uniform(0.05, 1),
            "flags": [] if strength else ["no_signal"],
        }
        for feature, strength in zip(features, signal, strict=True)
    }
    run = made_run(path, noisy(0.3), facts=facts)
    trained = {"needs_training": True, "interaction_aware": True, "hardware": "1 GPU"}
    trained["timing"] = Timing(7_200, 9_000, 7_200)
    add_ranking(run, "coverage", noisy(4))
    add_ranking(run, "shuffle", noisy(0.6), **trained)
    add_ranking(run, "bsn", _mapped(noisy(1), lambda s: 6 * np.tanh(3e3 * s) - 3), **trained)
    notes = {label: {"gates_separated": True, "predicted_ne": 0.9} for label in labels}
    gates = _mapped(noisy(1), lambda score: np.tanh((4e3 * score) ** 2))
    add_ranking(run, "shufflegate", gates, notes=notes, **trained)

    held = dict(zip(features, 0.1 * signal / signal.sum(), strict=True))
    tops = {
        (m, label): run.read_ranking(m).top(label, count) for m in run.methods() for label in labels
    }
    for label in labels:
        add_references(run, 0.9, label=label, seeds=(0, 1))
    for (method, label), order in tops.items():
        for seed in (0, 1):
            sets = {tuple(order[: max(round(share * count), 1)]) for share in (0.21, 0.42, 0.84)}
            nes = {s: 1 - sum(map(held.get, s)) + random.normal(0, 5e-4) for s in sorted(sets)}
            add_retrains(run, method, nes, label=label, seeds=(seed,), error=2e-4)
    return run


def _mapped(by_label, change):
    return {
        label: {feature: change(score) for feature, score in scores.items()}
        for label, scores in by_label.items()
    }


def _by_label(scores):
    return scores if isinstance(next(iter(scores.values())), dict) else {"click": scores}
