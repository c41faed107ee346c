"""Compiles Triton kernels without a GPU, and runs their PTX on the emulator."""

import re
from dataclasses import dataclass
from typing import Any
from unittest import mock

import emulator_bridge
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST
from triton.compiler import ASTSource
from triton.experimental.gluon._runtime import GluonASTSource

_POINTERS = {
    torch.bfloat16: "*bf16",
    torch.float16: "*fp16",
    torch.float32: "*fp32",
    torch.float64: "*fp64",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


@dataclass
class Descriptor:
    """A tensor descriptor that the host makes. Gluon's also name their layout."""

    tensor: torch.Tensor
    block: tuple[int, ...]
    layout: Any = None

    def get_type(self) -> str:
        layout = f",{self.layout!r}" if self.layout else ""
        return f"tensordesc<{_POINTERS[self.tensor.dtype][1:]}{list(self.block)}{layout}>"

    def expand(self, chosen: dict[str, Any]) -> list[emulator_bridge.TensorMap | int]:
        """The parameters that stand for it, with the box and swizzle that Triton chose."""
        element = TMA_DTYPE_DEVICE_TO_HOST[chosen["elem_type"]]
        tensor = self.tensor
        tensor_map = emulator_bridge.TensorMap(
            tensor, element, chosen["block_size"], chosen["swizzle"]
        )
        return [tensor_map, *tensor.shape, *tensor.stride()]


@dataclass
class Kernel:
    """A compiled kernel and the arguments that it was specialised for."""

    target: str
    name: str
    ptx: str
    threads: int
    shared_bytes: int
    args: list[torch.Tensor | emulator_bridge.TensorMap | int]

    def uses(self, form: str) -> bool:
        """Whether a line of the PTX matches `form`, in which `*` is any text."""
        pattern = ".*".join(map(re.escape, form.split("*")))
        return re.search(pattern, self.ptx) is not None

    def run(self, blocks: int = 1, seed: int = 0) -> emulator_bridge.Counters:
        # Triton appends two scratch pointers, which these kernels do not use.
        return emulator_bridge.launch(
            self.target,
            self.ptx,
            self.name,
            [*self.args, 0, 0],
            blocks=blocks,
            threads=self.threads,
            shared_bytes=self.shared_bytes,
            seed=seed,
        )


def _get_type(argument: torch.Tensor | Descriptor | int) -> str:
    if isinstance(argument, Descriptor):
        return argument.get_type()
    return "i32" if isinstance(argument, int) else _POINTERS[argument.dtype]


# Only the PTX is read, and assembling it would take longer than making it.
@mock.patch.object(CUDABackend, "make_cubin", lambda *_: b"")
def compile_kernel(
    function: Any,
    target: str,
    *args: torch.Tensor | Descriptor | int,
    warps: int = 4,
    **constants: Any,
) -> Kernel:
    """Pointers, and integers that are multiples of 16, are declared aligned."""
    signature = dict(zip(function.arg_names, map(_get_type, args), strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {
        (i,): [["tt.divisibility", 16]]
        for i, a in enumerate(args)
        if isinstance(a, torch.Tensor) or (isinstance(a, int) and a % 16 == 0)
    }
    source = GluonASTSource if function.is_gluon() else ASTSource
    compiled = triton.compile(
        source(function, signature, constants, aligned),
        target=GPUTarget("cuda", int(target.removeprefix("sm_").rstrip("a")), 32),
        options={"num_warps": warps},
    )
    choices = iter(compiled.metadata.tensordesc_meta or [])
    params: list[torch.Tensor | emulator_bridge.TensorMap | int] = []
    for a in args:
        params += a.expand(next(choices)) if isinstance(a, Descriptor) else [a]
    return Kernel(
        target,
        compiled.metadata.name,
        compiled.asm["ptx"],
        32 * compiled.metadata.num_warps,
        compiled.metadata.shared,
        params,
    )
