"""Writes the prepared runs that `make test-gpu` reads. It imports PySpark, but needs no Java."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import typer

from lofar_spark.runs.sample import Role
from lofar_spark.sources.generated import TIME, AdLogs
from tests.training.planted import planted_run, prepared

TABLES = 475
# The benchmark reads only training rows, so few bytes go to the others.
_ROLES_IN_TURN = [Role.FIT] * 16 + [Role.SCORE] * 2 + [Role.VALIDATION, Role.TEST]


def write_runs(folder: Path, rows: int) -> None:
    """The folder appears only once it is whole, since make takes one that exists as finished."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as temporary:
        runs = Path(temporary) / "runs"
        planted_run(runs / "planted")
        _write_wide_run(runs / "wide", rows)
        runs.rename(folder)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"Wrote {size / 2**20:.0f} MiB of shards to {folder}")


def _write_wide_run(folder: Path, rows: int) -> None:
    logs = AdLogs(rows, TABLES)
    table = pa.concat_tables(logs.tables())
    inputs = table.drop_columns([TIME, "click", "conversion"])
    features = {feature.name for feature in logs.truth()}
    prepared(
        folder,
        inputs,
        {"click": table["click"].to_numpy()},
        dense=[name for name in inputs.column_names if name not in features],
        roles=np.resize(np.array(_ROLES_IN_TURN, np.int8), rows),
    )


if __name__ == "__main__":
    typer.run(write_runs)
