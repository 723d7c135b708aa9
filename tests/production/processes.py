"""Starts real commands and servers on loopback, and ends only those."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pyspark

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
SPARK_HOME = Path(pyspark.__file__).parent


def environment(**extra):
    """Without what this process's own Spark session has set."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYSPARK", "AWS_"))}
    return inherited | {"SPARK_LOCAL_IP": "127.0.0.1"} | {k: str(v) for k, v in extra.items()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def started(command, log, env=None):
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=log.parent,
            env=env or environment(),
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            kill_tree(process.pid)
        process.wait()


def completed(command, log, env=None, status=0):
    """Runs a command to its end, and returns all that it printed."""
    with started(command, log, env) as process:
        assert process.wait(900) == status, log.read_text()[-4000:]
    return log.read_text()


def on_its_own_host(shared):
    """The start of a command that sees the system, and of all else only the paths in `shared`.

    `shared` maps each path that the command sees to the real one.
    """
    command = ["bwrap", "--die-with-parent", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"]
    for path in ("/bin", "/etc", "/lib", "/lib64", "/sys", "/usr", os.getenv("JAVA_HOME", "/usr")):
        command += ["--ro-bind-try", path, path]
    for seen, real in {sys.base_prefix: sys.base_prefix, **shared}.items():
        command += ["--bind", real, seen]
    return [*command, "--chdir", "/tmp"]
