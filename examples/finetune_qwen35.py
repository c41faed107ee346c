"""Trains a Qwen3.5 model on packed text, with the same weights at the end of every run.

    python examples/finetune_qwen35.py                # a small new model, on Python's own manual
    python examples/finetune_qwen35.py --compare      # beside stock transformers
    python examples/finetune_qwen35.py --model Qwen/Qwen3.5-0.8B --text notes.txt --output tuned
    torchrun --standalone --nproc-per-node 2 examples/finetune_qwen35.py  # rows split over ranks

gdnjit appears as `patch_transformers` in `run`, `flops` in `train`, and `shard_batch` in `step`.
"""

import argparse
import copy
import gc
import hashlib
import inspect
import itertools
import json
import math
import os
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from tqdm import tqdm  # type: ignore[import-untyped]

import gdnjit
from gdnjit.training import shard_batch

#: The token ids of each sample in a row.
Row = list[list[int]]

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


def parse_options() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"must be at least 1, but is {text}")
        return int(text)

    def device(text: str) -> torch.device:
        try:
            return torch.empty(0, device=text).device
        except (RuntimeError, AssertionError) as error:  # The second is from a build without CUDA.
            raise argparse.ArgumentTypeError(f"cannot use {text}: {error}") from None

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--model", help="a name on the hub or a folder (default: a small new model)")
    add(
        "--text",
        nargs="+",
        type=Path,
        metavar="FILE",
        help='UTF-8 text, whose samples end at blank lines, or .jsonl with a "text" in each line '
        "(default: Python's language reference)",
    )
    add("--steps", type=positive, default=150)
    add("--tokens", type=positive, default=1024, help="the most in one step's row")
    add("--learning-rate", type=float, help="default: 1e-5 with --model, else 1e-3")
    add("--seed", type=int, default=0)
    add("--device", type=device, default="cuda" if torch.cuda.is_available() else "cpu")
    add("--dtype", choices=DTYPES, help="for autocast (default: bf16 on a GPU, else f32)")
    add("--checkpointing", action="store_true", help="recompute activations to save memory")
    add("--split", type=positive, metavar="RANKS", help="that share a row (default: all)")
    add("--fsdp", action="store_true", help="under torchrun, shard the weights over all ranks")
    add("--compare", action="store_true", help="also train a stock copy, sample by sample")
    add("--log", type=Path, metavar="FILE", help="gets a line of JSON for each step")
    add("--output", type=Path, metavar="FOLDER", help="gets the trained model")
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("--tokens must be at least 2")
    options.ranks = int(os.environ.get("WORLD_SIZE", 1))
    options.split = options.split or options.ranks
    if options.ranks % options.split:
        parser.error(f"--split must divide the number of ranks, which is {options.ranks}")
    if options.fsdp and options.ranks == 1:
        parser.error("--fsdp needs several ranks; start the script with torchrun")
    if options.learning_rate is None:
        options.learning_rate = 1e-5 if options.model else 1e-3
    if not 0 < options.learning_rate < math.inf:
        parser.error("--learning-rate must be a positive number")
    if options.log and options.log.resolve() in map(Path.resolve, options.text or ()):
        parser.error(f"--log would overwrite the text in {options.log}")
    options.dtype = DTYPES[options.dtype or ("bf16" if options.device.type == "cuda" else "f32")]
    return options


def load_model(name: str | None) -> tuple[Any, Any]:
    """The model, with its weights in f32, and its tokenizer."""
    if name is not None:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        return model, transformers.AutoTokenizer.from_pretrained(name)
    tokenizer = transformers.ByT5Tokenizer(extra_ids=0)  # A token for each byte.
    config = transformers.Qwen3_5TextConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=384,
        num_hidden_layers=4,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        linear_num_key_heads=2,
        linear_num_value_heads=4,
        linear_key_head_dim=32,
        linear_value_head_dim=32,
        rope_parameters={"rope_type": "default", "mrope_section": [4, 2, 2]},
        tie_word_embeddings=True,
    )
    return transformers.Qwen3_5ForCausalLM(config), tokenizer


