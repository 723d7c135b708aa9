import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# On tables this small, the JVM's optimising compiler costs more than it ever saves.
os.environ.setdefault("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m")
# Nor does it pay to compile a query, or to print its plan for a UI that nobody opens.
FOR_SMALL_TABLES = {
    "spark.sql.shuffle.partitions": "2",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.ui.explainMode": "simple",
}


@pytest.fixture(scope="session")
def spark(request, tmp_path_factory):
    """One session for all tests. Commands that run in this process find it and use it."""
    from lofar_spark.spark.session import Needs, spark_session

    delta = any(item.get_closest_marker("delta") for item in request.session.items)
    with pytest.MonkeyPatch.context() as patch:
        # The JVM puts its warehouse in the folder where it starts.
        patch.chdir(tmp_path_factory.mktemp("spark"))
        with spark_session("local[2]", Needs(delta=delta)) as session:
            for key, value in FOR_SMALL_TABLES.items():
                session.conf.set(key, value)
            session.catalog.listDatabases()
            patch.undo()
            yield session


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("LOFAR_TEST_DATA")
    if not folder:
        pytest.skip("LOFAR_TEST_DATA does not name a folder with the public data sets")
    return Path(folder)


@pytest.fixture
def ranked(spark, tmp_path):
    """Ranks an input, into a new folder unless `out` names one."""
    from tests.ranked_runs import rank_into

    folders = (tmp_path / f"run-{number}" for number in count())
    return lambda input, out=None, **settings: rank_into(out or next(folders), input, **settings)


@pytest.fixture
def s3(tmp_path):
    from tests.production.s3_server import s3_server

    with s3_server(tmp_path / "server.log") as client:
        yield client


@dataclass
class Ended:
    status: int
    out: str
    err: str


@pytest.fixture
def lofar(capsys):
    """Runs the `lofar` command in this process. An error that it does not explain is raised."""
    from lofar_spark.cli.app import main

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Ended(ended.value.code or 0, *capsys.readouterr())

    return run
