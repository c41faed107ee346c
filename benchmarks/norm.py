"""Measures the gated RMSNorm: its traffic on the emulator, its speed on the CPU, and what it saves.

The shapes are those of a bf16 layer of Qwen3.5-0.8B. Stock is transformers' own norm. The results
and gradients of the two must agree before anything is timed, and they then take turns.

    .venv/bin/python benchmarks/norm.py
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from timing import Tensors, check_agreement, spread, take_turns
from tool import describe_machine, gdn
from transformers import Qwen3_5TextConfig
from transformers.models.qwen3_5 import modeling_qwen3_5 as modeling

import gdnjit

HIDDEN, HEADS, SIZE = 1024, 16, 128
MOST_TRAFFIC, LEAST_SPEED_UP, LEAST_SAVING = 1.15, 3, 1 / 3
BF16_LIMIT = 0.015

_HEADER = f"""
!x = tensor<1x?x{HEADS}x{SIZE}xbf16>
!w = tensor<{SIZE}xbf16>
"""
PROGRAMS = {
    "forward": """func.func @norm(%x: !x, %z: !x, %w: !w) -> !x {
      %y = gdn.gated_rms_norm #gdn.determinism<det> %x, %z, %w : !x, !x, !w
      return %y : !x
    }""",
    "backward": """func.func @norm(%x: !x, %z: !x, %w: !w, %dy: !x) -> (!x, !x, !w) {
      %d:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %z, %w, %dy : !x, !x, !w
      return %d#0, %d#1, %d#2 : !x, !x, !w
    }""",
}


def judge(met: bool) -> str:
    return "met" if met else "MISSED"


def report_traffic(tokens: int) -> bool:
    print(f"\nBytes that the emulator counted for {tokens} tokens, on sm_90a.\n")
    print(f"| Pass | Moved | Least | Ratio | At most {MOST_TRAFFIC}x |\n|---|---|---|---|---|")
    ratios: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in PROGRAMS.items():
            (path := Path(folder) / f"{name}.mlir").write_text(_HEADER + text)
            inputs = ("--random", "--seq-lens", tokens, "--check")
            report = gdn("run", path, "--device", "emu:sm_90a", *inputs)
            counts, least = report["emulator"], report["least_bytes"]
            moved = counts["global_bytes_read"] + counts["global_bytes_written"]
            ratios.append(ratio := moved / least)
            print(f"| {name} | {moved} | {least} | {ratio:.3f} | {judge(ratio <= MOST_TRAFFIC)} |")
    return max(ratios) <= MOST_TRAFFIC


def report_speed(options: argparse.Namespace) -> bool:
    torch.manual_seed(0)
    stock = modeling.Qwen3_5RMSNormGated(SIZE).bfloat16()
    x, gate, dy = (torch.randn(options.tokens * HEADS, SIZE).bfloat16() for _ in range(3))
    inputs = {"x": x.requires_grad_(), "gate": gate.requires_grad_(), "weight": stock.weight}
    norms = {"gdnjit": partial(gdnjit.det.gated_rms_norm_det, weight=stock.weight), "stock": stock}

    def infer(norm: Any) -> Tensors:
        with torch.no_grad():
            return {"y": norm(x, gate)}

    def train(norm: Any) -> Tensors:
        y = norm(x, gate)
        gradients = torch.autograd.grad(y, list(inputs.values()), dy)
        return {"y": y.detach()} | {f"d{n}": d for n, d in zip(inputs, gradients, strict=True)}

    print()
    check_agreement(train(norms["gdnjit"]), train(stock), BF16_LIMIT)
    print(f"\nMilliseconds for {options.tokens} tokens: median (range) of {options.turns} turns.\n")
    print(f"| Pass | Threads | gdnjit | Stock | Speed-up | At least {LEAST_SPEED_UP}x |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for threads in options.threads:
        torch.set_num_threads(threads)
        for name, step in (("forward", infer), ("forward and backward", train)):
            calls = {side: partial(step, norm) for side, norm in norms.items()}
            ours, theirs = take_turns(calls, options.turns).values()
            ratios.append(ratio := median(theirs) / median(ours))
            times = f"{spread(ours)} | {spread(theirs)} | {ratio:.1f}x"
            print(f"| {name} | {threads} | {times} | {judge(ratio >= LEAST_SPEED_UP)} |")
    return min(ratios) >= LEAST_SPEED_UP


def count_saved_bytes(layer: Any, tokens: int) -> int:
    """Of the storages that autograd keeps for the backward, without the parameters."""
    sizes = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    hidden = torch.randn(1, tokens, HIDDEN, dtype=torch.bfloat16, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        layer(hidden)
    parameters = {parameter.untyped_storage().data_ptr() for parameter in layer.parameters()}
    return sum(size for address, size in sizes.items() if address not in parameters)


def report_memory(tokens: int) -> bool:
    config = Qwen3_5TextConfig(
        hidden_size=HIDDEN,
        linear_num_key_heads=HEADS,
        linear_num_value_heads=HEADS,
        linear_key_head_dim=SIZE,
        linear_value_head_dim=SIZE,
    )
    layer = gdnjit.patch_transformers(modeling.Qwen3_5GatedDeltaNet(config, 0).bfloat16())
    ours = count_saved_bytes(layer, tokens)
    gdnjit.unpatch_transformers(layer.norm)
    stock = count_saved_bytes(layer, tokens)
    saving = 1 - ours / stock
    print("\nBytes for each token that a patched layer saves for its backward.\n")
    print("| With our norm | With stock's | Cut | At least a third |\n|---|---|---|---|")
    cut = f"{saving:.0%} | {judge(saving >= LEAST_SAVING)}"
    print(f"| {ours // tokens} | {stock // tokens} | {cut} |")
    return saving >= LEAST_SAVING


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--emulated-tokens", type=int, default=256)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    print(describe_machine())
    met = [report_traffic(options.emulated_tokens), report_speed(options), report_memory(256)]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