def read_documents(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"{path} is not UTF-8: {error}") from None
    if path.suffix.lower() != ".jsonl":
        return split_paragraphs(text)
    documents = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            document = json.loads(line)["text"]
        except (ValueError, KeyError, TypeError):
            document = None
        if not isinstance(document, str):
            raise ValueError(f'{path}:{number} is not a JSON object with a string "text"')
        documents.append(document)
    return documents


def split_paragraphs(text: str) -> list[str]:
    return "\n".join(line.rstrip() for line in text.split("\n")).split("\n\n")


def make_samples(paths: list[Path] | None, tokenizer: Any, longest: int) -> list[list[int]]:
    """A document that is longer than a row becomes several samples."""
    if paths:
        documents = [document for path in paths for document in read_documents(path)]
    else:
        documents = list(dict.fromkeys(split_paragraphs("\n\n".join(topics.values()))))
    samples = []
    for document in filter(str.strip, documents):
        ids = [*tokenizer.encode(document, add_special_tokens=False), tokenizer.eos_token_id]
        samples += [ids[start : start + longest] for start in range(0, len(ids) - 1, longest)]
    if not samples:
        raise ValueError("the files hold no text")
    return samples


def make_rows(samples: list[list[int]], tokens: int, seed: int) -> Iterator[Row]:
    """Goes through the samples again and again, each time in a new order."""
    generator = random.Random(seed)
    row: Row = []
    while True:
        for sample in generator.sample(samples, len(samples)):
            if sum(map(len, row)) + len(sample) > tokens:
                yield row
                row = []
            row.append(sample)


class Learner:
    def __init__(self, model: Any, options: argparse.Namespace, mesh: Any = None) -> None:
        """Along the mesh's "data" the ranks have different rows, and along "context" share one."""
        self.model, self.device, self.dtype, self.mesh = model, options.device, options.dtype, mesh
        model.to(self.device).train()
        if options.checkpointing:
            # Newer releases of transformers have renamed it.
            getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
        # Both average the gradients over the whole mesh.
        self.call = model
        if mesh is not None and options.fsdp:
            everyone = init_device_mesh(self.device.type, (mesh.size(),))
            for module in (*model.model.layers, model):
                fully_shard(module, mesh=everyone)
        elif mesh is not None:
            self.call = torch.nn.parallel.DistributedDataParallel(model)
        self.optimizer = torch.optim.AdamW(model.parameters(), options.learning_rate, (0.9, 0.95))
        self.schedule = transformers.get_cosine_schedule_with_warmup(
            self.optimizer, options.steps // 20, options.steps
        )

    def step(self, rows: list[Row]) -> float:
        """One update, with a call for each row. Returns the loss per predicted token."""
        collate = transformers.DataCollatorWithFlattening()
        predicted: float = sum(len(sample) - 1 for row in rows for sample in row)
        if self.mesh is not None:
            rows, predicted = [rows[self.mesh.get_local_rank("data")]], predicted / len(rows)
        losses = []
        for row in rows:
            batch = collate([{"input_ids": sample} for sample in row])
            batch = {name: tensor.to(self.device) for name, tensor in batch.items()}
            batch |= {"use_cache": False, "num_items_in_batch": predicted}
            if self.mesh is not None:
                batch = shard_batch(batch, self.mesh.get_group("context"))
            with torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32):
                loss = self.call(**batch).loss
            loss.backward()
            losses.append(loss.detach())
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        self.schedule.step()
        self.optimizer.zero_grad()
        loss = torch.stack(losses).sum()
        if self.mesh is not None:
            dist.all_reduce(loss := loss / self.mesh.size())
        # This waits for the device, so a clock around the step sees all of it.
        return float(loss)


def train(learner: Learner, stock: Learner | None, rows: Iterator[Row]) -> Iterator[dict[str, Any]]:
    """A record for each step."""
    replicas, ranks = (learner.mesh.size(0), learner.mesh.size()) if learner.mesh else (1, 1)
    for step in itertools.count(1):
        batch = list(itertools.islice(rows, replicas))
        start = time.perf_counter()
        loss = learner.step(batch)
        seconds = time.perf_counter() - start
        # Attention is counted within each sample, and not over the whole row.
        lengths = [len(sample) for row in batch for sample in row]
        work = gdnjit.flops(learner.model.config, lengths, step_time=seconds, gpus=ranks)
        record = {"step": step, "loss": loss, "seq_lens": lengths, "seconds": seconds}
        record |= {"flops": work["training_total"], "tflops": work["tflops_per_gpu"]}
        if stock:
            record["stock_loss"] = stock.step([[sample] for row in batch for sample in row])
        yield record


