"""Trains a small Gated DeltaNet language model on packed rows that are split over ranks.

    torchrun --nproc-per-node 4 examples/train_context_parallel.py --layout zigzag --check

It uses NCCL and one GPU for each rank, or gloo on the CPU. Without torchrun it is one rank. The
text is Python's own manual, a byte to a token.
"""

import argparse
import os
import random
import sys
from collections.abc import Iterator
from itertools import accumulate
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.distributed as dist

# An optimizer would import this later, and its default arguments would then keep the process group
# alive. The threads of a group that lives until Python exits can abort the process.
import torch.distributed.nn.functional
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from gdnjit import det

HIDDEN, HEADS, HEAD_SIZE, LAYERS, CONV_WIDTH = 64, 2, 32, 2, 4
INNER = HEADS * HEAD_SIZE


class Mixer(nn.Module):  # type: ignore[misc]
    """The convolution and the delta rule: all that looks at other tokens, and so at other ranks."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_weight = nn.Parameter(torch.randn(3 * INNER, CONV_WIDTH) / CONV_WIDTH**0.5)
        self.A_log = nn.Parameter(torch.linspace(-5, -1, HEADS))
        self.dt_bias = nn.Parameter(torch.zeros(HEADS))

    def forward(self, projected: Tensor, ctx: Any, handle: Any = None) -> Tensor:
        x, g, beta = projected.split([3 * INNER, HEADS, HEADS], dim=2)
        y = det.causal_conv1d_det_kcp(x, self.conv_weight, ctx, recompute_handle=handle)
        q, k, v = y.unflatten(2, (3, HEADS, HEAD_SIZE)).unbind(2)
        o = det.chunk_gdn_det_kcp(
            *(q, k, v, g, beta, ctx, handle),
            use_qk_l2norm_in_kernel=True,
            use_beta_sigmoid_in_kernel=True,
            use_gate_in_kernel=True,
            A_log=self.A_log,
            dt_bias=self.dt_bias,
        )
        return o.flatten(2)


class Layer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.RMSNorm(HIDDEN), nn.Linear(HIDDEN, 3 * INNER + 2 * HEADS))
        self.mixer = Mixer()
        self.output = nn.Linear(INNER, HIDDEN)

    def forward(self, hidden: Tensor, ctx: Any, handle: Any = None) -> Tensor:
        return hidden + self.output(self.mixer(self.project(hidden), ctx, handle))


class Model(nn.Module):  # type: ignore[misc]
    def __init__(self, checkpointing: bool) -> None:
        super().__init__()
        self.checkpointing = checkpointing
        self.embed = nn.Embedding(256, HIDDEN)
        self.layers = nn.ModuleList(Layer() for _ in range(LAYERS))
        self.head = nn.Sequential(nn.RMSNorm(HIDDEN), nn.Linear(HIDDEN, 256))

    def forward(self, tokens: Tensor, ctx: Any) -> Tensor:
        hidden = self.embed(tokens)
        for layer in self.layers:
            if self.checkpointing:
                # With the handle, the layer's second forward talks to no other rank.
                handle = det.RecomputeHandleDetKcp()
                hidden = checkpoint(layer, hidden, ctx, handle, use_reentrant=False)
            else:
                hidden = layer(hidden, ctx)
        return self.head(hidden)


def make_batches(tokens: int) -> Iterator[tuple[Tensor, Tensor, list[int]]]:
    """Inputs, targets and boundaries of whole rows. Every rank draws the same ones."""
    choice, texts = random.Random(0), [text.encode() for text in topics.values() if text]
    while True:
        documents, room = [], tokens
        while room:
            documents.append(choice.choice(texts)[:room])
            room -= len(documents[-1])
        inputs = b"".join(b"\0" + document[:-1] for document in documents)
        edges = [0, *accumulate(map(len, documents))]
        yield torch.tensor([list(inputs)]), torch.tensor([list(b"".join(documents))]), edges


def add_over_ranks(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def has_the_bits_of_one_device(mixer: Mixer, ctx: Any) -> bool:
    """Every rank also runs the whole row alone. The model's matmuls make no such promise."""
    part, rows = ctx.partition, ctx.token_indices
    single = det.partition_det_kcp(part.cu_seqlens, 1, segment=part.segment)
    alone = det.build_context_det_kcp(single, None, 0, ctx.device, CONV_WIDTH)
    torch.manual_seed(1)
    projected = torch.randn(1, alone.num_tokens, 3 * INNER + 2 * HEADS).to(ctx.device)

    def differentiate(x: Tensor, ctx: Any) -> list[Tensor]:
        o = mixer(x.requires_grad_(), ctx)
        return [o, *torch.autograd.grad(o.square().sum(), [x, *mixer.parameters()])]

    o, dx, *d_parameters = differentiate(projected[:, rows], ctx)
    got = [o, dx, *map(add_over_ranks, d_parameters)]
    o, dx, *d_parameters = differentiate(projected, alone)
    differs = not all(map(torch.equal, got, [o[:, rows], dx[:, rows], *d_parameters]))
    return not add_over_ranks(torch.tensor(int(differs), device=ctx.device))


def parse_options() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError(f"must be at least 1, but is {text}")
        return int(text)

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=positive, default=50)
    parser.add_argument("--tokens", type=positive, default=8192, help="in a row, on all ranks")
    layouts = ["contiguous", "zigzag", "zigzag_per_document"]
    parser.add_argument("--layout", choices=layouts, default=layouts[0])
    parser.add_argument("--segment", type=positive, default=256, help="a multiple of 64")
    parser.add_argument("--align", action="store_true", help="cut only between segments")
    parser.add_argument("--checkpointing", action="store_true", help="recompute each layer")
    parser.add_argument("--check", action="store_true", help="compare the mixer with one device")
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument("--device", choices=["cpu", "cuda"], default=default)
    return parser.parse_args()


def train(options: argparse.Namespace, rank: int, ranks: int, device: torch.device) -> None:
    torch.manual_seed(0)
    model = Model(options.checkpointing).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    batches = make_batches(options.tokens)
    for step in range(1, options.steps + 1):
        inputs, targets, edges = next(batches)
        part = det.partition_det_kcp(
            edges, ranks, options.layout, options.segment, align=options.align
        )
        ctx = det.build_context_det_kcp(part, None, rank, device, CONV_WIDTH)
        inputs, targets = (t.to(device)[:, ctx.token_indices] for t in (inputs, targets))

        # A sum over the batch's size, since shards differ in length and may be empty.
        loss = functional.cross_entropy(model(inputs, ctx)[0], targets[0], reduction="sum")
        loss = loss / options.tokens
        optimizer.zero_grad()
        loss.backward()
        for parameter in model.parameters():
            add_over_ranks(parameter.grad)
        optimizer.step()
        total = add_over_ranks(loss.detach()).item()
        if rank == 0:
            print(f"step {step}: loss {total:.4f}, {len(edges) - 1} documents", flush=True)

    if options.check:
        if not has_the_bits_of_one_device(model.layers[0].mixer, ctx):
            sys.exit("the mixer's results differ from those of one device")
        if rank == 0:
            print(f"on {ranks} ranks, the mixer has the bits of one device")


def main() -> None:
    options = parse_options()
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if not dist.is_torchelastic_launched():
        train(options, 0, 1, device)
        return
    dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    train(options, dist.get_rank(), dist.get_world_size(), device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
