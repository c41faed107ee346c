"""Times examples/qwen35_mixer.mlir on the CPU beside transformers' torch fallback.

Both get the same bf16 inputs and the same number of threads, and both do the convolution, the
activations and the delta rule. Their results must agree before anything is timed. They then
take turns, so that a change in the machine's speed reaches both.

    .venv/bin/python benchmarks/cpu_speed.py
"""

import argparse
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch
import transformers
from safetensors.torch import load_file, save_file
from timing import Tensors, check_agreement, spread
from tool import EXAMPLE, describe_machine, gdn
from transformers.models.qwen3_5 import modeling_qwen3_5

from gdnjit._transformers.rebinding import find_function

HEADS, HEAD_SIZE, WIDTH = 16, 128, 4
BF16_LIMIT = 0.01
#: Timed runs in each turn, after one that is not timed.
REPEATS = 3

# The wrappers would pick GPU kernels if those were installed.
CONV = find_function(modeling_qwen3_5.causal_conv1d_fn)
DELTA_RULE = find_function(modeling_qwen3_5.torch_chunk_gated_delta_rule)


def make_inputs(tokens: int) -> Tensors:
    torch.manual_seed(0)
    channels = 3 * HEADS * HEAD_SIZE
    return {
        "x": torch.randn(1, tokens, channels).bfloat16(),
        "conv_weight": (torch.randn(channels, WIDTH) / 2).bfloat16(),
        "a": torch.randn(1, tokens, HEADS).bfloat16(),
        "b": torch.randn(1, tokens, HEADS).bfloat16(),
        # Slow decay only: strong decay makes denormals, which would slow torch down unfairly.
        "A_log": torch.linspace(-6, -2, HEADS),
        "dt_bias": torch.zeros(HEADS),
        "cu_seqlens": torch.tensor([0, tokens], dtype=torch.int32),
    }


def run_fallback(inputs: Tensors) -> tuple[Tensors, float, float]:
    """The results, the milliseconds in all, and those of the convolution."""
    start = time.perf_counter()
    mixed = CONV(inputs["x"].mT, inputs["conv_weight"], activation="silu").mT
    convolved = time.perf_counter()
    q, k, v = mixed.unflatten(2, (3, HEADS, HEAD_SIZE)).unbind(2)
    rate = torch.nn.functional.softplus(inputs["a"].float() + inputs["dt_bias"])
    o, state = DELTA_RULE(
        q,
        k,
        v,
        g=-inputs["A_log"].exp() * rate,
        beta=inputs["b"].sigmoid(),
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    end = time.perf_counter()
    return {"o": o, "final_state": state}, 1e3 * (end - start), 1e3 * (convolved - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=2048)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()

    print(describe_machine())
    print(f"torch {torch.__version__}, transformers {transformers.__version__}")
    inputs = make_inputs(options.tokens)
    ours, theirs, their_conv = (defaultdict[int, list[float]](list) for _ in range(3))
    with tempfile.TemporaryDirectory() as name, torch.inference_mode():
        folder = Path(name)
        save_file(inputs, folder / "in.safetensors")
        arguments: list[object] = [
            EXAMPLE,
            "--device",
            "cpu",
            "--inputs",
            folder / "in.safetensors",
        ]
        outputs = folder / "out.safetensors"
        gdn("run", *arguments, "--check", "--outputs", outputs)
        check_agreement(load_file(outputs), run_fallback(inputs)[0], BF16_LIMIT)
        for _ in range(options.turns):
            for threads in options.threads:
                report = gdn("bench", *arguments, "--threads", threads, "--repeats", REPEATS)
                ours[threads].append(report["median_ms"])
                torch.set_num_threads(threads)
                runs = [run_fallback(inputs)[1:] for _ in range(1 + REPEATS)][1:]
                theirs[threads].append(median(total for total, _ in runs))
                their_conv[threads].append(median(conv for _, conv in runs))

    print(f"\n{options.tokens} tokens. Milliseconds: median (range) of {options.turns} turns.\n")
    first = options.threads[0]
    print(f"| Threads | gdn | Fallback | Its convolution | Speed-up | gdn over {first} thread |")
    print("|---|---|---|---|---|---|")
    for threads, times in ours.items():
        print(
            f"| {threads} | {spread(times)} | {spread(theirs[threads])} "
            f"| {median(their_conv[threads]):.1f} "
            f"| {median(theirs[threads]) / median(times):.1f}x "
            f"| {median(ours[first]) / median(times):.2f}x |"
        )


if __name__ == "__main__":
    main()
