"""Times whole processes, with all that they start."""

import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

import psutil

from lofar_spark.data.synthetic import AdLogs
from lofar_spark.storage import Location

_SECONDS_BETWEEN_LOOKS = 0.25


@dataclass(frozen=True)
class Measurement:
    """Memory is the sum of the processes' resident sets, so shared pages count more than once."""

    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def measure(command: Sequence[object]) -> Measurement:
    # Spark's workers outlive their parent, so no wait() reports their CPU time. It is polled.
    cpu_by_process: dict[int, float] = {}
    peak, started = 0, time.perf_counter()
    with TemporaryFile("w+") as log:
        root = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
        while root.poll() is None:
            resident = 0
            with suppress(psutil.Error):
                for process in [tree := psutil.Process(root.pid), *tree.children(recursive=True)]:
                    cpu_by_process[process.pid] = sum(process.cpu_times()[:2])
                    resident += process.memory_info().rss
            peak = max(peak, resident)
            with suppress(subprocess.TimeoutExpired):
                root.wait(_SECONDS_BETWEEN_LOOKS)
        wall = time.perf_counter() - started
        if root.returncode:
            log.seek(0)
            raise RuntimeError(f"{command} failed:\n{log.read()[-3000:]}")
    return Measurement(wall, sum(cpu_by_process.values()), peak)


def median(measurements: Sequence[Measurement]) -> Measurement:
    return sorted(measurements, key=lambda found: found.wall_seconds)[len(measurements) // 2]


def generated(logs: AdLogs, cache: Path) -> Path:
    """A folder with these logs, which is written the first time that it is asked for."""
    folder = cache / f"logs-{logs.rows}x{logs.features}{'-strings' * logs.string_ids}"
    if not (folder / "_SUCCESS").exists():
        logs.write(Location.parse(folder))
        (folder / "_SUCCESS").touch()
    return folder


def measure_rank(logs: Path, run: Path, *options: object) -> Measurement:
    """`lofar rank` for clicks on two cores, from nothing."""
    shutil.rmtree(run, ignore_errors=True)
    lofar = Path(sys.executable).with_name("lofar")
    command = [lofar, "rank", logs, "--label", "click", "--exclude", "conversion"]
    return measure([*command, "--master", "local[2]", "--out", run, *options])
