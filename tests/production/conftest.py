import pytest

from lofar_spark.sources.generated import AdLogs
from lofar_spark.storage import Location
from tests.ranked_runs import rank_into


@pytest.fixture(scope="session")
def wide_logs(tmp_path_factory):
    """Enough features for a fault to strike between the first score and the last."""
    folder = tmp_path_factory.mktemp("wide") / "logs"
    AdLogs(rows=20_000, features=200).write(Location.parse(folder))
    return folder


@pytest.fixture(scope="session")
def wide_run(spark, wide_logs):
    """What local mode makes of those logs, undisturbed."""
    return rank_into(wide_logs.parent / "run", wide_logs, exclude="conversion")
