"""With `det`, a sequence's bits depend on that sequence alone, and a parameter's on their set."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import conv_gradients
import delta_rule_gradients
import pytest
from harness import EXAMPLES, assert_all_same_bits, assert_same_bits
from programs import (
    BF16,
    EDGE_LENGTHS,
    F32,
    FUSED,
    before_activations,
    boundaries,
    conv_inputs,
    conv_ir,
    delta_rule_inputs,
    delta_rule_ir,
    round_limbs_ir,
    without,
)
from sweeps import emulator_sweep, sweep

STATES = ("initial_state", "final_state")
PARAMETERS = ("weight", "bias", "a_log", "dt_bias")
SEGMENTS = "det, segment = 64"


class Operator(NamedTuple):
    make_inputs: Callable
    make_ir: Callable

    def run(self, gdn, inputs, device, *flags):
        results = gdn.run(self.make_ir(inputs), inputs, device, flags)
        assert all(result.isfinite().all() for result in results.values())
        return results


def conv(dtype):
    return Operator(partial(conv_inputs, dtype), partial(conv_ir, silu=True))


def rule(dtype, **options):
    return Operator(partial(delta_rule_inputs, dtype), partial(delta_rule_ir, **options))


def rule_backward(**options):
    def make_inputs(lengths, **shapes):
        return before_activations(delta_rule_gradients.backward_inputs(F32, lengths, **shapes))

    return Operator(make_inputs, partial(delta_rule_gradients.backward_ir, **FUSED, **options))


# f32 shows the changes in the last bit that rounding to bf16 mostly hides.
FORWARDS = {
    "conv-f32": conv(F32),
    "conv-bf16": conv(BF16),
    "chunk-f32": rule(F32),
    "chunk-bf16": rule(BF16),
    "chunk-f32-segments": rule(F32, mode=SEGMENTS),
    "chunk-bf16-segments": rule(BF16, mode=SEGMENTS),
    "recurrent-f32": rule(F32, form="recurrent"),
}
OPERATORS = FORWARDS | {
    "conv-backward": Operator(
        partial(conv_gradients.backward_inputs, F32), partial(conv_gradients.backward_ir, silu=True)
    ),
    "rule-backward": rule_backward(),
    "rule-backward-segments": rule_backward(mode=SEGMENTS),
}
each_operator = pytest.mark.parametrize("op", OPERATORS.values(), ids=OPERATORS)


def named(*names):
    return [OPERATORS[name] for name in names]


#: What the emulator is spared in a test that compiles each operator again.
SIMILAR = named("conv-bf16", "chunk-f32", *(name for name in OPERATORS if "segments" in name))


def get_kind(name):
    """What a tensor, or the one whose gradient it is, has an entry for."""
    name = name.removeprefix("d_")
    kinds = {"sequences": STATES, "parameters": PARAMETERS, "boundaries": ("cu_seqlens",)}
    return next((kind for kind, names in kinds.items() if name in names), "tokens")


def change(tensors, **changes):
    return {name: changes.get(get_kind(name), lambda t: t)(t) for name, t in tensors.items()}


def pick(tensors, edges, order):
    """Some sequences of the packed row that has these boundaries."""
    spans = [range(*ends) for ends in pairwise(edges.tolist())]
    return change(
        tensors,
        tokens=lambda t: t[:, [row for n in order for row in spans[n]]],
        sequences=lambda t: t[order],
        boundaries=lambda _: boundaries(*(len(spans[n]) for n in order)),
    )


def without_parameters(tensors):
    return {name: t for name, t in tensors.items() if get_kind(name) != "parameters"}


@each_operator
def test_alone_or_among_others_at_any_offset(gdn, op, device):
    inputs = op.make_inputs((37, 300, 90))
    edges = inputs["cu_seqlens"]
    packed = op.run(gdn, inputs, device)
    alone = op.run(gdn, pick(inputs, edges, [1]), device)
    assert_all_same_bits(without_parameters(alone), without_parameters(pick(packed, edges, [1])))


@each_operator
@pytest.mark.parametrize(
    "order",
    [[5, 4, 3, 2, 1, 0], [2, 0, 5, 3, 1], [4, 3, 4, 1, 5, 0, 4, 2] + [4] * 99],
    ids=["reversed", "none-empty", "many-empty"],
)
@emulator_sweep(order=[[5, 4, 3, 2, 1, 0], [2, 0, 5, 3, 1]])
def test_any_order_of_sequences_and_any_empty_ones(gdn, op, device, order):
    inputs = op.make_inputs((37, 300, 1, 256, 0, 90))
    edges = inputs["cu_seqlens"]
    want = pick(op.run(gdn, inputs, device), edges, order)
    assert_all_same_bits(op.run(gdn, pick(inputs, edges, order), device), want)


@pytest.mark.parametrize("name", ["conv-backward", "rule-backward"])
@emulator_sweep(name=["rule-backward"])
def test_parameters_gradients_in_one_call_or_as_limbs_of_several(gdn, name, device):
    op = OPERATORS[name]
    inputs = op.make_inputs((37, 300, 1, 90))
    want = op.run(gdn, inputs, device)
    program = op.make_ir(inputs, limbs=True)
    parts = [
        gdn.run(program, pick(inputs, inputs["cu_seqlens"], order), device)
        for order in ([3, 0], [], [2, 1])
    ]
    parameters = want.keys() - without_parameters(want).keys()
    assert len(parameters) == 2
    for parameter in parameters:
        limbs = sum(part[parameter] for part in parts).flatten(1)
        got = gdn.run(round_limbs_ir(F32), {"limbs": limbs}, device)["sum"]
        assert_same_bits(got, want[parameter].flatten())


@each_operator
@emulator_sweep(op=SIMILAR)
def test_packed_or_in_a_batch_of_any_size(gdn, op, device):
    inputs = op.make_inputs([270] * 3, tail=100)
    packed = op.run(gdn, inputs, device)
    for size in (3, 1):
        changes = {
            "tokens": lambda t, size=size: t[0, : size * 270].unflatten(0, (size, 270)),
            "sequences": lambda t, size=size: t[:size],
        }
        got = op.run(gdn, change(without(inputs, "cu_seqlens"), **changes), device)
        keep = dict if size == 3 else without_parameters
        assert_all_same_bits(keep(got), keep(change(packed, **changes)))


@each_operator
@emulator_sweep(op=SIMILAR)
def test_all_heads_and_channels_or_half_of_them(gdn, op, device):
    is_conv = "x" in op.make_inputs([1])
    inputs = op.make_inputs((70, 260), **({"channels": 96} if is_conv else {"heads": (2, 4)}))

    def halve(tensors):
        return change(
            tensors,
            tokens=lambda t: t.chunk(2, dim=2)[1],
            sequences=lambda t: t.chunk(2, dim=1)[1],
            parameters=lambda t: t.chunk(2)[1],
        )

    assert_all_same_bits(op.run(gdn, halve(inputs), device), halve(op.run(gdn, inputs, device)))


@pytest.mark.parametrize("name", FORWARDS)
def test_resumed_from_a_state_at_a_multiple_of_64(gdn, name, device):
    op = FORWARDS[name]
    # With segments, this is promised for at most two of them.
    length = 125 if "segments" in name else 200
    inputs = op.make_inputs([length])
    whole = op.run(gdn, inputs, device)
    output = "y" if "y" in whole else "o"

    def run_part(begin, end, state):
        part = change(inputs, tokens=lambda t: t[:, begin:end])
        part |= {"initial_state": state, "cu_seqlens": boundaries(end - begin)}
        results = op.run(gdn, part, device)
        assert_same_bits(results[output], whole[output][:, begin:end])
        return results["final_state"]

    for split in range(64, length, 64):
        state = run_part(split, length, run_part(0, split, inputs["initial_state"]))
        assert_same_bits(state, whole["final_state"])


@each_operator
def test_any_run_and_any_number_of_threads(gdn, op):
    inputs = op.make_inputs((*EDGE_LENGTHS, 515))
    first = op.run(gdn, inputs, "cpu", "--threads", 1)
    for threads in (1, 2, 3, 16):
        assert_all_same_bits(op.run(gdn, inputs, "cpu", "--threads", threads), first)
        assert gdn.report["threads"] == threads


@each_operator
def test_any_order_of_blocks_and_warps(gdn, op):
    inputs = op.make_inputs((*EDGE_LENGTHS, 260))
    first = op.run(gdn, inputs, "emu:sm_80")
    for seed in (1, 2, 3):
        assert_all_same_bits(op.run(gdn, inputs, "emu:sm_80", "--emulator-seed", seed), first)


WIDTHS = ("cpu:x86-64-v3", "cpu:x86-64-v4")
with_both_widths = pytest.mark.skipif(
    "avx512vl" not in Path("/proc/cpuinfo").read_text(), reason="this CPU lacks AVX-512"
)


@with_both_widths
@each_operator
@sweep(op=named("chunk-f32", "chunk-bf16-segments", "rule-backward"))
def test_vectors_of_256_or_512_bits(gdn, op):
    # Sums over more than one vector of either width, and one that is not full.
    is_conv = "x" in op.make_inputs([1])
    inputs = op.make_inputs((70, 0, 300), **({"channels": 100} if is_conv else {"sizes": (72, 40)}))
    assert_all_same_bits(*(op.run(gdn, inputs, device) for device in WIDTHS))


@with_both_widths
def test_attention_and_linear_on_vectors_of_256_or_512_bits(gdn):
    program = gdn.write_program((EXAMPLES / "attention.mlir").read_text().replace("bf16", "f32"))
    results = []
    for device in WIDTHS:
        files = ["--random", "--seq-lens", "70,9", "--outputs", "out.safetensors"]
        gdn("run", program, "--device", device, *files)
        results.append(gdn.read_outputs())
    assert_all_same_bits(*results)
