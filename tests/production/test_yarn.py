"""HDFS and YARN, with no libhdfs anywhere, and no packages in the cluster's Python."""

import re
import stat
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from hdfs_native import Client

from lofar_spark.storage import Location
from tests.manual import blocks, commands
from tests.production.hadoop_server import hadoop_server
from tests.production.plans import SAMPLE, assert_same_plan
from tests.production.processes import BIN, ROOT, SPARK_HOME, completed, environment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def hdfs(tmp_path_factory, plan_logs):
    """The URL of the NameNode. The logs are in /logs."""
    with (
        hadoop_server(tmp_path_factory.mktemp("hadoop")) as conf,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HADOOP_CONF_DIR", str(conf))
        url = re.search(r"hdfs://[\d.:]+", (conf / "core-site.xml").read_text())[0]
        for file in plan_logs.glob("*.parquet"):
            Location.parse(f"{url}/logs/{file.name}").write_bytes(file.read_bytes())
        yield url


@pytest.mark.parametrize("mode", ["client", pytest.param("cluster", marks=pytest.mark.long)])
def test_the_plan_on_yarn_is_the_local_one(hdfs, bare_python, local_plan, tmp_path, mode):
    """The commands and the config are those of docs/guides/cluster.md."""
    page = "docs/guides/cluster.md"
    (arguments,) = (own for own in commands(page, "spark-submit") if own[-1].endswith(mode))
    (tmp_path / "plan.yaml").write_text(f"{blocks(page, 'yaml')[0]}  sample: {SAMPLE}\n")
    for folder in ("dist", "jobs"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    defaults = {
        "spark.pyspark.python": bare_python,
        "spark.yarn.jars": f"local:{SPARK_HOME}/jars/*",
        "spark.sql.shuffle.partitions": 4,
        "spark.ui.enabled": "false",
    }
    if mode == "client":
        defaults["spark.pyspark.driver.python"] = f"{bare_python}-driver"
    lines = (f"{key} {value}\n" for key, value in defaults.items())
    (tmp_path / "spark-defaults.conf").write_text("".join(lines))
    env = environment(SPARK_HOME=SPARK_HOME, SPARK_CONF_DIR=tmp_path)
    output = completed([SPARK_HOME / "bin" / "spark-submit", *arguments], tmp_path / "log", env)

    run = Location.parse(f"{hdfs}/runs/{mode}")
    assert_same_plan(lambda name: (run / name).read_bytes(), local_plan)
    assert not re.search(r"^\s+at (org|java)\.", output, re.M)
    assert not Client(hdfs).get_file_info(f"/runs/{mode}/_lofar").permission & stat.S_IRWXO
    assert "report.html" in completed([BIN / "lofar", "report", run], tmp_path / "log")


@pytest.mark.parametrize("host", ["", "given"])
def test_one_file_is_inspected_with_and_without_a_host(hdfs, tmp_path, host):
    file = f"{hdfs if host else 'hdfs://'}/logs/part-00000.parquet"
    assert "From the first" in completed([BIN / "lofar", "inspect", file], tmp_path / "log")


def test_a_reader_never_misses_a_file_that_is_being_replaced(hdfs):
    file, versions = Location.parse(f"{hdfs}/{uuid4().hex}/file"), (b"old" * 999, b"new" * 9)
    file.write_bytes(versions[0])
    with ThreadPoolExecutor(1) as pool:
        writes = pool.submit(lambda: [file.write_bytes(versions[n % 2]) for n in range(20)])
        sizes = set()
        while not writes.done():
            sizes.add(file.info().size)
    assert len(writes.result()) == 20
    assert sizes == set(map(len, versions))
    assert list(file.parent.files()) == ["file"]


def test_a_missing_file_and_a_forbidden_one_each_get_one_line(hdfs, tmp_path):
    Location.parse(f"{hdfs}/closed/run.json").write_bytes(b"")
    Client(hdfs).set_permission("/closed", 0o700)
    env = environment(HADOOP_USER_NAME="another")
    for folder, status, cause in (("none", 2, "no file or folder"), ("closed", 1, "denied")):
        command = [BIN / "lofar", "inspect", f"{hdfs}/{folder}"]
        (line,) = completed(command, tmp_path / "log", env, status).splitlines()
        assert cause in line
