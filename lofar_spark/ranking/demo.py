"""The logs that `lofar demo` ranks."""

from typing import Literal

from lofar_spark.config.rank import DemoConfig, RankConfig
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.runs.folder import RunFolder
from lofar_spark.sources.generated import LABELS, USER_ID, AdLogs, PlantedFeature

# The sample then shows each user once or twice, and the other rows show what the user is like.
_ROWS_PER_USER, _ROWS_PER_SAMPLED_ROW = 10, 4
_MIN_SAMPLE = 20_000


def demo_logs(config: DemoConfig) -> tuple[list[PlantedFeature], RankConfig]:
    """Writes the logs into the run folder, unless they are there, and says how to rank them."""
    run = RunFolder.at(config.out)
    folder = run.root / f"logs-{config.rows}x{config.features}-{config.seed}"
    logs = AdLogs(
        config.rows, config.features - 2, config.seed, users=config.rows // _ROWS_PER_USER
    )
    sample: int | Literal[all] = max(config.rows // _ROWS_PER_SAMPLED_ROW, _MIN_SAMPLE)
    if not run.exists():
        log.info("Generating %s rows with %d features", f"{config.rows:,}", config.features)
        logs.write(folder)
    elif not folder.exists():
        raise InputError(f"{run} holds another run. Give a new folder with --out.")
    elif USER_ID not in (record := run.read_record()).columns.features:
        # The demo of format 1 had no users, and sampled every row.
        logs, sample = AdLogs(config.rows, config.features, config.seed), record.config.sample
    methods = "lofar", "coverage", "joint"
    return logs.truth(), RankConfig(
        input=str(folder), out=config.out, label=LABELS, sample=sample, methods=methods
    )
