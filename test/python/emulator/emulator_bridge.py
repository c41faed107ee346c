"""Runs PTX on the emulator, through test/Unit/Emulator/PythonBridge.cpp."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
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
        ("warpgroup_products", c_uint64),
        ("bulk_copies", c_uint64),
        ("mbarrier_phases", c_uint64),
        ("load_bank_conflicts", c_uint64),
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
        ("params", POINTER(c_void_p)),
        ("buffers", POINTER(_Buffer)),
        ("num_buffers", c_size_t),
    )


class _TensorMapArguments(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("rank", c_uint32),
        ("address", c_void_p),
        ("sizes", POINTER(c_uint64)),
        ("strides", POINTER(c_uint64)),
        ("box", POINTER(c_uint32)),
        ("element_strides", POINTER(c_uint32)),
        ("interleave", c_int),
        ("swizzle", c_int),
        ("promotion", c_int),
        ("fill", c_int),
    )


@functools.cache
def _library() -> ctypes.CDLL:
    build = Path(__file__).resolve().parents[3] / "build"
    library = ctypes.CDLL(str(build / "lib" / "libGdnEmulatorBridge.so"))
    library.gdnEmulatorLaunch.restype = ctypes.c_bool
    library.gdnEmulatorEncodeTensorMap.restype = ctypes.c_bool
    return library


def _call(function: Callable[..., bool], *args: object) -> None:
    message = ctypes.create_string_buffer(4096)
    if not function(*args, message, c_size_t(len(message))):
        raise Fault(message.value.decode())


@dataclass
class TensorMap:
    """A parameter of 128 bytes. `type` and `swizzle` are the driver's numbers."""

    tensor: torch.Tensor
    type: int
    box: Sequence[int]
    swizzle: int

    def encode(self) -> torch.Tensor:
        tensor, rank = self.tensor, self.tensor.dim()
        strides = [stride * tensor.itemsize for stride in tensor.stride()[:-1]]
        arguments = _TensorMapArguments(
            self.type,
            rank,
            tensor.data_ptr(),
            (c_uint64 * rank)(*reversed(tensor.shape)),
            (c_uint64 * rank)(*reversed(strides)),
            (c_uint32 * rank)(*reversed(self.box)),
            (c_uint32 * rank)(*[1] * rank),
            swizzle=self.swizzle,
        )
        encoded = torch.empty(128, dtype=torch.uint8)  # PyTorch aligns to 64 bytes.
        encode = _library().gdnEmulatorEncodeTensorMap
        _call(encode, ctypes.byref(arguments), c_void_p(encoded.data_ptr()))
        return encoded


def _get_span(tensor: torch.Tensor) -> int:
    """The bytes from a view's first element to the end of its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.itemsize


def _make_value(argument: torch.Tensor | TensorMap | int) -> torch.Tensor:
    if isinstance(argument, TensorMap):
        return argument.encode()
    # A narrower parameter reads the low bytes.
    return torch.tensor(argument if isinstance(argument, int) else argument.data_ptr())


def launch(
    target: str,
    ptx: str,
    kernel: str,
    args: Sequence[torch.Tensor | TensorMap | int],
    *,
    blocks: int = 1,
    threads: int = 32,
    shared_bytes: int = 0,
    seed: int = 0,
) -> Counters:
    """Launches a kernel. Tensors become pointers to buffers that it may change."""
    tensors = {i: a for i, a in enumerate(args) if isinstance(a, torch.Tensor)}
    assert all(tensor.is_contiguous() for tensor in tensors.values())
    tensors |= {i: a.tensor for i, a in enumerate(args) if isinstance(a, TensorMap)}
    buffers = [
        _Buffer(f"argument {i}".encode(), t.data_ptr(), _get_span(t), _READ_WRITE)
        for i, t in tensors.items()
    ]
    values = [_make_value(a) for a in args]
    opt_in = shared_bytes if shared_bytes > _DEFAULT_SHARED_BYTES else 0
    request = _Launch(
        target.encode(),
        ptx.encode(),
        kernel.encode(),
        _Config((blocks, 1, 1), (threads, 1, 1), shared_bytes, opt_in, seed, 1 << 26),
        (c_void_p * len(values))(*(value.data_ptr() for value in values)),
        (_Buffer * len(buffers))(*buffers),
        len(buffers),
    )
    counters = Counters()
    _call(_library().gdnEmulatorLaunch, ctypes.byref(request), ctypes.byref(counters))
    return counters
