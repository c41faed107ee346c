"""Says what is wrong with an argument, in the caller's own names and layouts.

The library checks every call before it launches anything. So a call that succeeds does not pay
for `Shapes`: the entries use it after a failure, to find better words.
"""

from itertools import pairwise
from numbers import Integral
from typing import Any, Literal

import torch
from torch import Tensor

from ._assertion import assert_async

FLOATS = (torch.float32, torch.bfloat16, torch.float16)
INTEGERS = (torch.int32, torch.int64)

Segment = int | Literal["auto"] | None
#: What "auto" means across ranks. Bits depend on it.
AUTO_SEGMENT = 4096
SEGMENT_MULTIPLE, MAX_SEGMENT = 64, 2**24
#: torch refuses a longer one even if the condition holds.
_MAX_DEVICE_MESSAGE = 250


def refuse(name: str, problem: str) -> ValueError:
    """An error that hides the one being handled, which it explains."""
    error = ValueError(f"'{name}' {problem}")
    error.__suppress_context__ = True
    return error


def can_read(tensor: Tensor) -> bool:
    """Whether the host can look at it without waiting for a device or breaking a graph."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def assert_on_device(holds: Tensor, message: str) -> None:
    """If it fails, no later work on the GPU gives a result, and the host's next wait raises."""
    assert_async(holds, message[:_MAX_DEVICE_MESSAGE])


def require(holds: Tensor, name: str, problem: str) -> None:
    """For a condition on an argument's values."""
    if not can_read(holds):
        assert_on_device(holds, f"'{name}' {problem}")
    elif not holds:
        raise refuse(name, problem)


def check_release(package: str, found: str, verified: str) -> None:
    """For an adapter that leans on private parts of `package`, which any release may change."""
    if found.split(".")[:2] != verified.split("."):
        raise RuntimeError(
            f"gdnjit is verified with {package} {verified} only, and relies on its private "
            f"methods, but found {found}. Install '{package}=={verified}.*'"
        )


def check_is_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"'{name}' must be a tensor, but is {type(value).__name__}") from None


class Shapes:
    """Checks that tensors share a device, and that dimensions of one name have one size."""

    def __init__(self) -> None:
        self._sizes: dict[str, tuple[int, str]] = {}
        self._first: tuple[torch.device, str] | None = None

    def __getitem__(self, dim: str) -> int:
        return self._sizes[dim][0]

    def get_source(self, dim: str) -> str:
        return self._sizes[dim][1]

    def bind(self, dim: str, size: int, source: str) -> None:
        self._sizes[dim] = (size, source)

    def check(
        self, name: str, tensor: Any, layout: str | None, dtypes: tuple[Any, ...] = FLOATS
    ) -> None:
        """`layout` is as in "B, T, D", or None for any shape."""
        check_is_tensor(name, tensor)
        if tensor.layout != torch.strided or tensor.is_nested:
            raise refuse(name, "must be a dense tensor, neither sparse nor nested")
        if tensor.dtype not in dtypes:
            choice = " or ".join(str(dtype) for dtype in dtypes)
            raise refuse(name, f"must be {choice}, but is {tensor.dtype}")
        self._check_device(name, tensor.device)
        if layout is None:
            return

        dims = layout.split(", ")
        if tensor.dim() != len(dims):
            raise refuse(name, f"must have the shape [{layout}], but has {list(tensor.shape)}")
        for dim, size in zip(dims, tensor.shape, strict=True):
            expected, source = self._sizes.setdefault(dim, (size, name))
            if size != expected:
                raise refuse(
                    name,
                    f"must have the shape [{layout}] with {dim} = {expected} as in '{source}', "
                    f"but has {list(tensor.shape)}",
                )

    def check_optional(
        self, name: str, tensor: Any, layout: str, dtypes: tuple[Any, ...] = FLOATS
    ) -> None:
        if tensor is not None:
            self.check(name, tensor, layout, dtypes)

    def check_sequences(self, cu_seqlens: Any) -> None:
        """Binds N, the number of sequences, once B is bound."""
        batch, source = self._sizes["B"]
        if cu_seqlens is None:
            self.bind("N", batch, source)
            return
        self.check("cu_seqlens", cu_seqlens, "N + 1", INTEGERS)
        if len(cu_seqlens) == 0:
            raise refuse("cu_seqlens", "must start at 0, but is empty")
        if batch != 1:
            raise refuse("cu_seqlens", f"needs a batch of 1, but '{source}' has a batch of {batch}")
        self.bind("N", len(cu_seqlens) - 1, "cu_seqlens")

    def _check_device(self, name: str, device: torch.device) -> None:
        if self._first is None:
            self._first = (device, name)
            if device.type not in ("cpu", "cuda", "meta"):
                raise refuse(name, f"must be on the CPU or a CUDA device, but is on {device}")
        expected, source = self._first
        if device != expected:
            raise refuse(name, f"must be on {expected} as '{source}' is, but is on {device}")


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        if not (value is None or isinstance(value, (bool, int))):
            raise TypeError(f"'{name}' must be a bool, but is {type(value).__name__}") from None


