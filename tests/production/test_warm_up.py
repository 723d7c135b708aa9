import sys

import pytest

from tests.production.processes import BIN, completed, environment

pytestmark = pytest.mark.slow

WARM_UP = [sys.executable, "-m", "lofar_spark.ranking.warm_up"]
DEMO = [BIN / "lofar", "demo", "--rows", 30_000, "--features", 10]


def test_a_local_spark_takes_its_classes_from_the_archive(tmp_path):
    log, loaded = tmp_path / "log", tmp_path / "loaded"
    archive = tmp_path / "my classes" / "lofar.jsa"
    env = environment(LOFAR_CLASS_ARCHIVE=archive)
    assert "cannot be written to" in completed(WARM_UP, log, env, status=1)

    archive.parent.mkdir()
    completed(WARM_UP, log, env)
    assert list(archive.parent.iterdir()) == [archive]
    env["SPARK_SUBMIT_OPTS"] = f"-Xlog:class+load:file={loaded}::filecount=0"
    completed(DEMO, log, env)
    assert "org.apache.spark.SparkContext source: shared objects file" in loaded.read_text()


def test_the_first_run_stores_the_classes_by_itself(tmp_path):
    archive = tmp_path / "lofar.jsa"
    env = environment(LOFAR_CLASS_ARCHIVE=archive)
    assert "Storing Java's classes" in completed(DEMO, tmp_path / "log", env)
    assert archive.stat().st_size > 10_000_000
    assert "Storing Java's classes" not in completed(DEMO, tmp_path / "again", env)
