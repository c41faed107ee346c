"""Tests GPU code: where there is no GPU, or with another schedule."""

import contextlib
from collections.abc import Iterator

from . import _launch
from ._native import library, to_namespace

__all__ = ["count_tensor_maps", "emulate", "use_schedule"]


@contextlib.contextmanager
def emulate(target: str, schedule: str | None = None, seed: int = 0) -> Iterator[None]:
    """Runs this thread's calls on CPU tensors as PTX for `target`, such as "sm_80".

    The backward of such a call is emulated too, whenever and on whichever thread it runs.
    `schedule` names a family of schedules, such as "mma". A `seed` other than zero shuffles the
    order of blocks and warps. A race or a bad access raises RuntimeError.
    """
    if not isinstance(target, str):
        raise TypeError(f"'target' must be a name such as 'sm_80', but is {target!r}")
    _check_schedule("schedule", schedule)
    if not isinstance(seed, int) or not 0 <= seed < 2**63:
        raise ValueError(f"'seed' must be an integer from 0 to 2**63 - 1, but is {seed!r}")
    device = f"emu:{target}"
    try:
        library.check_device(device)
    except ValueError as error:
        raise ValueError(f"'target' cannot be emulated: {error}") from None

    outer_device, outer_schedule, _ = _launch.parse_emulator(_launch.current.emulator)
    # Another emulator's schedule belongs to its target.
    with _choose(device, schedule or ("" if outer_device else outer_schedule), int(seed)):
        yield


@contextlib.contextmanager
def use_schedule(name: str | None) -> Iterator[None]:
    """Gives this thread's calls on a GPU or an emulator, and their backward, that schedule.

    None is the target's default. A call raises ValueError if its target has no such schedule.
    """
    _check_schedule("name", name)
    device, _, seed = _launch.parse_emulator(_launch.current.emulator)
    with _choose(device, name or "", seed):
        yield


def count_tensor_maps() -> dict[str, int]:
    """What became of the tensor maps that this process's calls have wanted for TMA.

    A map is "encoded", "unsuited" to its tensor, or "refused" by the driver. Without its map a
    kernel copies with its threads, which gives the same bits more slowly.
    """
    return vars(to_namespace(library.count_tensor_maps()))


def _check_schedule(name: str, schedule: str | None) -> None:
    if not (schedule is None or (isinstance(schedule, str) and schedule.isidentifier())):
        raise ValueError(f"'{name}' must be None or a name such as 'mma', but is {schedule!r}")


@contextlib.contextmanager
def _choose(device: str, schedule: str, seed: int) -> Iterator[None]:
    outer = _launch.current.emulator
    _launch.current.emulator = _launch.name_emulator(device, schedule, seed)
    try:
        yield
    finally:
        _launch.current.emulator = outer
