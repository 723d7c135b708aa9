"""Wall, CPU and GPU time of a piece of work."""

import time
from contextlib import suppress
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class Timing:
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    gpu_seconds: float = 0.0

    def __add__(self, other: "Timing") -> "Timing":
        return Timing(
            self.wall_seconds + other.wall_seconds,
            self.cpu_seconds + other.cpu_seconds,
            self.gpu_seconds + other.gpu_seconds,
        )


class Stopwatch:
    """Counts from its creation. CPU time includes running children, such as a local Spark."""

    def __init__(self) -> None:
        self._wall, self._own_cpu = time.perf_counter(), time.process_time()
        self._children = _cpu_by_child()

    def read(self) -> Timing:
        # Each child is compared with itself, since one that has ended takes its time with it.
        children = sum(now - self._children.get(c, 0.0) for c, now in _cpu_by_child().items())
        own = time.process_time() - self._own_cpu
        return Timing(time.perf_counter() - self._wall, own + children)


def _cpu_by_child() -> dict[psutil.Process, float]:
    seconds = {}
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            times = child.cpu_times()
            seconds[child] = times.user + times.system
    return seconds


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"
