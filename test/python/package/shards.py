"""Batches for the tests of context parallelism, and what a rank does with its shard of them."""

import contextlib
import functools
import random
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from types import SimpleNamespace

import torch
from harness import assert_all_same_bits
from judge import FUSED, assert_close, differentiate, expect_conv, expect_rule, with_raw_gates
from programs import F32, conv_inputs, delta_rule_inputs, without

from gdnjit import det, nondet

#: Half the tokens are one document, so its end is a cut for every even number of ranks.
LENGTHS = (600, 0, 3, 130, 64, 1, 0, 402)
PARAMETERS = ("weight", "bias", "A_log", "dt_bias")
OPERATORS = ("conv", "rule")


def get_api(mode):
    """A mode's names as `nondet` spells them, but with no need for its keyword."""
    if mode == "det":
        names = {name.replace("_det", "").replace("Det", ""): name for name in det.__all__}
        return SimpleNamespace(**{plain: getattr(det, name) for plain, name in names.items()})
    api = {name: getattr(nondet, name) for name in nondet.__all__}
    entries = {n: functools.partial(f, deterministic=False) for n, f in api.items() if n.islower()}
    return SimpleNamespace(**api | entries)


def scatter(tokens, size):
    """Fragments in no order, many of them shorter than a window. The first rank gets none."""
    choice, cuts = random.Random(size), [0]
    while cuts[-1] < tokens:
        cuts.append(min(tokens, cuts[-1] + choice.choice([0, 1, 1, 1, 2, 3, 40, 200])))
    table = [(choice.randrange(min(1, size - 1), size), *ends) for ends in pairwise(cuts)]
    return choice.sample(table, len(table))


@dataclass(frozen=True)
class Case:
    layout: str = "contiguous"
    dtype: torch.dtype = F32
    lengths: tuple = LENGTHS
    segment: object = 64
    align: bool = False
    mode: str = "det"
    #: A `gpus.Gpu`, real or emulated.
    gpu: object = None
    #: The convolution's channels, and the rule's heads and their sizes.
    shape: tuple = (24, (1, 2), (32, 16))
    #: Whether the rule has a gate for each key channel.
    kda: bool = False

    @property
    def device(self):
        return self.gpu.device if self.gpu else "cpu"

    @property
    def api(self):
        return get_api(self.mode)

    def partition(self, size):
        edges = [0, *accumulate(self.lengths)]
        fragments = scatter(edges[-1], size) if self.layout == "explicit" else None
        options = {"fragments": fragments, "align": self.align}
        return self.api.partition_kcp(edges, size, self.layout, self.segment, **options)

    def join(self, group):
        part = self.partition(group.size())
        return self.api.build_context_kcp(part, group, group.rank(), self.device)

    def backend(self):
        return self.gpu.use() if self.gpu else contextlib.nullcontext()

    def inputs(self, operator):
        """For the whole batch, and the output's gradient."""
        return _make_inputs(operator, self.dtype, self.lengths, self.shape, self.kda)

    def shard(self, operator, ctx):
        inputs, upstream = self.inputs(operator)
        rows = ctx.token_indices.cpu()
        inputs = {n: t if n in PARAMETERS else t[:, rows] for n, t in inputs.items()}
        return {n: t.to(ctx.device) for n, t in inputs.items()}, upstream[:, rows].to(ctx.device)

    def call(self, operator, ctx, **options):
        if operator == "conv":
            return lambda **inputs: [self.api.causal_conv1d_kcp(**inputs, ctx=ctx, **options)]
        entry = self.api.chunk_kda_kcp if self.kda else self.api.chunk_gdn_kcp
        return lambda **inputs: [entry(**inputs, ctx=ctx, **FUSED, **options)]

    def on_one_device(self, operator):
        whole = replace(self, layout="contiguous", align=False)
        return _compute_on_one_device(whole, operator)

    def differentiate_whole(self, operator):
        inputs, upstream = self.inputs(operator)
        inputs = inputs | {"cu_seqlens": torch.tensor([0, *accumulate(self.lengths)]).int()}
        if operator == "conv":
            function = functools.partial(det.causal_conv1d_det, activation="silu")
        else:
            segment = 4096 if self.segment == "auto" else self.segment
            entry = det.chunk_kda_det if self.kda else det.chunk_gated_delta_rule_det
            function = functools.partial(entry, segment=segment, **FUSED)
        inputs = {name: tensor.to(self.device) for name, tensor in inputs.items()}
        with self.backend():
            found = differentiate(lambda **x: function(**x)[:1], inputs, [upstream.to(self.device)])
        return {name: tensor.cpu() for name, tensor in found.items()}

    def in_float64(self, operator):
        return _compute_in_float64(operator, self.dtype, self.lengths, self.shape, self.kda)


_compute_on_one_device = functools.cache(Case.differentiate_whole)


@functools.cache
def _make_inputs(operator, dtype, lengths, shape, kda):
    channels, heads, sizes = shape
    if operator == "conv":
        inputs = conv_inputs(dtype, lengths, channels=channels)
    else:
        inputs = with_raw_gates(delta_rule_inputs(dtype, lengths, heads=heads, sizes=sizes))
        # So weak that a state still matters several segments on.
        inputs["A_log"], inputs["beta"] = inputs["A_log"] - 2, inputs["beta"] - 2
        if kda:
            inputs["g"] = torch.randn(*inputs["g"].shape, sizes[0]).to(dtype)
            inputs["dt_bias"] = torch.randn(heads[1] * sizes[0])
    upstream = torch.randn_like(inputs["x" if operator == "conv" else "v"])
    return without(inputs, "initial_state", "cu_seqlens"), upstream


@functools.cache
def _compute_in_float64(operator, dtype, lengths, shape, kda):
    inputs, upstream = _make_inputs(operator, dtype, lengths, shape, kda)
    inputs = inputs | {"cu_seqlens": torch.tensor([0, *accumulate(lengths)])}
    expect, options = (
        (expect_conv, {"activation": "silu"}) if operator == "conv" else (expect_rule, FUSED)
    )
    return differentiate(lambda **x: expect(**x, **options)[:1], inputs, [upstream], torch.float64)


def differentiate_shard(group, case, operator):
    """On a rank: its tokens, and its output and gradients."""
    ctx = case.join(group)
    inputs, upstream = case.shard(operator, ctx)
    with case.backend():
        found = differentiate(case.call(operator, ctx), inputs, [upstream])
    return ctx.token_indices.cpu(), {name: tensor.cpu() for name, tensor in found.items()}


def check(ranks, size, case, in_float64=True, operators=OPERATORS):
    for operator in operators:
        got = put_together(ranks.run(size, differentiate_shard, case, operator))
        if case.mode == "det":
            assert_all_same_bits(got, case.on_one_device(operator))
        if in_float64:
            assert_close(got, case.in_float64(operator), case.dtype)


def put_together(outcomes):
    """As a framework would: tokens go to their places, and parameters' gradients are added."""
    order = torch.cat([indices for indices, _ in outcomes]).argsort()
    whole = {}
    for name in outcomes[0][1]:
        first, *others = parts = [found[name] for _, found in outcomes]
        if name in PARAMETERS:
            assert not any(part.any() for part in others)
            whole[name] = sum(others, first)
        else:
            whole[name] = torch.cat(parts, dim=1)[:, order]
    return whole
