"""Tests GPU code where there is no GPU."""

import contextlib
from collections.abc import Iterator

from . import _launch
from ._native import library

__all__ = ["emulate"]


@contextlib.contextmanager
def emulate(target: str, schedule: str | None = None, seed: int = 0) -> Iterator[None]:
    """Runs this thread's calls on CPU tensors as PTX for `target`, such as "sm_80".

    The backward of such a call is emulated too, whenever and on whichever thread it runs.
    `schedule` names a family of schedules, such as "mma". A `seed` other than zero shuffles the
    order of blocks and warps. A race or a bad access raises RuntimeError.
    """
    if not isinstance(target, str):
        raise TypeError(f"'target' must be a name such as 'sm_80', but is {target!r}")
    if not (schedule is None or (isinstance(schedule, str) and schedule.isidentifier())):
        raise ValueError(f"'schedule' must be None or a name such as 'mma', but is {schedule!r}")
    if not isinstance(seed, int) or not 0 <= seed < 2**63:
        raise ValueError(f"'seed' must be an integer from 0 to 2**63 - 1, but is {seed!r}")
    device = f"emu:{target}"
    try:
        library.check_device(device)
    except ValueError as error:
        raise ValueError(f"'target' cannot be emulated: {error}") from None

    outer = _launch.current.emulator
    _launch.current.emulator = _launch.name_emulator(device, schedule or "", int(seed))
    try:
        yield
    finally:
        _launch.current.emulator = outer
