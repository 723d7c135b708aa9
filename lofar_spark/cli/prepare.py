"""`lofar prepare`."""

import shlex
from typing import Annotated

import typer

from lofar_spark.cli import options
from lofar_spark.cli.options import flag
from lofar_spark.config.file import load_section
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.progress import log, printable
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import lack_for_retrain


def prepare(
    context: typer.Context,
    run: options.Run = None,
    rows: Annotated[
        str | None,
        flag("all|N", "Train on this many rows of the source.  [default: the sample's]"),
    ] = None,
    min_count: Annotated[
        str | None, flag("N", "Rarer IDs share one embedding row.  [default: 2]")
    ] = None,
    master: options.Master = None,
    config: options.ConfigFile = None,
) -> None:
    """Write a run's sample as training shards, for lofar-train."""
    settings = load_section(PrepareConfig, "prepare", config, **options.flags_of(context))

    from lofar_spark.preparing import job

    manifest = job.prepare(settings)
    tables = manifest.tables
    print(
        f"Prepared {sum(len(table.features) for table in tables)} features in {len(tables)} tables "
        f"of {sum(table.rows for table in tables):,} rows, and {len(manifest.dense)} dense columns."
    )
    if mixed := manifest.mixed:
        print(f"Networks will train on {mixed.rows:,} of {mixed.available:,} allowed rows.")
    if lack := lack_for_retrain(RunFolder.at(settings.run).read_record().labels):
        log.warning("%s", lack)
    else:
        print(printable(f"Next: lofar-train retrain {shlex.quote(settings.run)} --budgets 25%,50%"))
