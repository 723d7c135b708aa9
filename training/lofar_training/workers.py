"""The processes that train together: this one alone, or all that `torchrun` started."""

import gc
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import psutil
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from lofar_spark.errors import LofarError
from lofar_spark.progress import log
from lofar_spark.timing import Stopwatch, Timing

T = TypeVar("T")


@dataclass(frozen=True)
class Workers:
    """Every worker runs the same code, and must make the same calls here in the same order."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def hardware(self) -> str:
        if self.device.type == "cpu":
            return "CPU"
        return f"GPU ({self.count} × {torch.cuda.get_device_name(self.device)})"

    @property
    def on_this_host(self) -> int:
        return int(os.environ.get("LOCAL_WORLD_SIZE", self.count))

    def sum(self, values: Tensor) -> Tensor:
        """The sum over workers, on the device of `values`."""
        if self.count == 1:
            return values
        total = values.to(self.device, copy=True)
        dist.all_reduce(total)
        return total.to(values.device)

    def others(self, values: Tensor) -> list[Tensor]:
        """What each of the other workers gave here, of any length, on this worker's device."""
        if self.count == 1:
            return []
        given: list[Any] = [None] * self.count
        dist.all_gather_object(given, values.cpu())
        return [theirs.to(self.device) for rank, theirs in enumerate(given) if rank != self.rank]

    def average_gradients(self, parameters: Iterable[nn.Parameter]) -> None:
        """All-reduces gradients. DistributedDataParallel cannot step gates and weights in turn."""
        if self.count > 1:
            gradients = [p.grad for p in parameters if p.grad is not None]
            vector_to_parameters(self.sum(parameters_to_vector(gradients)) / self.count, gradients)

    def once(self, action: Callable[[], T]) -> T:
        """Runs `action` on the first worker, and gives its result or its error to all.

        Whatever decides the next step is read this way, so that no two workers see different files.
        """
        if self.count == 1:
            return action()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = action()
            except (LofarError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome)
        result: T = outcome[0]
        if outcome[1] is not None:
            raise outcome[1]
        return result

    def available_bytes(self) -> int:
        """What each worker has room for: the least that is free on any of their devices."""
        if self.device.type == "cuda":
            own = torch.cuda.mem_get_info(self.device)[0]
        else:
            own = psutil.virtual_memory().available // self.on_this_host
        return min([own, *map(int, self.others(torch.tensor(own)))])

    def free_memory(self) -> None:
        """TorchRec's modules hold cycles, so a finished model's tables wait for the collector."""
        gc.collect()
        if self.device.type == "cuda":
            torch.cuda.empty_cache()

    def elapsed(self, stopwatch: Stopwatch) -> Timing:
        """CPU time is that of all workers. GPU time is how long the GPUs were held, busy or not."""
        on_gpu = self.device.type == "cuda"
        if on_gpu:
            torch.cuda.synchronize(self.device)
        own = stopwatch.read()
        cpu_seconds = float(self.sum(torch.tensor(own.cpu_seconds, dtype=torch.float64)))
        return Timing(own.wall_seconds, cpu_seconds, own.wall_seconds * self.count * on_gpu)


@contextmanager
def started() -> Iterator[Workers]:
    """Joins the other workers, on CUDA where there is a GPU. It may be nested."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    # Closed gates and idle Adam moments decay into denormals, which slow a CPU severalfold.
    torch.set_flush_denormal(True)
    # Steps are short, and on a busy host several threads spend nearly all of one waiting.
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", 1)))

    is_outermost = not dist.is_initialized()
    backend = "nccl" if device.type == "cuda" else "gloo"
    if is_outermost and dist.is_torchelastic_launched():
        dist.init_process_group(backend)
    elif is_outermost:
        # Gloo opens a port even for a single process.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        store = dist.HashStore()  # type: ignore[attr-defined]
        dist.init_process_group(backend, store=store, rank=0, world_size=1)
    # What is loaded by now stays, so `free_memory` need not walk it for every model.
    gc.freeze()
    if dist.get_rank() > 0:
        log.setLevel(logging.ERROR)
    try:
        yield Workers(device, dist.get_rank(), dist.get_world_size())
    finally:
        if is_outermost:
            gc.unfreeze()
            if dist.get_world_size() > 1:
                # A model keeps the group's threads alive, which abort if they outlast Python.
                gc.collect()
            torch.set_flush_denormal(False)
            dist.destroy_process_group()
