"""The price of `det` against `nondet`, for the ops of a Qwen3.5-0.8B layer in bf16.

The CPU is timed, with the modes taking turns so that a change in the machine's speed reaches all
of them. The emulator only counts, on fewer heads. Every program must first pass `--check` on
short sequences.

    .venv/bin/python benchmarks/modes.py
"""

import argparse
import tempfile
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median

import torch
from timing import spread, take_turns
from tool import describe_machine, gdn

import gdnjit

Batches = dict[str, list[int]]

#: The first two are what `segment="auto"` gives on one device and across ranks.
SERIAL, SEGMENTS, NONDET = "det", "det, segment = 4096", "nondet"
COUNTERS = ("warp_instructions", "tensor_core_flops", "global_bytes_written", "launches")

TYPES = """
!x = tensor<1x?x{channels}xbf16>
!w = tensor<{channels}x4xbf16>
!v = tensor<1x?x{heads}x128xbf16>
!g = tensor<1x?x{heads}xbf16>
!p = tensor<{heads}xf32>
!cu = tensor<?xi32>
"""
CONV = "cu_seqlens(%cu : !cu) {silu} : !x, !w"
RULE_INPUTS = "%q: !v, %k: !v, %v: !v, %g: !g, %b: !g, %a: !p, %t: !p, %cu: !cu"
RULE = (
    "a_log(%a : !p) dt_bias(%t : !p) cu_seqlens(%cu : !cu) {qk_l2norm, beta_sigmoid} "
    ": !v, !v, !v, !g, !g"
)
#: The function's arguments, its results, and the op. @ stands for the mode.
OPS = {
    "Convolution": ("%x: !x, %w: !w, %cu: !cu", "!x", f"causal_conv1d @ %x, %w {CONV} -> !x"),
    "Convolution, backward": (
        "%x: !x, %w: !w, %cu: !cu, %dy: !x",
        "!x, !w",
        f"causal_conv1d_backward @ %x, %w, %dy {CONV}",
    ),
    "Delta rule": (RULE_INPUTS, "!v", f"chunk_gated_delta_rule @ %q, %k, %v, %g, %b {RULE} -> !v"),
    "Delta rule, backward": (
        f"{RULE_INPUTS}, %do: !v",
        "!v, !v, !v, !g, !g, !p, !p",
        f"gated_delta_rule_backward @ %q, %k, %v, %g, %b, %do {RULE}",
    ),
}


def write_program(folder: Path, name: str, mode: str, heads: int, device: str) -> Path:
    """Also checks it."""
    inputs, results, op = OPS[name]
    values = ", ".join(f"%r{n}" for n in range(results.count("!")))
    path = folder / f"{name} {mode} {heads}.mlir"
    path.write_text(
        TYPES.format(heads=heads, channels=3 * 128 * heads)
        + f"func.func @main({inputs}) -> ({results}) {{\n"
        + f"  {values} = gdn.{op.replace('@', f'#gdn.determinism<{mode}>')}\n"
        + f"  return {values} : {results}\n}}\n"
    )
    gdn("run", path, "--device", device, "--random", "--seq-lens", "70,30", "--check")
    return path


def make_input(spec: gdnjit.TensorSpec, lengths: list[int]) -> torch.Tensor:
    if spec.dtype == torch.int32:
        return torch.tensor([0, *accumulate(lengths)], dtype=spec.dtype)
    if spec.dtype == torch.float32:  # A_log and dt_bias, for a slow decay.
        return torch.full(spec.shape, -2.0)
    return torch.randn([size or sum(lengths) for size in spec.shape], dtype=spec.dtype)


def time_cpu(folder: Path, batches: Batches, heads: int, threads: int, turns: int) -> None:
    print(f"\nCPU, {heads} heads, {threads} threads: the median of {turns} turns, and the range.\n")
    print(f"| Op | Sequences | `nondet`, ms | `{SERIAL}` over it | `{SEGMENTS}` over it |")
    print("|---|---|---|---|---|")
    torch.set_num_threads(threads)
    for name in OPS:
        programs = {
            mode: gdnjit.compile(
                write_program(folder, name, mode, heads, "cpu").read_text(), device="cpu"
            )
            for mode in (NONDET, SERIAL, SEGMENTS)
        }
        for batch, lengths in batches.items():
            inputs = [make_input(spec, lengths) for spec in programs[NONDET].inputs]
            calls = {mode: partial(program, *inputs) for mode, program in programs.items()}
            nondet, *others = take_turns(calls, turns).values()
            cells = [name, batch, f"{median(nondet):.1f}"]
            for det in others:
                cells.append(spread([a / b for a, b in zip(det, nondet, strict=True)], decimals=2))
            print(f"| {' | '.join(cells)} |", flush=True)


def count_on_emulator(folder: Path, batches: Batches, heads: int, target: str) -> None:
    print(f"\n{target}, {heads} heads: counts of `{SEGMENTS}` / `nondet`. They are no timings.\n")
    print("| Op | Sequences | Warp instructions | Tensor-core FLOPs | Bytes written | Launches |")
    print("|---|---|---|---|---|---|")
    device = f"emu:{target}"
    for name in OPS:
        paths = [write_program(folder, name, mode, heads, device) for mode in (SEGMENTS, NONDET)]
        for batch, lengths in batches.items():
            options = ("--device", device, "--random", "--seq-lens", ",".join(map(str, lengths)))
            det, nondet = (gdn("run", path, *options)["emulator"] for path in paths)
            cells = [f"{det[counter]:,} / {nondet[counter]:,}" for counter in COUNTERS]
            print(f"| {name} | {batch} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--short", type=int, default=512, help="the length of a short sequence")
    parser.add_argument("--heads", type=int, default=16)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--emulated-heads", type=int, default=1, help="0 skips the emulator")
    parser.add_argument("--target", default="sm_80")
    options = parser.parse_args()

    print(describe_machine())
    count = max(1, options.tokens // options.short)
    batches = {
        f"1 of {options.tokens}": [options.tokens],
        f"{count} of {options.short}": [options.short] * count,
    }
    with tempfile.TemporaryDirectory() as folder:
        time_cpu(Path(folder), batches, options.heads, options.threads, options.turns)
        if options.emulated_heads:
            count_on_emulator(Path(folder), batches, options.emulated_heads, options.target)


if __name__ == "__main__":
    main()