def copy_as_stock(model: Any) -> Any:
    """Without the unwrapping, older releases would give CPU tensors to installed GPU kernels."""
    modeling = sys.modules[type(model).__module__]
    for name in ("causal_conv1d_fn", "torch_chunk_gated_delta_rule"):
        setattr(modeling, name, inspect.unwrap(getattr(modeling, name)))
    return gdnjit.unpatch_transformers(copy.deepcopy(model))


def gather_weights(model: Any) -> dict[str, torch.Tensor]:
    """Tied ones appear once. Under FSDP, all ranks must take part."""
    return {
        name: (weight.full_tensor() if isinstance(weight, DTensor) else weight).detach().cpu()
        for name, weight in model.named_parameters()
    }


def hash_weights(weights: dict[str, torch.Tensor]) -> str:
    digest = hashlib.sha256()
    for weight in weights.values():
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()


def summarize(records: list[dict[str, Any]]) -> None:
    print(
        f"loss: {records[0]['loss']:.4f} at the first step, {records[-1]['loss']:.4f} at the last"
    )
    if "stock_loss" in records[0]:
        gap = max(abs(record["loss"] - record["stock_loss"]) for record in records)
        print(f"stock transformers, sample by sample: the loss differs by at most {gap:.1e}")
    timed = records[1:] or records  # The first step compiles.
    seconds = sum(record["seconds"] for record in timed)
    tokens = sum(sum(record["seq_lens"]) for record in timed)
    flops = sum(record["flops"] for record in timed)
    print(f"speed: {tokens / seconds:.0f} tokens/s, {flops / seconds / 1e12:.3g} TFLOP/s")


def run(options: argparse.Namespace, mesh: Any) -> None:
    is_first = mesh is None or dist.get_rank() == 0
    # gdnjit's kernels always give the same bits. The other layers have to be asked.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.manual_seed(options.seed)
    try:
        model, tokenizer = load_model(options.model)
        gdnjit.patch_transformers(model)
        samples = make_samples(options.text, tokenizer, options.tokens)
        # A bad path should show before the training, not after it.
        if options.output:
            options.output.mkdir(parents=True, exist_ok=True)
        log = open((is_first and options.log) or os.devnull, "w")  # noqa: SIM115
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    if is_first:
        print(
            f"{model.num_parameters():,} parameters, {len(samples):,} samples, on {options.device}"
        )

    stock = Learner(copy_as_stock(model), options) if options.compare and is_first else None
    rows = make_rows(samples, options.tokens, options.seed)
    steps = train(Learner(model, options, mesh), stock, rows)
    records = []
    with log, tqdm(range(options.steps), unit="step", disable=not is_first) as bar:
        for _, record in zip(bar, steps, strict=False):
            if not math.isfinite(record["loss"]):
                sys.exit(f"error: the loss of step {record['step']} is {record['loss']}")
            records.append(record)
            print(json.dumps(record), file=log, flush=True)
            shown = {name: f"{record[name]:.4f}" for name in record if name.endswith("loss")}
            bar.set_postfix(shown | {"TFLOP/s": f"{record['tflops']:.3g}"}, refresh=False)
    weights = gather_weights(model)
    if is_first:
        summarize(records)
        print(f"weights: sha256 {hash_weights(weights)}")
    if options.output:
        model.save_pretrained(options.output, state_dict=weights if options.fsdp else None)
    if options.output and is_first:
        tokenizer.save_pretrained(options.output)


def make_mesh(options: argparse.Namespace) -> Any:
    shape = (options.ranks // options.split, options.split)
    return init_device_mesh(options.device.type, shape, mesh_dim_names=("data", "context"))


def main() -> None:
    options = parse_options()
    if options.ranks == 1:
        return run(options, None)
    if options.device.type == "cuda":
        options.device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(options.device)
    dist.init_process_group("nccl" if options.device.type == "cuda" else "gloo")
    run(options, make_mesh(options))
    # The model's cycles hold the group, whose threads can abort a process that is exiting.
    gc.collect()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
