"""How much of `joint` is serial, and how it and `lofar` take long lists.

python -m benchmarks.joint_speed
"""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from benchmarks.contenders import LABEL, Logs, Rank
from lofar_spark.metrics import Floats, Outcomes, ne_difference
from lofar_spark.runs.folder import RunFolder
from lofar_spark.terminal import print_table

_JOINT = ("--methods", "lofar,joint")
_LENGTHS = (1, 100, 300, 1000)
_VOCABULARY = 10_000
_MANY_FEATURES = 2000
_ROWS_PER_FILE = 10_000
_BASE_LOGIT, _SIGNAL = -1.5, 0.6


def serial_share(rows: int, features: int, work: Path) -> None:
    Rank(Logs(rows, features), rows, options=_JOINT).measure(work)
    notes = RunFolder.at(work / "run").read_ranking("joint").provenance.notes[LABEL]
    print(f"At {rows:,} rows × {features:,} features, {notes['serial_share']:.1%} is serial.\n")


def long_lists(rows: int, lengths: Sequence[int], work: Path) -> None:
    """Each length carries as much signal, so a fair method would score them alike."""
    lines = []
    for length in lengths:
        folder = work / "histories"
        true_gain = _write_histories(folder, rows, length)
        found = Rank(Logs(rows, 1), rows, options=_JOINT).measure_on(folder, work)
        shutil.rmtree(folder)
        lofar, joint = (
            RunFolder.at(work / "run").read_ranking(m).of(LABEL).iloc[0] for m in ("lofar", "joint")
        )
        seconds = (lofar["seconds"], found.stages["joint"])
        scores = (true_gain, lofar["score"], joint["score"])
        lines.append([f"{length:,}", *(f"{s:.1f}" for s in seconds), *(f"{s:.4f}" for s in scores)])
    header = [">IDs a row", ">lofar, s", ">joint, s", ">true gain", ">lofar score", ">joint score"]
    print_table(header, lines)


def _write_histories(folder: Path, rows: int, length: int) -> float:
    """Zipf IDs whose mean effect drives the label. Returns the fall in NE from knowing that."""
    random = np.random.default_rng(0)
    popularity = np.diff(np.log(np.arange(1, _VOCABULARY + 2))) / math.log(_VOCABULARY + 1)
    effects = random.normal(size=_VOCABULARY)
    effects -= effects @ popularity
    effects *= _SIGNAL * math.sqrt(length / (np.square(effects) @ popularity))

    folder.mkdir(parents=True, exist_ok=True)
    chances: list[Floats] = []
    clicks = []
    for start in range(0, rows, _ROWS_PER_FILE):
        uniform = random.random((min(_ROWS_PER_FILE, rows - start), length))
        ids = np.exp(uniform * math.log(_VOCABULARY + 1)).astype(np.int64) - 1
        chances.append(1 / (1 + np.exp(-_BASE_LOGIT - effects[ids].mean(axis=1))))
        clicks.append(random.random(len(ids)) < chances[-1])
        history = pa.ListArray.from_arrays(np.arange(len(ids) + 1) * length, ids.ravel())
        table = pa.table({LABEL: clicks[-1], "conversion": clicks[-1], "history": history})
        pq.write_table(table, folder / f"part-{start:09}.parquet")

    outcomes = Outcomes(np.concatenate(clicks), np.ones(rows))
    losses = (outcomes.losses(p) for p in (outcomes.positive_rate, np.concatenate(chances)))
    return ne_difference(next(losses), next(losses), outcomes)[0]


def main(rows: int = 1_000_000, work: Path = Path("runs/bench")) -> None:
    # The first run after an install also compiles the kernels.
    Rank(Logs(10_000, 8), 10_000, options=_JOINT).measure(work)
    serial_share(rows // 10, _MANY_FEATURES, work)
    long_lists(rows // 10, _LENGTHS, work)


if __name__ == "__main__":
    typer.run(main)
