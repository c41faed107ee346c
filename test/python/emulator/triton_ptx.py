"""Compiles Triton kernels without a GPU, and runs their PTX on the emulator."""

import re
from dataclasses import dataclass
from typing import Any

import emulator_bridge
import torch
import triton
from triton.backends.compiler import GPUTarget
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
class Kernel:
    """A compiled kernel and the arguments that it was specialised for."""

    target: str
    name: str
    ptx: str
    threads: int
    shared_bytes: int
    args: tuple[torch.Tensor | int, ...]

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


def compile_kernel(
    function: Any,
    target: str,
    *args: torch.Tensor | int,
    warps: int = 4,
    **constants: Any,
) -> Kernel:
    """Pointers, and integers that are multiples of 16, are declared aligned."""
    types = ["i32" if isinstance(a, int) else _POINTERS[a.dtype] for a in args]
    signature = dict(zip(function.arg_names, types, strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {
        (i,): [["tt.divisibility", 16]]
        for i, a in enumerate(args)
        if not isinstance(a, int) or a % 16 == 0
    }
    source = GluonASTSource if function.is_gluon() else ASTSource
    compiled = triton.compile(
        source(function, signature, constants, aligned),
        target=GPUTarget("cuda", int(target.removeprefix("sm_").rstrip("a")), 32),
        options={"num_warps": warps},
    )
    return Kernel(
        target,
        compiled.metadata.name,
        compiled.asm["ptx"],
        32 * warps,
        compiled.metadata.shared,
        args,
    )
