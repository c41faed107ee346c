"""The causal convolution and its backward, which take `seq_idx` beside the op's inputs."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from .._launch import launch, runs_gpu_code
from .._runs import find_runs
from .registration import Operator


class _Samples:
    """The runs of equal values in `seq_idx` [B, T], as the sequences of one packed row."""

    def __init__(self, seq_idx: Tensor, emulator: str) -> None:
        # The emulator stands in for a GPU, whose values the host does not read.
        reads = not runs_gpu_code(seq_idx, emulator)
        self.cu_seqlens = find_runs(seq_idx, may_count=reads)
        padding = (seq_idx < 0).reshape(1, -1, 1)
        self.padding = None if reads and not padding.any() else padding

    @staticmethod
    def pack(tokens: Tensor) -> Tensor:
        return tokens.flatten(0, 1)[None]

    def pack_without_padding(self, tokens: Tensor) -> Tensor:
        packed = self.pack(tokens)
        return packed if self.padding is None else packed.masked_fill(self.padding, 0)


class ConvOperator(Operator):
    extras = ("seq_idx",)

    def run(self, arguments: Sequence[Any], results: list[Any]) -> None:
        seq_idx, emulator = arguments[self.places["seq_idx"]], arguments[-1]
        if seq_idx is None:
            Operator.run(self, arguments, results)
            return
        samples, named = _Samples(seq_idx, emulator), self.name_all(arguments, results)
        # A zero gradient would not keep a NaN in the padding from that of the weight.
        pack = samples.pack_without_padding if "dy" in named else samples.pack
        named |= {name: pack(named[name]) for name in ("x", "dy") if name in named}
        named |= {n: samples.pack(named[n]) for n in ("y", "dx") if named.get(n) is not None}
        named["cu_seqlens"] = samples.cu_seqlens
        launch(self.kernel, emulator, *self.signature.arrange(named))
        if "y" in named and samples.padding is not None:
            named["y"].masked_fill_(samples.padding, 0)
