"""`lofar rank` against the floor and its peers, and at other sizes. See docs/speed.md."""

import math
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

import lofar_spark
from benchmarks.comparisons import check_agreement, extrapolated, print_targets, signal_held
from benchmarks.contenders import LABEL, Contender, Logs, Peer, Rank
from benchmarks.cost_model import print_cost_model
from benchmarks.lineup import FULL, FULL_CASES, SHORT, SHORT_CASES, Case, lineup
from benchmarks.measure import Measurement, median
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.spark.local import class_archive
from lofar_spark.storage import Location
from lofar_spark.terminal import print_table

BUDGET_SHARES = (0.10, 0.20, 0.42)


def main(
    short: Annotated[bool, typer.Option("--short", help="Only see that it all runs.")] = False,
    only: Annotated[list[str] | None, typer.Option(help="Names in lineup.Case.")] = None,
    repeats: Annotated[int | None, typer.Option(min=1)] = None,
    again: Annotated[bool, typer.Option("--again", help="Forget earlier timings.")] = False,
    work: Path = Path("runs/bench"),
) -> None:
    size, work = SHORT if short else FULL, work.absolute() / ("short" if short else "full")
    if unknown := set(only or ()) - set(Case.__members__):
        raise typer.BadParameter(f"{unknown} is not among {', '.join(Case.__members__)}")
    cases = [Case[name] for name in only] if only else SHORT_CASES if short else FULL_CASES
    contenders = _with_what_they_need(set(cases), lineup(size))
    if again:
        shutil.rmtree(work / "timings", ignore_errors=True)
    # As after pip install, a first run compiles the estimator and stores Java's classes.
    if not short:
        os.environ["LOFAR_CLASS_ARCHIVE"] = str(work / "lofar.jsa")
    if not class_archive().exists():
        first = Rank(Logs(20_000, 8), 20_000, options=("--methods", "joint")).measure(work)
        print(f"The first run, on 20,000 rows, took {first.wall:.1f} s", flush=True)
    rounds = _rounds(contenders, repeats or size.repeats, work)
    found = {case: median([one[case] for one in rounds]) for case in contenders}

    print(f"\nMedian of {len(rounds)}")
    print_table(
        ["", ">rows", ">features", ">wall s", ">range", ">CPU s", ">peak GB", ">worker GB", ""],
        [_line(case, contenders[case], [one[case] for one in rounds]) for case in contenders],
    )
    check_agreement(found)
    print_targets({case: extrapolated(found[case], contenders[case]) for case in found})
    print_cost_model(contenders, found)
    if Case.DIRECT in found:
        _print_signal(contenders[Case.DIRECT], found[Case.DIRECT].scores)


def _with_what_they_need(
    cases: set[Case], contenders: Mapping[Case, Contender]
) -> dict[Case, Contender]:
    needed = [peer.like for case in cases if isinstance(peer := contenders[case], Peer)]
    return {case: one for case, one in contenders.items() if case in cases or one in needed}


def _rounds(
    contenders: Mapping[Case, Contender], repeats: int, work: Path
) -> list[dict[Case, Measurement]]:
    """Contenders take turns, so that a slow spell of the machine falls on all of them.

    Each timing is stored under a hash of the code, so that a benchmark that was stopped goes on.
    """
    for contender in contenders.values():
        contender.logs.folder(work)
    timings, code = Parts(Location.parse(work / "timings"), Measurement), _timed_code()
    rounds: list[dict[Case, Measurement]] = [{} for _ in range(repeats)]
    for number, measured in enumerate(rounds, 1):
        for case, contender in contenders.items():
            key = part_key(code, repr(contender), number)
            if not (stored := timings.read([key]).get(key)):
                timings.write(key, fresh := contender.measure(work))
            measured[case] = stored or fresh
            note = " (from an earlier run; --again forgets those)" if stored else ""
            print(f"{number}/{repeats}  {case}: {measured[case].wall:.1f} s{note}", flush=True)
    return rounds


def _timed_code() -> str:
    here = Path(__file__).parent
    product = Path(lofar_spark.__file__).parent.rglob("*.py")
    files = sorted([*product, *here.glob("peers/*.py"), here / "floor.py"])
    return part_key([file.read_text() for file in files], class_archive().is_file())


def _line(case: Case, contender: Contender, measurements: list[Measurement]) -> list[str]:
    logs, measured = contender.logs, median(measurements)
    found, *others = (extrapolated(one, contender) for one in (measured, *measurements))
    walls = [one.wall for one in others]
    note = ", ".join(f"{stage} {seconds:.1f}" for stage, seconds in measured.stages.items())
    if measured.stored_bytes:
        note += f"; {measured.stored_bytes / 1e6:,.0f} MB stored"
    if found is not measured:
        note = f"extrapolated from {len(measured.scores)} features in {measured.wall:.1f} s: {note}"
    return [
        *(case, f"{logs.rows * logs.links:,}", f"{logs.features:,}"),
        *(f"{found.wall:.1f}", f"{min(walls):.1f}–{max(walls):.1f}", f"{found.cpu:.1f}"),
        f"{found.peak_bytes / 1e9:.2f}",
        f"{found.worker_bytes / 1e9:.2f}" if found.worker_bytes else "",
        note,
    ]


def _print_signal(contender: Contender, scores: Mapping[str, float]) -> None:
    print(f"\nOf the signal for {LABEL} that so many features could hold:")
    ranked, truth = sorted(scores, key=scores.get, reverse=True), contender.logs.planted.truth()
    for share in BUDGET_SHARES:
        held = signal_held(truth, ranked[: math.ceil(share * len(ranked))])
        print(f"  the top {share:.0%} hold {held:.1%}")


if __name__ == "__main__":
    typer.run(main)
