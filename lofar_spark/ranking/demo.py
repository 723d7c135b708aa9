"""The logs that `lofar demo` ranks."""

from lofar_spark.config.rank import DemoConfig, RankConfig
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.runs.folder import RunFolder
from lofar_spark.sources.generated import LABELS, AdLogs, PlantedFeature


def demo_logs(config: DemoConfig) -> tuple[list[PlantedFeature], RankConfig]:
    """Writes the logs into the run folder, unless they are there, and says how to rank them."""
    run, logs = RunFolder.at(config.out), AdLogs(config.rows, config.features, config.seed)
    folder = run.root / f"logs-{config.rows}x{config.features}-{config.seed}"
    if run.exists() and not folder.exists():
        raise InputError(f"{run} holds another run. Give a new folder with --out.")
    if not run.exists():
        log.info("Generating %s rows with %d features", f"{config.rows:,}", config.features)
        logs.write(folder)
    return logs.truth(), RankConfig(
        input=str(folder), out=config.out, label=LABELS, methods=("lofar", "coverage", "joint")
    )
