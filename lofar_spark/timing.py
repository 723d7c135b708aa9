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
    """Counts from its creation. CPU time includes child processes, such as a local Spark."""

    def __init__(self) -> None:
        self._wall = time.perf_counter()
        self._cpu = _cpu_of_process_tree()

    def read(self) -> Timing:
        return Timing(time.perf_counter() - self._wall, _cpu_of_process_tree() - self._cpu)


def _cpu_of_process_tree() -> float:
    seconds = 0.0
    root = psutil.Process()
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error):
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return seconds