def to_number(name: str, value: Any) -> Any:
    if isinstance(value, (float, int, torch.SymFloat)):
        return value
    # A tensor would have to be waited for, and would get no gradient.
    if isinstance(value, Tensor) or not hasattr(value, "__float__"):
        raise TypeError(f"'{name}' must be a number, but is {type(value).__name__}")
    return float(value)


def check_segment(segment: Any) -> None:
    if segment is None or (isinstance(segment, str) and segment == "auto"):
        return
    is_length = isinstance(segment, Integral) and 0 < int(segment) <= MAX_SEGMENT
    if not is_length or segment % SEGMENT_MULTIPLE != 0:
        lengths = f"a multiple of {SEGMENT_MULTIPLE} from {SEGMENT_MULTIPLE} to {MAX_SEGMENT}"
        raise refuse("segment", f"must be 'auto', None or {lengths}, but is {segment!r}")


def is_silu(activation: Any) -> bool:
    if activation is None:
        return False
    if isinstance(activation, str) and activation in ("silu", "swish"):
        return True
    raise refuse("activation", f"must be None, 'silu' or 'swish', but is {activation!r}")


def check_host_boundaries(cu_seqlens_cpu: Any, cu_seqlens: Any, tokens: Any) -> None:
    """Checks the copy of boundaries that may be on a GPU. `tokens` is [B, T, ...]."""
    name = "cu_seqlens_cpu"
    if cu_seqlens is None:
        raise refuse(name, "is a copy of 'cu_seqlens', which is missing")
    check_is_tensor("cu_seqlens", cu_seqlens)
    Shapes().check(name, cu_seqlens_cpu, "N + 1", INTEGERS)
    if not cu_seqlens_cpu.is_cpu:
        raise refuse(name, f"must be on the CPU, but is on {cu_seqlens_cpu.device}")
    if cu_seqlens_cpu.shape != cu_seqlens.shape:
        raise refuse(name, f"must have the shape of 'cu_seqlens', {list(cu_seqlens.shape)}")
    if torch.compiler.is_compiling():
        return  # A graph cannot branch on values.

    edges = cu_seqlens_cpu.tolist()
    if edges[:1] != [0] or any(end < start for start, end in pairwise(edges)):
        raise refuse(name, "must start at 0 and never decrease")
    if edges[-1] > tokens.shape[1]:
        raise refuse(name, f"ends at {edges[-1]}, but there are only {tokens.shape[1]} tokens")
    if cu_seqlens.is_cpu and cu_seqlens.tolist() != edges:
        raise refuse(name, "differs from 'cu_seqlens'")


def renamed(error: Exception, **names: str) -> Exception:
    """Puts the caller's names for arguments in place of an operator's."""
    if type(error) is ValueError:
        message = str(error)
        for inner, outer in names.items():
            message = message.replace(f"'{inner}'", f"'{outer}'")
        error.args = (message,)
    return error
