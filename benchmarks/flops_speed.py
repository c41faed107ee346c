"""Times `gdn flops` as a whole process: one row, and a million lengths from a file.

The goals are 100 ms and 2 s.

    .venv/bin/python benchmarks/flops_speed.py
"""

import argparse
import itertools
import json
import random
import resource
import tempfile
import time
from pathlib import Path
from statistics import median

from tool import describe_machine, gdn

MILLION = 1_000_000
#: One has the most kinds of layer, and the other has windows and spans.
MODELS = {
    "Qwen3.5-397B-A17B": {
        "model_type": "qwen3_5_moe",
        "text_config": {
            "vocab_size": 248320,
            "hidden_size": 4096,
            "num_hidden_layers": 60,
            "num_attention_heads": 32,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "full_attention_interval": 4,
            "linear_num_key_heads": 16,
            "linear_num_value_heads": 64,
            "linear_key_head_dim": 128,
            "linear_value_head_dim": 128,
            "linear_conv_kernel_dim": 4,
            "num_experts": 512,
            "num_experts_per_tok": 10,
            "moe_intermediate_size": 1024,
            "shared_expert_intermediate_size": 1024,
        },
        "vision_config": {
            "depth": 27,
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_heads": 16,
            "out_hidden_size": 4096,
            "in_channels": 3,
            "patch_size": 16,
            "temporal_patch_size": 2,
            "spatial_merge_size": 2,
        },
    },
    "Gemma 3 4B": {
        "model_type": "gemma3",
        "mm_tokens_per_image": 256,
        "text_config": {
            "hidden_size": 2560,
            "intermediate_size": 10240,
            "num_hidden_layers": 34,
            "vocab_size": 262208,
            "num_attention_heads": 8,
            "num_key_value_heads": 4,
            "head_dim": 256,
            "sliding_window": 1024,
            "sliding_window_pattern": 6,
        },
        "vision_config": {
            "hidden_size": 1152,
            "intermediate_size": 4304,
            "num_hidden_layers": 27,
            "num_attention_heads": 16,
            "image_size": 896,
            "patch_size": 14,
            "num_channels": 3,
            "vision_use_head": False,
        },
    },
}


def write_cases(folder: Path) -> dict[str, tuple[list[object], int]]:
    """The options of each case, and how many documents it must report."""
    lengths = [str(length) for length in random.Random(0).choices(range(1000, 16000), k=MILLION)]
    pairs = itertools.islice(itertools.product(range(1000, 2000), repeat=2), MILLION // 2)
    files = {
        "A million rows of 1,000 to 16,000 tokens": "\n".join(lengths),
        "The same, each with an image": "\n".join(f"{n},896x896" for n in lengths),
        "A million lengths in rows of two, no two alike": "\n".join(f"{a},{b}" for a, b in pairs),
        "A million lengths in one row": ",".join(lengths),
    }
    cases: dict[str, tuple[list[object], int]] = {
        "One row with an image": (["--seq-lens", "1500,548", "--images", "896x896"], 2)
    }
    for index, (name, text) in enumerate(files.items()):
        (folder / f"{index}.txt").write_text(text)
        cases[name] = ["--seq-lens-file", folder / f"{index}.txt"], MILLION
    return cases


def get_children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(config: Path, options: list[object], documents: int) -> tuple[float, float]:
    """The milliseconds that pass, and those of the CPU, which a busy machine changes less."""
    start, used = time.perf_counter(), get_children_seconds()
    report = gdn("flops", config, *options)
    assert report["documents"] == documents
    return 1e3 * (time.perf_counter() - start), 1e3 * (get_children_seconds() - used)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--turns", type=int, default=5)
    turns = parser.parse_args().turns

    print(describe_machine())
    print(f"\nMilliseconds for the whole process (of CPU time): median of {turns} turns.\n")
    print(f"| Input | {' | '.join(MODELS)} | Goal |")
    print("|---" * (len(MODELS) + 2) + "|")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "config.json"
        for name, (options, documents) in write_cases(Path(folder)).items():
            cells = []
            for model in MODELS.values():
                config.write_text(json.dumps(model))
                times = [measure(config, options, documents) for _ in range(turns)]
                cells.append("{:.0f} ({:.0f})".format(*map(median, zip(*times, strict=True))))
            goal = 2000 if documents == MILLION else 100
            print(f"| {name} | {' | '.join(cells)} | {goal} |", flush=True)


if __name__ == "__main__":
    main()
