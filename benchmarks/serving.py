"""Measures `extend` against the recurrent step, ONNX Runtime and the chunked call.

The heads are 16/32 of 128 in bf16, with every activation fused. A step's figure is the mean over
64 positions, and so over whole chunks. The CPU's contenders take turns on one thread, and are timed
by that thread's clock. The emulator gives counts, for one q/k head.

    .venv/bin/python benchmarks/serving.py
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from timing import Tensors, spread, take_turns
from tool import ROOT, describe_machine, gdn

from gdnjit import det, testing

SIZE, STEPS, DRAFTS = 128, 64, 4
FLAGS = ("use_qk_l2norm_in_kernel", "use_beta_sigmoid_in_kernel", "use_gate_in_kernel")
FUSED: dict[str, Any] = dict.fromkeys(FLAGS, True)

PROGRAM = """
!k = tensor<?x?x1x128xbf16>
!v = tensor<?x?x2x128xbf16>
!g = tensor<?x?x2xbf16>
!p = tensor<2xf32>
!i = tensor<?xi32>
func.func @rule(%q: !k {{tile.name = "q"}}, %k: !k {{tile.name = "k"}}, %v: !v {{tile.name = "v"}},
    %g: !g {{tile.name = "g"}}, %beta: !g {{tile.name = "beta"}}, %a: !p {{tile.name = "A_log"}},
    %d: !p {{tile.name = "dt_bias"}} {arguments}) -> (!v {{tile.name = "o"}}) {{
  %o = gdn.{op} #gdn.determinism<det> %q, %k, %v, %g, %beta {keywords}
      a_log(%a : !p) dt_bias(%d : !p) {{qk_l2norm, beta_sigmoid {attributes}}}
      : !k, !k, !v, !g, !g -> !v
  return %o : !v
}}"""


def write_program(op: str, attributes: str = "", **operands: str) -> str:
    return PROGRAM.format(
        op=op,
        attributes=attributes,
        arguments="".join(f', %{n}: {t} {{tile.name = "{n}"}}' for n, t in operands.items()),
        keywords=" ".join(f"{n}(%{n} : {t})" for n, t in operands.items()),
    )


def make_inputs(batch: int, tokens: int, heads: int = 16) -> Tensors:
    shapes = dict.fromkeys("qk", (heads, SIZE)) | {"v": (2 * heads, SIZE)}
    shapes_of_gates = dict.fromkeys(("g", "beta"), (2 * heads,))
    inputs = {
        name: torch.randn(batch, tokens, *shape).bfloat16()
        for name, shape in (*shapes.items(), *shapes_of_gates.items())
    }
    return inputs | {"A_log": torch.full((2 * heads,), -4.0), "dt_bias": torch.zeros(2 * heads)}


def make_pool(inputs: Tensors, rollback: int) -> Tensors:
    q, k, v, g, beta = (inputs[name] for name in ("q", "k", "v", "g", "beta"))
    size, count = det.delta_rule_det_slot_bytes(q, k, v, g, beta, rollback), len(q)
    slots = torch.arange(count, dtype=torch.int32)
    pool = torch.zeros(count, size, dtype=torch.uint8)
    return {"pool": pool, "slots": slots, "positions": torch.zeros_like(slots)}


def judge(name: str, value: float, bound: float, at_least: bool, detail: str = "") -> bool:
    met = value >= bound if at_least else value <= bound
    goal = f"{'at least' if at_least else 'at most'} {bound}"
    print(f"| {name} | {detail or f'{value:.3f}'} | {goal}: {'met' if met else 'MISSED'} |")
    return met


def compare(name: str, over: list[float], under: list[float], bound: float, least: bool) -> bool:
    ratios = [a / b for a, b in zip(over, under, strict=True)]
    detail = f"{spread(ratios, 2)}; {median(over):.3f} over {median(under):.3f} ms"
    return judge(name, median(ratios), bound, least, detail)


def make_onnx_step(inputs: Tensors) -> Callable[[], torch.Tensor] | None:
    """It takes activated inputs, and that work is not timed."""
    try:
        import onnx
        import onnxruntime  # type: ignore[import-untyped]
    except ImportError:
        print("| ONNX Runtime | skipped: it is not installed | |")
        return None
    sys.path.append(str(ROOT / "benchmarks/peers"))
    from onnx_runtime import LinearAttention

    ready = {name: torch.nn.functional.normalize(inputs[name].float(), dim=3) for name in "qk"}
    gate = -inputs["A_log"].exp() * torch.nn.functional.softplus(inputs["g"].float())
    ready |= {"v": inputs["v"], "g": gate, "beta": inputs["beta"].float().sigmoid()}
    ready["state"] = torch.zeros(len(gate), gate.shape[2], SIZE, SIZE)
    return LinearAttention(onnx, onnxruntime, ready, [1] * len(gate)).compute


def time_steps(requests: int, turns: int) -> list[bool]:
    inputs = make_inputs(requests, 1)
    pool, states = make_pool(inputs, 0), torch.zeros(requests, 32, SIZE, SIZE)
    start = pool.pop("positions")
    positions = [start + step for step in range((2 + turns) * STEPS)][::-1]

    def extend() -> Any:
        return det.extend_delta_rule_det(**inputs, **pool, positions=positions.pop(), **FUSED)

    def recur() -> Any:
        place = {"initial_state": states, "ssm_state_indices": pool["slots"]}
        return det.recurrent_gated_delta_rule_det(**inputs, **place, **FUSED)[0]

    calls = {"extend": extend, "recurrent": recur}
    if requests > 1 and (peer := make_onnx_step(inputs)):
        calls["onnx"] = peer
    outputs = {name: [call() for _ in range(STEPS)][-1] for name, call in calls.items()}
    want = outputs["recurrent"].float()
    if not all((output - want).norm() <= 0.01 * want.norm() for output in outputs.values()):
        sys.exit("the steps disagree, so nothing was timed")
    times = take_turns(calls, turns, STEPS, clock=time.thread_time)
    goals = {"recurrent": 1.4, "onnx": 1.2} if requests > 1 else {"recurrent": 1.0}
    return [
        compare(f"CPU, {requests} requests: {n} over extend", times[n], times["extend"], goal, True)
        for n, goal in goals.items()
        if n in times
    ]


def time_prefill(tokens: int, turns: int) -> bool:
    inputs = make_inputs(1, tokens)
    calls: dict[str, Callable[[], Any]] = {
        "extend": partial(det.extend_delta_rule_det, **inputs, **make_pool(inputs, 0), **FUSED),
        "chunked": lambda: det.chunk_gated_delta_rule_det(**inputs, **FUSED)[0],
    }
    if not torch.equal(*(call() for call in calls.values())):
        sys.exit("a prefill differs from the chunked call, so nothing was timed")
    times = take_turns(calls, turns, clock=time.thread_time)
    name = f"CPU, a prefill of {tokens} over chunked"
    return compare(name, times["extend"], times["chunked"], 1.05, False)


class Emulator:
    def __init__(self, folder: Path, target: str, schedule: str) -> None:
        self.folder, self.target, self.schedule = folder, target, schedule

    def count(self, program: str, inputs: Tensors) -> tuple[int, int]:
        """The global bytes and the warp instructions of one call, which updates the pool."""
        text, given, results = (self.folder / name for name in ("rule.mlir", "in", "out"))
        text.write_text(program)
        save_file(inputs, given)
        place = ("--device", f"emu:{self.target}", "--schedule", self.schedule)
        counts = gdn("run", text, *place, "--inputs", given, "--outputs", results)["emulator"]
        if "pool" in inputs:
            inputs["pool"].copy_(load_file(results)["pool"])
        moved = counts["global_bytes_read"] + counts["global_bytes_written"]
        return moved, counts["warp_instructions"]

    def count_steps(self, program: str, pool: Tensors, tokens: int) -> list[float]:
        """The means of those, after a prompt. Every token is accepted."""
        # With this prompt, one call of drafts in each chunk crosses its edge.
        prompt, counts = STEPS - 1, []
        steps = [(position, tokens) for position in range(prompt, prompt + STEPS, tokens)]
        for position, length in [(0, prompt), *steps]:
            pool["positions"].fill_(position)
            counts.append(self.count(program, make_inputs(1, length, 1) | pool))
        return [mean(column) for column in zip(*counts[1:], strict=True)]

    def report(self, prefill: int) -> list[bool]:
        name, step = f"{self.target} {self.schedule}", make_inputs(1, 1, 1)
        with testing.emulate(self.target, self.schedule):
            pool = make_pool(step, DRAFTS)
        states = {"pool": torch.zeros(1, 2, SIZE, SIZE), "slots": pool["slots"]}
        program = write_program(
            "recurrent_gated_delta_rule", pool="memref<?x2x128x128xf32>", slots="!i"
        )
        recurrent = self.count(program, step | states)
        operands = {"pool": "memref<?x?xui8>", "slots": "!i", "positions": "!i"}
        program = write_program("extend_delta_rule", f", max_rollback = {DRAFTS} : i32", **operands)
        one, drafts = (self.count_steps(program, pool, tokens) for tokens in (1, DRAFTS))
        prompt = make_inputs(1, prefill, 1)
        pool["positions"].zero_()
        filled = self.count(program, prompt | pool)
        chunked = self.count(write_program("chunk_gated_delta_rule"), prompt)
        print(f"| {name}: instructions over the recurrent step | {one[1] / recurrent[1]:.2f} | |")
        figures = [
            ("bytes over the recurrent step", one[0] / recurrent[0], 0.7),
            (f"bytes of {DRAFTS} drafts over one token", drafts[0] / one[0], 1.3),
            (f"instructions of a prefill of {prefill} over chunked", filled[1] / chunked[1], 1.05),
            ("a slot over an f32 state", pool["pool"].nbytes / states["pool"].nbytes, 2.75),
        ]
        return [judge(f"{name}: {what}", value, bound, False) for what, value, bound in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=9, help="0 leaves out the CPU")
    parser.add_argument("--prefill", type=int, default=4096, help="the tokens of a prompt")
    parser.add_argument(
        "--emulate",
        nargs="*",
        default=["sm_80:mma", "sm_90a:mma", "sm_90a:wgmma"],
        metavar="TARGET:SCHEDULE",
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print(f"{describe_machine()}\n\n| Ratio | Measured | Goal |\n|---|---|---|")
    met: list[bool] = []
    if options.turns:
        met += time_steps(16, options.turns) + time_steps(1, options.turns)
        met.append(time_prefill(options.prefill, options.turns))
    with tempfile.TemporaryDirectory() as folder:
        for place in options.emulate:
            met += Emulator(Path(folder), *place.split(":")).report(options.prefill)
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
