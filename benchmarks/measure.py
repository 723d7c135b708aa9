"""Times whole processes, with all that they start."""

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from tempfile import TemporaryFile

import psutil
from pydantic import BaseModel

_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_EXIT = 10


class Measurement(BaseModel):
    """`peak_bytes` sums the processes' resident sets, so shared pages count more than once.

    `worker_bytes` is the most that any one of Spark's Python workers held. `stages` are seconds
    and `scores` are by feature, both as the process itself reports them.
    """

    wall: float
    cpu: float
    peak_bytes: int
    worker_bytes: int
    stages: dict[str, float] = {}
    scores: dict[str, float] = {}
    stored_bytes: int = 0


def measure(command: Sequence[object]) -> Measurement:
    # Spark's workers outlive their parent, so no wait() reports their CPU time. It is polled.
    cpu_by_process: dict[psutil.Process, float] = {}
    peak = worker_peak = 0
    waited_for, started = _cpu_of_ended_children(), time.perf_counter()
    with TemporaryFile("w+") as log:
        root = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        while root.poll() is None:
            resident = 0
            for process in _tree(root):
                with suppress(psutil.Error), process.oneshot():
                    cpu_by_process[process] = sum(process.cpu_times()[:2])
                    resident += (held := process.memory_info().rss)
                    if process.pid != root.pid and process.name().startswith("python"):
                        worker_peak = max(worker_peak, held)
            peak = max(peak, resident)
            with suppress(subprocess.TimeoutExpired):
                root.wait(_SECONDS_BETWEEN_LOOKS)
        wall = time.perf_counter() - started
        if root.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read()[-3000:]}")
    cpu = max(sum(cpu_by_process.values()), _cpu_of_ended_children() - waited_for)
    _wait_until_gone(list(cpu_by_process))
    return Measurement(wall=wall, cpu=cpu, peak_bytes=peak, worker_bytes=worker_peak)


def median(measurements: Sequence[Measurement]) -> Measurement:
    return sorted(measurements, key=lambda found: found.wall)[len(measurements) // 2]


def _tree(root: subprocess.Popen[bytes]) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process := psutil.Process(root.pid), *process.children(recursive=True)]
    return []


def _cpu_of_ended_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _wait_until_gone(processes: list[psutil.Process]) -> None:
    """A JVM that is still shutting down would slow the next contender."""
    deadline = time.monotonic() + _SECONDS_TO_EXIT
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.02)
