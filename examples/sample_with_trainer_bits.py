"""Samples from a small model, and shows that a trainer computes the same bits in every layer.

The sampler prefills its prompts and then speculates: it proposes drafts, keeps those that it
samples itself, and takes the others back. The trainer runs the chunked form once on the packed
results. The weights are random.

    python examples/sample_with_trainer_bits.py [--device cuda]
"""

import argparse
import functools
import sys
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

import gdnjit
from gdnjit import det

VOCABULARY, HIDDEN, HEADS, SIZE, WIDTH, LAYERS, DRAFTS = 4, 64, 2, 64, 4, 2, 3
INNER = HEADS * SIZE


@functools.cache
def compile_linear(outputs: int, inputs: int) -> gdnjit.Program:
    x, w, y = (
        f"tensor<{s}xbf16>" for s in (f"1x?x{inputs}", f"{outputs}x{inputs}", f"1x?x{outputs}")
    )
    return gdnjit.compile(f"""func.func @linear(%x: {x}, %w: {w}) -> {y} {{
      %y = gdn.linear #gdn.determinism<det> %x, %w : {x}, {w} -> {y}
      return %y : {y}
    }}""")


def linear(x: Tensor, weight: Tensor) -> Any:
    """torch's own product gives a row other bits in another batch."""
    return compile_linear(*weight.shape)(x, weight)


def make_weight(outputs: int, inputs: int) -> Tensor:
    return (torch.randn(outputs, inputs) * inputs**-0.5).bfloat16()


class Layer:
    """A linear-attention layer of Qwen3.5, with a slot and a ring for each request."""

    def __init__(self, requests: int) -> None:
        self.project, self.mix = make_weight(4 * INNER + 16, HIDDEN), make_weight(HIDDEN, INNER)
        self.filter, self.norm = make_weight(3 * INNER, WIDTH), torch.ones(SIZE)
        self.options: dict[str, Any] = {
            "use_qk_l2norm_in_kernel": True,
            "use_beta_sigmoid_in_kernel": True,
            "use_gate_in_kernel": True,
            "A_log": torch.linspace(-4, -2, HEADS),
        }
        q, g = torch.empty(1, 0, HEADS, SIZE).bfloat16(), torch.empty(1, 0, HEADS).bfloat16()
        size = det.delta_rule_det_slot_bytes(q, q, q, g, g, DRAFTS)
        self.pool = torch.empty(requests, size, dtype=torch.uint8)
        self.rings = torch.empty(requests, 3 * INNER, WIDTH - 1 + DRAFTS, dtype=torch.bfloat16)

    def train(self, x: Tensor, cu_seqlens: Tensor) -> Tensor:
        rule: Any = functools.partial(det.chunk_gated_delta_rule_det, cu_seqlens=cu_seqlens)
        conv = functools.partial(det.causal_conv1d_det, cu_seqlens=cu_seqlens, activation="silu")
        return self.run(
            x,
            lambda x: conv(x, self.filter)[0],
            lambda *inputs: rule(*inputs, **self.options)[0],
        )

    def serve(self, x: Tensor, cu_seqlens: Tensor, positions: Tensor) -> Tensor:
        ring: dict[str, Any] = {"cache_seqlens": positions, "fresh_at_zero": True}
        ring |= {"weight": self.filter, "activation": "silu", "cu_seqlens": cu_seqlens}
        place: Any = self.pool, torch.arange(len(positions)), positions, cu_seqlens, DRAFTS
        return self.run(
            x,
            lambda x: det.causal_conv1d_update_det(x, self.rings, **ring)[0],
            lambda *inputs: det.extend_delta_rule_det(*inputs, *place, **self.options),
        )

    def run(self, x: Tensor, conv: Callable[..., Tensor], rule: Callable[..., Tensor]) -> Tensor:
        qkv, z, gates = linear(x, self.project).split([3 * INNER, INNER, 16], 2)
        q, k, v = conv(qkv).unflatten(2, (3, HEADS, SIZE)).unbind(2)
        o = rule(q, k, v, gates[..., :HEADS], gates[..., 8 : 8 + HEADS])
        o = det.gated_rms_norm_det(o, z.unflatten(2, (HEADS, SIZE)), self.norm)
        return torch.add(x, linear(o.flatten(2), self.mix))


class Model:
    def __init__(self, requests: int) -> None:
        self.embedding = torch.randn(VOCABULARY, HIDDEN).bfloat16()
        self.layers = [Layer(requests) for _ in range(LAYERS)]
        self.head = make_weight(VOCABULARY, HIDDEN) / 4

    def __call__(self, texts: Sequence[list[int]], positions: Tensor | None = None) -> list[Tensor]:
        """For each text, a row for each token: every layer's output, and then the logits."""
        lengths = [len(text) for text in texts]
        cu_seqlens = torch.tensor([0, *accumulate(lengths)])
        outputs = [self.embedding[[token for text in texts for token in text]][None]]
        for layer in self.layers:
            x = outputs[-1]
            if positions is None:
                outputs.append(layer.train(x, cu_seqlens))
            else:
                outputs.append(layer.serve(x, cu_seqlens, positions))
        outputs.append(linear(outputs[-1], self.head))
        return list(torch.cat(outputs[1:], 2)[0].split(lengths))


def sample(model: Model, texts: list[list[int]], steps: int) -> tuple[list[Tensor], int]:
    """Extends `texts`. Gives the rows of all their tokens but the last, and the drafts rejected."""
    rows: list[list[Tensor]] = [[] for _ in texts]
    rejected = 0
    for _ in range(steps):
        # A position counts the accepted tokens, so this is also what takes drafts back.
        positions = torch.tensor([len(known) for known in rows])
        calls = [
            text[len(known) :] + text[-1:] * DRAFTS for text, known in zip(texts, rows, strict=True)
        ]
        for text, known, found in zip(texts, rows, model(calls, positions), strict=True):
            draft = text[-1]
            known += found[: -DRAFTS - 1]
            for left, row in zip(range(DRAFTS, -1, -1), found[-DRAFTS - 1 :], strict=True):
                known.append(row)
                text.append(int(row[-VOCABULARY:].float().softmax(0).multinomial(1)))
                if text[-1] != draft:
                    rejected += left
                    break
    return [torch.stack(known) for known in rows], rejected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    torch.manual_seed(0)
    with torch.device(parser.parse_args().device):
        texts = [torch.randint(VOCABULARY, [length]).tolist() for length in (150, 7, 61)]
        model = Model(len(texts))
        sampled, rejected = sample(model, texts, steps=50)
        trained = model([text[:-1] for text in texts])

    ours, theirs = torch.cat(sampled), torch.cat(trained)
    print(f"{len(ours)} tokens in {len(texts)} requests; {rejected} drafts were taken back")
    differing = (ours.view(torch.int16) != theirs.view(torch.int16)).split(HIDDEN, 1)
    for name, values in zip(
        [*(f"layer {n}" for n in range(LAYERS)), "logits"], differing, strict=True
    ):
        print(f"{name}: {int(values.sum())} of {values.numel()} values differ from the trainer's")
    sys.exit(int(any(values.any() for values in differing)))


if __name__ == "__main__":
    main()
