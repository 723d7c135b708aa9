"""A finished study as Markdown tables. It shows every ranking that the run has."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import Record
from lofar_spark.runs.retrains import ALL_FEATURES, DENSE_ONLY, SELECTION


class BestFeature(Record):
    feature: str
    ne: float


def study_tables(run: RunFolder, budgets: Sequence[int], best: Mapping[str, BestFeature]) -> str:
    retrains = run.read_retrains().to_pandas()
    by_label = {label: retrains[retrains["label"] == label] for label in best}
    made = [run.read_ranking(method).provenance for method in run.methods()]
    sections = {
        "References, on test rows": _references(by_label, best),
        **{
            f"NE gain over dense-only in percent, `{label}`": _gains(rows, budgets)
            for label, rows in by_label.items()
        },
        "Cost of each ranking, for all labels": _costs(made),
        "Predicted and retrained NE, on validation rows": _predictions(by_label, made),
        "Settings that tuning chose": _tuning(made),
    }
    return "\n".join(f"### {title}\n\n{table}" for title, table in sections.items() if table)


def _references(by_label: Mapping[str, pd.DataFrame], best: Mapping[str, BestFeature]) -> str:
    def row(label: str, rows: pd.DataFrame) -> list[str]:
        dense, full = (rows[rows["method"] == method] for method in (DENSE_ONLY, ALL_FEATURES))
        return [
            *(f"`{label}`", _spread(dense["ne"], 4)),
            f"{best[label].ne:.4f} (`{best[label].feature}`)",
            *(_spread(full["ne"], 4), _spread(-100 * full["delta_ne"], 2)),
            f"{full['auc'].mean():.4f}",
        ]

    header = ["Label", "Dense-only NE", "Best single feature's NE", "All features' NE"]
    return markdown([*header, "Gain, %", "AUC"], [row(*item) for item in by_label.items()])


def _gains(rows: pd.DataFrame, budgets: Sequence[int]) -> str:
    ranked = rows[~rows["method"].isin([DENSE_ONLY, ALL_FEATURES, SELECTION])]
    ranked = ranked[ranked["budget"].isin(budgets)].assign(gain=lambda r: -100 * r["delta_ne"])
    order = ranked.groupby("method")["gain"].mean().sort_values(ascending=False)
    lines = [
        [
            f"`{method}`",
            *(_spread(own.loc[own["budget"] == budget, "gain"], 2) for budget in budgets),
            f"{mean:.2f}",
        ]
        for method, mean in order.items()
        for own in [ranked[ranked["method"] == method]]
    ]
    dense_ne = rows.loc[rows["method"] == DENSE_ONLY, "ne"].mean()
    errors = 100 * ranked.groupby("budget")["ne_vs_all_se"].median() / dense_ne
    lines.append(["Error over rows", *(f"{errors.get(b, 0):.2f}" for b in budgets), ""])
    return markdown(["Ranking", *(f"{budget} features" for budget in budgets), "Mean"], lines)


def _costs(made: Sequence[Provenance]) -> str:
    def row(ranking: Provenance) -> list[str]:
        timing, notes = ranking.timing, list(ranking.notes.values())
        trials = max((len(note.get("trials", ())) for note in notes), default=0)
        chosen = sum(note["search_cpu_seconds"] for note in notes) if trials else timing.cpu_seconds
        return [
            *(f"`{ranking.method}`", f"{chosen:.0f}", str(trials or 1)),
            *(f"{timing.cpu_seconds:.0f}", f"{timing.gpu_seconds:.0f}"),
        ]

    header = ["Ranking", "CPU s, one setting", "Settings tried", "CPU s, with tuning", "GPU s"]
    return markdown(header, map(row, sorted(made, key=lambda r: r.timing.cpu_seconds)))


def _predictions(by_label: Mapping[str, pd.DataFrame], made: Sequence[Provenance]) -> str:
    lines = []
    for ranking in made:
        for label, notes in ranking.notes.items():
            if "predicted_ne" in notes:
                rows = by_label[label]
                method = ranking.method if notes["kept"] else DENSE_ONLY
                kept = rows[(rows["method"] == method) & (rows["budget"] == notes["kept"])]
                lines.append(
                    [
                        *(f"`{ranking.method}`", f"`{label}`", str(notes["kept"])),
                        "yes" if notes["gates_separated"] else "no",
                        *(f"{notes['predicted_ne']:.4f}", _spread(kept["validation_ne"], 4)),
                    ]
                )
    return markdown(["Ranking", "Label", "Kept", "Separated", "Predicted", "Retrained"], lines)


def _tuning(made: Sequence[Provenance]) -> str:
    lines = []
    for ranking in made:
        for label, notes in ranking.notes.items():
            if trials := notes.get("trials"):
                varied = [
                    f"{key} {value}"
                    for key, value in notes["settings"].items()
                    if any(trial["settings"][key] != value for trial in trials)
                ]
                nes = [trial["validation_ne"] for trial in trials]
                span = f"{min(nes):.4f} to {max(nes):.4f}"
                lines.append([f"`{ranking.method}`", f"`{label}`", ", ".join(varied), span])
    return markdown(["Ranking", "Label", "Chosen", "Validation NE of the trials"], lines)


def _spread(values: "pd.Series[float]", digits: int) -> str:
    """The mean and, with several seeds, their standard deviation."""
    if values.empty:
        return ""
    deviation = f" ± {values.std():.{digits}f}" if len(values) > 1 else ""
    return f"{values.mean():.{digits}f}{deviation}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "".join(f"| {' | '.join(line)} |\n" for line in cells) if len(lines) > 2 else ""
