"""The logs that `lofar demo` ranks."""

from dataclasses import replace

from lofar_spark.config.rank import DemoConfig, RankConfig
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.runs.folder import RunFolder
from lofar_spark.sources.generated import LABELS, USER_ID, AdLogs, PlantedFeature

# The sample then shows each user once or twice, and the other rows show what the user is like.
_ROWS_PER_USER, _ROWS_PER_SAMPLED_ROW = 10, 4
_MIN_SAMPLE = 20_000


def demo_logs(
    config: DemoConfig, with_users: bool = True
) -> tuple[list[PlantedFeature], RankConfig]:
    """Writes the logs into the run folder, unless they are there, and says how to rank them."""
    run = RunFolder.at(config.out)
    folder = run.root / f"logs-{config.rows}x{config.features}-{config.seed}"
    if run.exists():
        if not folder.exists():
            raise InputError(f"{run} holds another run. Give a new folder with --out.")
        with_users = USER_ID in run.read_record().columns.features

    logs = AdLogs(config.rows, config.features, config.seed)
    ranking = RankConfig(input=str(folder), out=config.out, label=LABELS)
    if with_users:
        logs = replace(logs, features=config.features - 2, users=config.rows // _ROWS_PER_USER)
        sample = max(config.rows // _ROWS_PER_SAMPLED_ROW, _MIN_SAMPLE)
        ranking = ranking.model_copy(update={"sample": sample})
    if not run.exists():
        log.info("Generating %s rows with %d features", f"{config.rows:,}", config.features)
        logs.write(folder)
    return logs.truth(), ranking
