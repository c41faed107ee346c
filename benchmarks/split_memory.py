"""Measures a patched model's peak memory in a training step, on one CPU rank and on two.

The model has the proportions of Qwen3.5-9B, and the row is one document. The weights and their
gradients are not counted. One rank runs without a context, and the ranks must agree with its loss.

    .venv/bin/python benchmarks/split_memory.py
"""

import argparse
import os
import sys
import tempfile
from typing import Any

import torch
import torch.distributed as dist
import transformers
from memory import measure_growth, return_freed_blocks
from tool import describe_machine

import gdnjit
from gdnjit.training import shard_batch

MOST_SHARE, WORDS, MIB = 0.6, 512, 2**20


def make_model(width: int) -> Any:
    config = transformers.Qwen3_5TextConfig(
        vocab_size=WORDS,
        hidden_size=width,
        intermediate_size=3 * width,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=1,
        head_dim=width // 4,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=width // 4,
        linear_value_head_dim=width // 4,
        use_cache=False,
    )
    return gdnjit.patch_transformers(transformers.Qwen3_5ForCausalLM(config)).train()


def measure_step(model: Any, ids: torch.Tensor, **split: Any) -> tuple[int, float]:
    """The bytes and the loss. A short step first compiles the programs and makes the gradients."""
    losses = []

    def step(ids: torch.Tensor) -> None:
        batch = {"input_ids": ids, "labels": ids}
        loss = model(**(shard_batch(batch, **split) if split else batch)).loss
        loss.backward()
        losses.append(loss.item())

    step(ids[:, :256])
    return measure_growth(lambda: step(ids)), losses[-1]


def measure_rank(rank: int, store: str, options: argparse.Namespace) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    return_freed_blocks()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    model, ids = make_model(options.width), torch.randint(WORDS, (1, options.tokens))
    for checkpointing in (False, True):
        if checkpointing:
            # Newer releases of transformers have renamed it.
            getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
        alone, loss = measure_step(model, ids) if rank == 0 else (0, 0.0)
        for segment in ("auto", None):
            both: Any = [None, None]
            dist.all_gather_object(both, measure_step(model, ids, segment=segment))
            peaks, losses = zip(*both, strict=True)
            if rank == 0:
                if abs(sum(losses) / 2 - loss) > 1e-4:
                    sys.exit("the ranks' loss differs from one rank's")
                cells = [checkpointing, segment, alone // MIB, *(peak // MIB for peak in peaks)]
                print(
                    "|", *(f"{cell} |" for cell in cells), f"{max(peaks) / alone:.2f} |", flush=True
                )
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=16384)
    parser.add_argument("--width", type=int, default=256, help="the hidden size")
    options = parser.parse_args()
    print(describe_machine())
    print(f"Peak MiB for {options.tokens} tokens in f32, zigzag. The target is {MOST_SHARE}.")
    print("| Checkpointing | Segment | One rank | First of two | Second | Share |")
    print("|---" * 6 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(measure_rank, (f"{folder}/store", options), nprocs=2)


if __name__ == "__main__":
    main()
