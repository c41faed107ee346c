"""Times the delta rule's forward and backward on the CPU beside transformers' torch fallback.

Both get the same f32 inputs and the same number of threads. Their results and gradients must agree
before anything is timed, and they then take turns. Peak memory is measured in a new process for
each. Last, a trained model's prefill is timed before and after `patch_transformers`.

    .venv/bin/python benchmarks/training.py
"""

import argparse
import copy
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import median
from typing import Any

import torch
import transformers
from cpu_speed import DELTA_RULE, HEAD_SIZE, HEADS
from memory import measure_growth, return_freed_blocks
from timing import Tensors, check_agreement, spread, take_turns
from tool import describe_machine
from transformers.models.qwen3_5 import modeling_qwen3_5

import gdnjit
from gdnjit._transformers.rebinding import find_function

RULES = {"gdnjit": gdnjit.det.chunk_gated_delta_rule_det, "fallback": DELTA_RULE}
F32_LIMIT = 1e-4
LEAST_SPEED_UP, MOST_MEMORY = 6, 1 / 3
MIB = 2**20


def make_inputs(tokens: int) -> tuple[Tensors, torch.Tensor]:
    """The inputs, and the output's gradient."""
    torch.manual_seed(0)
    q, k, v, upstream = (torch.randn(1, tokens, HEADS, HEAD_SIZE) for _ in range(4))
    # Slow decay only: strong decay makes denormals, which would slow torch down unfairly.
    g = -torch.linspace(-6, -2, HEADS).exp() * torch.rand(1, tokens, HEADS)
    inputs = {"q": q, "k": k, "v": v, "g": g, "beta": torch.rand(1, tokens, HEADS)}
    return {name: tensor.requires_grad_() for name, tensor in inputs.items()}, upstream


def forward(side: str, inputs: Tensors) -> Any:
    return RULES[side](*inputs.values(), use_qk_l2norm_in_kernel=True)[0]


def train(side: str, inputs: Tensors, upstream: torch.Tensor) -> Tensors:
    o = forward(side, inputs)
    gradients = torch.autograd.grad(o, list(inputs.values()), upstream)
    return {"o": o.detach()} | {f"d{name}": d for name, d in zip(inputs, gradients, strict=True)}


def judge(met: bool) -> str:
    return "met" if met else "MISSED"


def report_speed(options: argparse.Namespace) -> None:
    inputs, upstream = make_inputs(options.tokens)
    runs: dict[str, Callable[[], Any]] = {s: partial(train, s, inputs, upstream) for s in RULES}
    check_agreement(runs["gdnjit"](), runs["fallback"](), F32_LIMIT)
    print(f"\nForward and backward in milliseconds: median (range) of {options.turns} turns.\n")
    print(f"| Threads | gdnjit | Fallback | Speed-up | At least {LEAST_SPEED_UP}x |")
    print("|---|---|---|---|---|")
    for threads in options.threads:
        torch.set_num_threads(threads)
        ours, theirs = take_turns(runs, options.turns).values()
        ratio = median(theirs) / median(ours)
        print(
            f"| {threads} | {spread(ours)} | {spread(theirs)} | {ratio:.1f}x "
            f"| {judge(ratio >= LEAST_SPEED_UP)} |"
        )


def measure_peak(side: str, tokens: int, threads: int) -> int:
    """How far a forward and backward raise this process's resident memory."""
    return_freed_blocks()
    torch.set_num_threads(threads)
    train(side, *make_inputs(128))  # Loads code and starts threads.
    return measure_growth(partial(train, side, *make_inputs(tokens)))


def measure_saved(side: str, inputs: Tensors) -> int:
    """The bytes that the forward keeps for the backward, beside its inputs."""
    sizes = {}

    def note(tensor: torch.Tensor) -> torch.Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        forward(side, inputs)
    given = {tensor.untyped_storage().data_ptr() for tensor in inputs.values()}
    return sum(size for address, size in sizes.items() if address not in given)


def report_memory(options: argparse.Namespace) -> None:
    inputs, _ = make_inputs(options.tokens)
    print("\nMiB beyond the inputs. The peak includes the output and the gradients.\n")
    print("| | Peak | Saved for the backward |\n|---|---|---|")
    peaks = {}
    for side in RULES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            call = process.submit(measure_peak, side, options.tokens, max(options.threads))
            peaks[side] = call.result()
        print(f"| {side} | {peaks[side] / MIB:.0f} | {measure_saved(side, inputs) / MIB:.0f} |")
    share = peaks["gdnjit"] / peaks["fallback"]
    verdict = judge(share <= MOST_MEMORY)
    print(f"\nThe peak is {share:.2f} of the fallback's; at most a third: {verdict}")


def report_compiles() -> None:
    def count_programs() -> int:
        info = gdnjit.cache_info()
        return info.compiles + info.disk_hits

    first, *others = [128, *range(1, 298, 3)]
    train("gdnjit", *make_inputs(first))
    before = count_programs()
    for tokens in others:
        train("gdnjit", *make_inputs(tokens))
    new = count_programs() - before
    print(f"{1 + len(others)} lengths need {new} programs after the first; none: {judge(new == 0)}")


def report_prefill(options: argparse.Namespace) -> None:
    try:
        stock = transformers.AutoModelForCausalLM.from_pretrained(
            options.model, dtype=torch.float32
        )
    except OSError as error:
        reason = str(error).splitlines()[0]
        print(f"\nPrefill is skipped, since {options.model} cannot be loaded: {reason}")
        return
    for name in ("causal_conv1d_fn", "torch_chunk_gated_delta_rule"):
        setattr(modeling_qwen3_5, name, find_function(getattr(modeling_qwen3_5, name)))
    # The copy shares the weights.
    patched = gdnjit.patch_transformers(
        copy.deepcopy(stock, {id(p): p for p in stock.parameters()})
    )
    ids = torch.randint(stock.config.vocab_size, (1, options.tokens))
    runs: dict[str, Callable[[], Any]] = {
        side: partial(model, ids, use_cache=True, logits_to_keep=1)
        for side, model in zip(RULES, (patched, stock), strict=True)
    }
    with torch.inference_mode():
        print()
        got, want = ({"logits": run().logits} for run in runs.values())
        check_agreement(got, want, F32_LIMIT)
        ours, theirs = take_turns(runs, min(options.turns, 3)).values()
    print(
        f"Prefill of {options.model} in f32 on {torch.get_num_threads()} threads: {spread(theirs)} "
        f"ms before, {spread(ours)} ms after, {median(theirs) / median(ours):.2f}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--model", default="Qwen/Qwen3.5-0.8B", help="a name or a folder")
    options = parser.parse_args()

    print(describe_machine())
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    print(f"{options.tokens} tokens, {HEADS} heads of {HEAD_SIZE}, f32\n")
    report_speed(options)
    report_memory(options)
    report_compiles()
    report_prefill(options)


if __name__ == "__main__":
    main()
