"""Runs PTX on the emulator, through test/Unit/Emulator/PythonBridge.cpp."""

import ctypes
import functools
from collections.abc import Sequence
from ctypes import c_char_p, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path

import torch

_READ_WRITE = 1
_DEFAULT_SHARED_BYTES = 48 * 1024


class Fault(Exception):
    """The emulator refused the PTX or found an error while running it."""


class Counters(ctypes.Structure):
    _fields_ = (
        ("global_bytes_read", c_uint64),
        ("global_bytes_written", c_uint64),
        ("global_reads_by_width", c_uint64 * 6),
        ("global_writes_by_width", c_uint64 * 6),
        ("tensor_core_flops", c_uint64),
        ("bank_conflicts", c_uint64),
        ("barriers", c_uint64),
        ("warp_instructions", c_uint64),
    )


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint32 * 3),
        ("block", c_uint32 * 3),
        ("dynamic_shared_bytes", c_uint32),
        ("max_dynamic_shared_bytes", c_uint32),
        ("schedule_seed", c_uint64),
        ("max_warp_instructions", c_uint64),
    )


class _Buffer(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("data", c_void_p),
        ("bytes", c_size_t),
        ("kind", c_uint8),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("target", c_char_p),
        ("ptx", c_char_p),
        ("kernel", c_char_p),
        ("config", _Config),
        ("params", ctypes.POINTER(c_void_p)),
        ("buffers", ctypes.POINTER(_Buffer)),
        ("num_buffers", c_size_t),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    build = Path(__file__).resolve().parents[3] / "build"
    library = ctypes.CDLL(str(build / "lib" / "libGdnEmulatorBridge.so"))
    library.gdnEmulatorLaunch.restype = ctypes.c_bool
    return library


def launch(
    target: str,
    ptx: str,
    kernel: str,
    args: Sequence[torch.Tensor | int],
    *,
    blocks: int = 1,
    threads: int = 32,
    shared_bytes: int = 0,
    seed: int = 0,
) -> Counters:
    """Launches a kernel. Tensors become pointers to buffers that it may change."""
    tensors = {i: a for i, a in enumerate(args) if isinstance(a, torch.Tensor)}
    assert all(tensor.is_contiguous() for tensor in tensors.values())
    buffers = [
        _Buffer(f"argument {i}".encode(), t.data_ptr(), t.nbytes, _READ_WRITE)
        for i, t in tensors.items()
    ]
    # A narrower parameter reads the low bytes.
    values = [c_uint64(a if isinstance(a, int) else a.data_ptr()) for a in args]
    opt_in = shared_bytes if shared_bytes > _DEFAULT_SHARED_BYTES else 0
    request = _Launch(
        target.encode(),
        ptx.encode(),
        kernel.encode(),
        _Config((blocks, 1, 1), (threads, 1, 1), shared_bytes, opt_in, seed, 1 << 26),
        (c_void_p * len(values))(*map(ctypes.addressof, values)),
        (_Buffer * len(buffers))(*buffers),
        len(buffers),
    )
    counters = Counters()
    message = ctypes.create_string_buffer(4096)
    if not _library().gdnEmulatorLaunch(
        ctypes.byref(request), ctypes.byref(counters), message, c_size_t(len(message))
    ):
        raise Fault(message.value.decode())
    return counters
