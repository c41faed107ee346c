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
    function: Callable[..., int], emulator: str, inputs: Sequence[Any], results: Sequence[Any]
) -> None:
    """Runs one of the binding's operators, or a program."""
    device, schedule, seed = parse_emulator(emulator) if emulator else ("", "", 0)
    # Without the workspace that it needs, a call does nothing and answers with its size.
    if needed := function(device, schedule, seed, get_threads(), None, *inputs, *results):
        like = next(t for t in (*results, *inputs) if isinstance(t, Tensor))
        workspace = like.new_empty(needed, dtype=torch.uint8)
        function(device, schedule, seed, get_threads(), workspace, *inputs, *results)


def ask(
    function: Callable[..., Any], emulator: str, inputs: Sequence[Any], results: Sequence[Any] = ()
) -> Any:
    """Runs nothing. An operator then answers with the bytes of its workspace."""
    return function(*parse_emulator(emulator), 0, False, *inputs, *results)
