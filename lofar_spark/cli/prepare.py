"""`lofar prepare`."""

import shlex

from lofar_spark.cli.options import RUN, shared
from lofar_spark.config.file import load_section
from lofar_spark.config.flags import with_flags
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.progress import log, printable
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.record import lack_for_retrain

_OWN = {
    "--rows all|N": "Train on this many rows of the source.  [default: the sample's]",
    "--min-count N": "Rarer IDs share one embedding row.  [default: 2]",
}


@with_flags(RUN | _OWN | shared("master"))
def prepare(config: str | None, **flags: object) -> None:
    """Write a run's sample as training shards, for lofar-train."""
    settings = load_section(PrepareConfig, "prepare", config, **flags)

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
