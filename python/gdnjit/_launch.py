"""Where a call runs, and the workspace that it runs in."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ._native import get_threads


class _Thread(threading.local):
    # Not a default in the class, which torch.compile 2.11 would take for the thread's value.
    def __init__(self) -> None:
        #: What `gdnjit.testing` has asked for, as "DEVICE,SCHEDULE,SEED", or empty. Operators take
        #: it as an argument, so that it reaches their backward and compiled graphs guard on it.
        self.emulator = ""


current = _Thread()


def name_emulator(device: str, schedule: str, seed: int) -> str:
    return f"{device},{schedule},{seed}"


@functools.lru_cache
def parse_emulator(emulator: str) -> tuple[str, str, int]:
    """The device and the schedule, each of which may be empty, and the seed."""
    device, schedule, seed = (emulator or ",,0").split(",")
    return device, schedule, int(seed)


def runs_gpu_code(tensor: Tensor, emulator: str) -> bool:
    return tensor.is_cuda or emulator.startswith("emu")


def choose_device(tensor: Tensor, emulator: str) -> tuple[str, str]:
    """The device and schedule for a program from text. The binding chooses those of an operator."""
    device, schedule, _ = parse_emulator(emulator)
    if tensor.is_cuda:
        return str(tensor.device), schedule
    return (device, schedule) if device else ("cpu", "")


def launch(
    function: Callable[..., int], emulator: str, arguments: Sequence[Any], results: Sequence[Tensor]
) -> None:
    """Runs one of the binding's operators."""
    place = parse_emulator(emulator)
    # Without the workspace that it needs, a call does nothing and answers with its size.
    if needed := function(*place, get_threads(), *arguments, None, *results):
        like = next(t for t in (*results, *arguments) if isinstance(t, Tensor))
        workspace = like.new_empty(needed, dtype=torch.uint8)
        function(*place, get_threads(), *arguments, workspace, *results)


def ask(function: Callable[..., Any], emulator: str, arguments: Sequence[Any]) -> Any:
    """Calls without results. An operator then only answers with the bytes of its workspace."""
    return function(*parse_emulator(emulator), 0, *arguments)
