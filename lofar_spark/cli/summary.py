"""What `lofar rank` and `lofar demo` print."""

from collections.abc import Sequence

from lofar_spark.data.synthetic import PlantedFeature, signal_held
from lofar_spark.errors import listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.progress import log, printable
from lofar_spark.ranking.scoring import Scores
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.record import LabelSummary, RunRecord
from lofar_spark.storage import Location
from lofar_spark.terminal import print_table

_SHOWN = 10


def show_ranking(run: RunFolder, record: RunRecord, scores: Scores, report: Location) -> None:
    methods = record.config.methods
    ranking = run.read_ranking("lofar" if "lofar" in methods else methods[0])
    for label in record.labels:
        print(printable(_heading(label)))
        _show_best(ranking, label.name)
        print()

    by_reason: dict[str, list[str]] = {}
    for name, reason in record.columns.skipped.items():
        by_reason.setdefault(reason, []).append(name)
    if record.columns.dense:
        print(printable(f"Dense inputs, not ranked: {listed(record.columns.dense)}"))
    for reason, names in by_reason.items():
        print(printable(f"Skipped {listed(names)}: {reason}"))
    print("{scored} features scored, {reused} reused, {failed} failed.".format(**scores.counts))
    print(printable(f"Rankings: {run.root / 'rankings'}\nReport:   {report}"), flush=True)

    for warning in record.warnings:
        log.warning("%s", warning)
    for name, error in scores.failed.items():
        log.warning("Feature %r failed, and is tried again on a rerun: %s", name, error)


def show_against_truth(out: str, truth: Sequence[PlantedFeature]) -> None:
    order = RunFolder.at(out).read_ranking("lofar").top("click", len(truth))
    rank_of = {name: rank for rank, name in enumerate(order, start=1)}
    fifth = len(order) // 5
    print(
        f"\nThese logs are generated, so the truth is known. For 'click', the top {fifth} hold "
        f"{signal_held(truth, order[:fifth]):.0%} of the signal that the best {fifth} could."
    )
    for kind, meaning in {
        "signal": "Features with signal",
        "copy": "Copies of strong ones, which LO-FAR cannot tell from their originals",
        "pair": "A pair that matters only together, which LO-FAR cannot see",
        "noise": "Noise",
    }.items():
        ranks = sorted(rank_of[feature.name] for feature in truth if feature.kind == kind)
        if ranks:
            print(f"  {meaning}: {len(ranks)}, ranked {ranks[0]} to {ranks[-1]}")


def _heading(label: LabelSummary) -> str:
    roles = (f"{role} {label.positives[role]:,}/{rows:,}" for role, rows in label.rows.items())
    unlabelled = f"; {label.unlabelled:,} rows have no label" if label.unlabelled else ""
    return f"Label {label.name} (positives/rows: {', '.join(roles)}{unlabelled})"


def _show_best(ranking: Ranking, label: str) -> None:
    scored = ranking.of(label).query("status == 'ok'").to_dict("records")
    if ranking.method != "lofar":
        rows = [[str(r["rank"]), r["feature"], f"{r['score']:.4f}"] for r in scored[:_SHOWN]]
        print_table([">rank", "feature", f">{ranking.method}"], rows)
        return
    print_table(
        [">rank", "feature", ">NE", ">score", ">± error", ">AUC", ">coverage", "flags"],
        [
            [
                *(str(row["rank"]), row["feature"]),
                *(f"{row[name]:.4f}" for name in ("ne", "score", "ne_se", "auc")),
                *(f"{row['coverage']:.0%}", ", ".join(row["flags"])),
            ]
            for row in scored[:_SHOWN]
        ],
    )
    without_signal = sum(Flag.NO_SIGNAL in list(row["flags"]) for row in scored)
    print(f"{without_signal} of {len(scored)} features show no signal on their own.")
