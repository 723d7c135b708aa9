import subprocess
import sys

import pytest

from lofar_spark.sources.generated import AdLogs
from lofar_spark.storage import Location
from tests.production.plans import ARCHIVE, PLAN
from tests.production.processes import BIN, ROOT, completed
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


@pytest.fixture(scope="session")
def plan_logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planned") / "logs"
    AdLogs(rows=40_000, features=16).write(Location.parse(folder))
    return folder


@pytest.fixture(scope="session")
def local_plan(plan_logs):
    """The run folder of `lofar plan` in local mode."""
    run = plan_logs.with_name("run")
    completed([BIN / "lofar", "plan", plan_logs, *PLAN, "--out", run], run.with_name("log"))
    return run


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """A Python with no packages, and beside it one for the driver, with the built package."""
    assert ARCHIVE.exists(), "run `make dist` first"
    folder = tmp_path_factory.mktemp("bare")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    python, driver = folder / "bin" / "python", folder / "bin" / "python-driver"
    driver.write_text(
        f'#!/bin/sh\nPYTHONPATH="$PYTHONPATH:{ROOT}/build/packages" exec {python} "$@"'
    )
    driver.chmod(0o755)
    return python
