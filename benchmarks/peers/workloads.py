"""What is timed: inputs, the results that they must give, and their FLOPs and bytes."""

import functools
import math
import re
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import torch
from operations import write_program
from torch.nn import functional

import gdnjit

Tensors = dict[str, torch.Tensor]

HEAD_SIZE, WIDTH = 128, 4
RULE_INPUTS, CONV_INPUTS = ("q", "k", "v", "g", "beta"), ("x", "weight")
#: 32768 tokens, from a few long documents to many short ones.
RAGGED = [11000, 350, 6100, 37, 2900, 4097, 800, 1500, 129, 3300, 64, 2491]
#: Of RMS(error) / RMS(reference): outputs, ordinary gradients, and those of the gates.
LIMITS = {
    torch.float32: (1e-4, 1e-4, 1e-4),
    torch.float16: (0.005, 0.008, 0.02),
    torch.bfloat16: (0.01, 0.015, 0.02),
}


def make_lengths(row: str, shrink: int) -> list[int]:
    shape = re.fullmatch(r"([1-9]\d*)x([1-9]\d*)", row)
    if not shape and row != "ragged":
        raise ValueError(f"a row is 'ragged' or like '4x8192', but got '{row}'")
    lengths = [int(shape[2])] * int(shape[1]) if shape else RAGGED
    return [math.ceil(length / shrink) for length in lengths]


@dataclass
class Workload:
    operation: str
    #: Of q and k, and of v.
    heads: tuple[int, int]
    #: The documents of one packed row, or a batch of single tokens to decode.
    lengths: list[int]
    device: torch.device
    dtype: torch.dtype
    #: The target whose PTX gdnjit runs on the emulator, in a rehearsal.
    emulated: str | None = None

    @property
    def name(self) -> str:
        count, tokens = len(self.lengths), sum(self.lengths)
        row = f"{count}x{tokens // count}" if len(set(self.lengths)) == 1 else f"ragged {tokens}"
        return f"{self.operation}, {self.heads[0]}/{self.heads[1]} heads, {row}"

    @property
    def is_conv(self) -> bool:
        return self.operation.startswith("conv")

    @property
    def is_kda(self) -> bool:
        return self.operation.startswith("kda")

    def make_inputs(self) -> Tensors:
        torch.manual_seed(0)
        keys, values = self.heads
        decoding, tokens = self.operation == "decode", sum(self.lengths)
        rows = (tokens, 1) if decoding else (1, tokens)
        normal = functools.partial(torch.randn, device=self.device, dtype=self.dtype)
        if self.is_conv:
            channels = (2 * keys + values) * HEAD_SIZE
            inputs = {"x": normal(*rows, channels), "weight": normal(channels, WIDTH) / 2}
        else:
            inputs = {n: functional.normalize(normal(*rows, keys, HEAD_SIZE), dim=3) for n in "qk"}
            a, b = normal(*rows, values), normal(*rows, values)
            # Slow decay: strong decay makes denormals, which would slow a CPU peer unfairly.
            a_log = torch.linspace(-6, -2, values, device=self.device)
            inputs |= {"v": normal(*rows, values, HEAD_SIZE), "a": a, "b": b, "A_log": a_log}
            inputs |= {"g": -a_log.exp() * functional.softplus(a.float()), "beta": b.sigmoid()}
        if self.is_kda:
            inputs["g"] = inputs["g"][..., None] * normal(*rows, values, HEAD_SIZE).abs()
        if self.operation.endswith("backward"):
            inputs["upstream"] = torch.randn_like(inputs["x" if self.is_conv else "v"])
        if decoding:  # As [V, K].
            return inputs | {"state": normal(tokens, values, HEAD_SIZE, HEAD_SIZE).float()}
        edges = torch.tensor([0, *accumulate(self.lengths)], device=self.device)
        return inputs | {"cu_seqlens": edges.int(), "long_cu_seqlens": edges}

    def compute_reference(self, inputs: Tensors) -> Tensors:
        """The results of the first q/k head, or the first channels, at their full length.

        They come from gdnjit's CPU back end in f32, which the tests hold to 1e-4 of float64, and
        which shares no machine code with a GPU's kernels or with a peer.
        """
        group = self.heads[1] // self.heads[0]
        if self.is_conv:
            names = {"x": (2, HEAD_SIZE), "weight": (0, HEAD_SIZE), "upstream": (2, HEAD_SIZE)}
        else:
            names = {"q": (2, 1), "k": (2, 1), "state": (1, group)}
            names |= dict.fromkeys(("v", "g", "beta", "upstream"), (2, group))
        part = {
            name: inputs[name].narrow(dim, 0, size).cpu().float().contiguous().requires_grad_()
            for name, (dim, size) in names.items()
            if name in inputs
        }
        variables = {name: part[name] for name in (CONV_INPUTS if self.is_conv else RULE_INPUTS)}
        edges = inputs["cu_seqlens"].cpu() if "cu_seqlens" in inputs else None
        if self.is_conv:
            output, _ = gdnjit.det.causal_conv1d_det(
                part["x"], part["weight"], activation="silu", cu_seqlens=edges
            )
        else:
            q, k, v, g, beta = variables.values()
            det = gdnjit.det
            output, _ = (det.chunk_kda_det if self.is_kda else det.chunk_gated_delta_rule_det)(
                q,
                k,
                v,
                g,
                beta,
                initial_state=part.get("state"),
                state_v_first=True,
                use_qk_l2norm_in_kernel=True,
                cu_seqlens=edges,
            )
        if "upstream" not in part:
            return {"output": output.detach()}
        gradients = torch.autograd.grad(output, list(variables.values()), part["upstream"])
        return {f"d{name}": gradient for name, gradient in zip(variables, gradients, strict=True)}

    def count(self) -> tuple[int, int]:
        """Model FLOPs and least bytes, as the compiler derives them from the operator's IR."""
        program = _compile(write_program(self.operation, self.heads, HEAD_SIZE, WIDTH, self.dtype))
        edges = torch.tensor([0, *accumulate(self.lengths)], dtype=torch.int32)
        # Only the boundaries are ever read. Every other dynamic size counts tokens.
        inputs = [
            edges
            if spec.dtype == edges.dtype
            else torch.empty([size or sum(self.lengths) for size in spec.shape], dtype=spec.dtype)
            for spec in program.inputs
        ]
        cost = program.cost(*inputs)
        return cost["model_flops"], cost["least_bytes"]


@functools.cache
def _compile(ir: str) -> Any:
    return gdnjit.compile(ir, device="cpu")


def find_error(got: Tensors, want: Tensors, dtype: torch.dtype) -> float:
    """The largest error as a fraction of its limit. `want` is the leading part of `got`."""
    fractions = []
    for name, reference in want.items():
        part = got[name].detach()[tuple(slice(size) for size in reference.shape)].cpu().double()
        limit = LIMITS[dtype][0 if name == "output" else 2 if name in ("dg", "dbeta") else 1]
        error = float((part - reference).norm() / reference.double().norm())
        fractions.append(error / limit if got[name].isfinite().all() else math.inf)
    return max(fractions)
