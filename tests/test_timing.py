import subprocess
import sys

from lofar_spark.timing import Stopwatch

# Like Spark's daemon, it ignores the end of its worker, so the worker's time passes to no parent.
DAEMON = """
import os, signal, sys, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
if os.fork() == 0:
    while time.process_time() < 0.5:
        pass
    print(flush=True)
    sys.stdin.readline()
    os._exit(0)
try:
    os.wait()
except ChildProcessError:
    print(flush=True)
    sys.stdin.readline()
"""


def test_a_childs_cpu_time_counts_and_its_end_takes_none_away():
    from_the_start = Stopwatch()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", DAEMON], **pipes) as daemon:
        daemon.stdout.readline()
        assert from_the_start.read().cpu_seconds > 0.4

        across_its_end = Stopwatch()
        daemon.stdin.write(b"\n")
        daemon.stdout.readline()
        assert across_its_end.read().cpu_seconds >= 0
