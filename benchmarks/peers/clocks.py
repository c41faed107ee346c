"""Times one turn of a contender, whose calls each have their own copy of the inputs."""

import itertools
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).resolve().parents[1]))
from timing import take_turns

#: A turn repeats a call until it lasts about this long.
TURN_MS = 50
#: With more calls than this, the driver's queue could fill up and stall the host.
MOST_QUEUED_CALLS = 24
#: No GPU's clock is faster.
CYCLES_PER_MS = 3_000_000


@dataclass
class Turn:
    """Milliseconds for one call."""

    ms: float
    #: What the host spends on queueing a call for a GPU.
    host_ms: float | None = None
    #: The GPU had to wait for the host, so `ms` holds some of the host's time.
    waited: bool = False


def count_copies(device: torch.device, input_bytes: int) -> int:
    """Of the inputs: enough that a GPU's cache has lost a copy before its next use."""
    if device.type != "cuda":
        return 1
    cache_bytes: int = torch.cuda.get_device_properties(device).L2_cache_size
    return math.ceil(3 * cache_bytes / input_bytes)


class Clock:
    def __init__(self, calls: Sequence[Callable[[], object]], device: torch.device) -> None:
        self.calls, self.on_gpu = itertools.cycle(calls), device.type == "cuda"
        # While a result lives, the next call cannot write to the same, cached memory.
        self.results: deque[object] = deque(maxlen=len(calls) - 1)
        for _ in calls:
            self.call()
        self.repeats, self.host_ms = 1, 1.0
        self.repeats = math.ceil(TURN_MS / self.take_turn().ms)
        if self.on_gpu:
            self.repeats = min(self.repeats, MOST_QUEUED_CALLS)

    def call(self) -> None:
        self.results.append(next(self.calls)())

    def take_turn(self) -> Turn:
        if self.on_gpu:
            return self.take_gpu_turn()
        # It starts with an untimed turn, since a peer's threads go on spinning for a while.
        return Turn(take_turns({"call": self.call}, 1, self.repeats)["call"][0])

    def take_gpu_turn(self) -> Turn:
        """The GPU idles until all calls are queued, so that its time and the host's are apart."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        torch.cuda._sleep(int(CYCLES_PER_MS * (1 + 1.5 * self.repeats * self.host_ms)))
        start.record()
        began = time.perf_counter()
        for _ in range(self.repeats):
            self.call()
        host_ms = 1e3 * (time.perf_counter() - began) / self.repeats
        waited = start.query()
        end.record()
        end.synchronize()
        # A call that waits for the GPU has also waited out the pause, which must not grow for it.
        self.host_ms = min(host_ms, 5)
        return Turn(start.elapsed_time(end) / self.repeats, host_ms, waited)
