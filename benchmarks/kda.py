"""Compares KDA with the gated delta rule: times on the CPU, and counts on the emulator.

KDA's results must agree with transformers' torch fallback before anything is timed.

    .venv/bin/python benchmarks/kda.py
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from timing import Tensors, check_agreement, spread, take_turns
from tool import describe_machine, gdn

from gdnjit import det
from gdnjit._transformers.rebinding import find_function

HEAD_SIZE, BF16_LIMIT = 128, 0.02
#: For one head, since a count for some heads holds for any number.
TYPES = "!x = tensor<?x?x1x128xbf16>\n!b = tensor<?x?x1xbf16>\n!g = tensor<?x?x1xGATESf32>\n"
PROGRAMS = {
    "forward": """func.func @count(%q: !x, %k: !x, %v: !x, %g: !g, %b: !b) -> !x {
      %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %b {qk_l2norm}
          : !x, !x, !x, !g, !b -> !x
      return %o : !x
    }""",
    "backward": """func.func @count(%q: !x, %k: !x, %v: !x, %g: !g, %b: !b, %do: !x)
        -> (!x, !x, !x, !g, !b) {
      %d:5 = gdn.gated_delta_rule_backward #gdn.determinism<det> %q, %k, %v, %g, %b, %do {qk_l2norm}
          : !x, !x, !x, !g, !b
      return %d#0, %d#1, %d#2, %d#3, %d#4 : !x, !x, !x, !g, !b
    }""",
}


def make_inputs(tokens: int, heads: int) -> Tensors:
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 1, tokens, heads, HEAD_SIZE).bfloat16()
    # Slow decay only: strong decay makes denormals, which would slow torch down unfairly.
    g = -0.05 * torch.rand(q.shape)
    return {"q": q, "k": k, "v": v, "g": g, "beta": torch.rand(q.shape[:3]).bfloat16()}


def run(entry: Callable[..., Any], inputs: Tensors, backward: bool) -> Tensors:
    leaves = {name: tensor.detach().requires_grad_(backward) for name, tensor in inputs.items()}
    output = entry(*leaves.values(), use_qk_l2norm_in_kernel=True)[0]
    gradients = torch.autograd.grad(output, [*leaves.values()], inputs["v"]) if backward else ()
    return {"o": output.detach()} | {f"d{n}": d for n, d in zip(leaves, gradients, strict=False)}


def compare(inputs: Tensors, name: str, other: Callable[[bool], Tensors], turns: int) -> None:
    ours: Callable[[bool], Tensors] = partial(run, det.chunk_kda_det, inputs)
    entries = {"KDA": ours, name: other}
    for title, backward in (("Forward", False), ("Forward and backward", True)):
        times = take_turns({key: partial(call, backward) for key, call in entries.items()}, turns)
        heads = inputs["q"].shape[2]
        print(f"\n{title}, {heads} heads, in milliseconds: median (range) of {turns} turns")
        for key, values in times.items():
            ratio = median(values) / median(times["KDA"])
            print(f"  {key:10}{spread(values)}, {ratio:.2f} of KDA's time")


def time_cpu(options: argparse.Namespace) -> None:
    inputs = make_inputs(options.tokens, options.heads)
    one_gate = inputs | {"g": inputs["g"].mean(3)}
    compare(inputs, "GDN", partial(run, det.chunk_gated_delta_rule_det, one_gate), options.turns)
    if not options.fallback:
        return
    from transformers.models.kimi_linear import modeling_kimi_linear

    # All heads would take gigabytes, or in turn a minute.
    head = make_inputs(options.tokens, 1)
    fallback = partial(run, find_function(modeling_kimi_linear.chunk_kimi_delta_attention), head)
    check_agreement(run(det.chunk_kda_det, head, True), fallback(True), BF16_LIMIT)
    compare(head, "fallback", fallback, options.turns)


def count_instructions(program: str, gates: str, target: str) -> float:
    """For each token, of a sequence too short to be spread over the GPU."""
    tokens = 1024
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "program.mlir"
        path.write_text(TYPES.replace("GATES", gates) + program)
        report = gdn("run", path, "--device", f"emu:{target}", "--random", "--seq-lens", tokens)
    return int(report["emulator"]["warp_instructions"]) / tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--heads", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--fallback", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--targets", nargs="*", default=["sm_80", "sm_90a"])
    options = parser.parse_args()

    print(describe_machine())
    torch.set_num_threads(options.threads)
    time_cpu(options)
    for target in options.targets:
        print(f"\nWarp instructions for each token and head, on {target} under mma")
        for name, program in PROGRAMS.items():
            kda, plain = (count_instructions(program, gates, target) for gates in ("128x", ""))
            print(f"  {name:10}KDA {kda:.0f}, GDN {plain:.0f}: {kda / plain:.2f}x")


if __name__ == "__main__":
    main()
