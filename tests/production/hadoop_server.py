"""A real HDFS and YARN on loopback, from Hadoop's own mini clusters."""

import shutil
from contextlib import contextmanager
from pathlib import Path
from socket import gethostname

from tests.production.processes import ROOT, SPARK_HOME, environment, free_port, started, wait_until

JARS = ROOT / ".tools" / "hadoop"
_ADDRESSES = (
    *(f"resourcemanager.{own}address" for own in ("", "scheduler.", "admin.", "webapp.")),
    "resourcemanager.resource-tracker.address",
    *(f"nodemanager.{own}address" for own in ("", "localizer.", "webapp.")),
)
_SETTINGS = {
    "yarn.minicluster.fixed.ports": "true",
    "yarn.minicluster.use-rpc": "true",
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": 16384,
    "yarn.nodemanager.bind-host": "127.0.0.1",
    "yarn.resourcemanager.bind-host": "127.0.0.1",
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.nodemanager.pmem-check-enabled": "false",
    "yarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": 100,
    "yarn.scheduler.capacity.maximum-am-resource-percent": 1,
    "yarn.nodemanager.env-whitelist": "JAVA_HOME,PATH,HADOOP_CONF_DIR,SPARK_LOCAL_IP",
}


@contextmanager
def hadoop_server(folder):
    """Yields the HADOOP_CONF_DIR of its clients."""
    assert JARS.exists(), "run `make test-slow`, which fetches Hadoop's mini clusters"
    (conf := folder / "conf").mkdir()
    (folder / "hosts").write_text(f"127.0.0.1 localhost {gethostname()}\n")
    settings = _SETTINGS | {f"yarn.{name}": f"127.0.0.1:{free_port()}" for name in _ADDRESSES}
    logging = ("log4j-*", "slf4j-api-*", "commons-lang3-*")
    jars = [JARS / "*", *(jar for name in logging for jar in SPARK_HOME.glob(f"jars/{name}"))]
    command = ["java", "--add-opens", "java.base/java.lang=ALL-UNNAMED"]
    command += [f"-Djdk.net.hosts.file={folder}/hosts", "-cp", ":".join(map(str, jars))]
    command += [Path(__file__).with_name("hadoop") / "MiniHadoop.java", folder]
    command += [f"{key}={value}" for key, value in settings.items()]
    java_home = Path(shutil.which("java")).resolve().parents[1]
    log = folder / "hadoop.log"
    with started(command, log, environment(HADOOP_CONF_DIR=conf, JAVA_HOME=java_home)) as server:
        wait_until(lambda: server.poll() is not None or "Hadoop is up." in log.read_text())
        assert server.poll() is None, log.read_text()[-4000:]
        yield conf
