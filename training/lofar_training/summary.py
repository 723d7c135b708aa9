"""What the two commands print when they are done."""

from typing import Any

import pyarrow as pa

from lofar_spark.decision.units import format_number
from lofar_spark.progress import printable
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.widths import WIDTHS_NOTE
from lofar_spark.terminal import print_table

_SHOWN = 10


def show_ranking(ranking: Ranking) -> None:
    made, timing = ranking.provenance, ranking.provenance.timing
    for label in ranking.labels:
        print(printable(f"Label {label}, by {made.method}"))
        best = ranking.of(label).head(_SHOWN).to_dict("records")
        rows = [[str(row["rank"]), row["feature"], f"{row['score']:.4f}"] for row in best]
        print_table([">rank", "feature", ">score"], rows)
        if widths := (notes := made.notes[label]).get(WIDTHS_NOTE):
            opened, gates = map(sum, zip(*widths.values(), strict=True))
            print(f"{opened:,} of {gates:,} dimensions are open. lofar select --shrink uses that.")
        elif "predicted_ne" in notes:
            _show_sweep([trial for trial in notes.get("trials", ()) if "keep" in trial])
            print(f"It keeps {notes['kept']}, at a validation NE of {notes['predicted_ne']:.4f}.")
        print()
    print(
        f"{made.method} took {timing.wall_seconds:.1f} s: {timing.cpu_seconds:.1f} CPU seconds "
        f"and {timing.gpu_seconds:.1f} GPU seconds.\n"
    )


def _show_sweep(trials: list[dict[str, Any]]) -> None:
    if trials:
        print("The sweep, with no retrain")
        rows = [
            [
                f"{penalty:.3g}" if (penalty := trial["settings"].get("penalty")) else "default",
                *(str(len(trial["keep"])), f"{trial['validation_ne']:.4f}"),
            ]
            for trial in trials
        ]
        print_table([">penalty", ">keeps", ">predicted NE"], rows)


def show_retrains(retrains: pa.Table) -> None:
    frame = retrains.to_pandas()
    frame["set"] = frame["selection"].fillna(frame["method"])
    for label, rows in frame.groupby("label"):
        sets = rows.groupby(["budget", "set"])
        means = sets.mean(numeric_only=True).assign(seeds=sets.size()).reset_index()
        print(printable(f"Label {label}, on test rows (± is the paired standard error over rows)"))
        print_table(
            [
                *("method or selection", ">features", ">bytes", ">seeds", ">NE", ">NE gain"),
                *(">AUC", ">log loss", ">calibration", ">NE − all"),
            ],
            [
                [
                    *(row.set, str(row.budget), f"{row.embedding_bytes:,.0f}", str(row.seeds)),
                    *(f"{row.ne:.4f}", format_number(-row.delta_ne, ".2%"), f"{row.auc:.4f}"),
                    *(f"{row.log_loss:.4f}", f"{row.calibration:.3f}"),
                    f"{format_number(row.ne_vs_all, '+.4f')} ± {row.ne_vs_all_se:.4f}",
                ]
                for row in means.itertuples()
            ],
        )
        print()
