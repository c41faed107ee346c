"""With `det`, a sequence's bits depend on that sequence alone."""

from functools import partial

import pytest
import torch
from harness import assert_same_bits
from programs import (
    BF16,
    EDGE_LENGTHS,
    F32,
    PER_TOKEN,
    boundaries,
    conv_inputs,
    conv_ir,
    delta_rule_inputs,
    delta_rule_ir,
    without,
)


class Operator:
    """One op at one type."""

    def __init__(self, gdn, name, dtype):
        self.gdn = gdn
        self.make_ir = partial(conv_ir, silu=True) if name == "conv" else delta_rule_ir
        self.inputs = partial(conv_inputs if name == "conv" else delta_rule_inputs, dtype)
        self.output = "y" if name == "conv" else "o"

    def run(self, inputs, device, *flags):
        results = self.gdn.run(self.make_ir(inputs), inputs, device, flags)
        assert all(result.isfinite().all() for result in results.values())
        return results[self.output], results["final_state"]


# f32 shows the changes in the last bit that rounding to bf16 mostly hides.
@pytest.fixture(
    params=[(name, dtype) for name in ("conv", "delta_rule") for dtype in (F32, BF16)],
    ids=lambda param: f"{param[0]}-{param[1]}".replace("torch.", ""),
)
def op(gdn, request):
    return Operator(gdn, *request.param)


def cut(inputs, begin, end, state):
    """Some tokens of packed inputs, as a sequence of their own."""
    tokens = {name: inputs[name][:, begin:end] for name in inputs.keys() & PER_TOKEN}
    return inputs | tokens | {"initial_state": state, "cu_seqlens": boundaries(end - begin)}


def test_alone_or_packed_at_any_offset(op, device):
    inputs = op.inputs((37, 150, 90))
    packed, packed_state = op.run(inputs, device)
    alone, state = op.run(cut(inputs, 37, 187, inputs["initial_state"][1:2]), device)
    assert_same_bits(packed[:, 37:187], alone)
    assert_same_bits(packed_state[1:2], state)


def test_packed_or_in_a_batch(op, device):
    inputs = op.inputs((70, 70, 70))
    packed, packed_state = op.run(inputs, device)
    rows = {name: inputs[name][0].unflatten(0, (3, 70)) for name in inputs.keys() & PER_TOKEN}
    batch, batch_state = op.run(without(inputs, "cu_seqlens") | rows, device)
    assert_same_bits(batch.flatten(0, 1), packed[0])
    assert_same_bits(batch_state, packed_state)


@pytest.mark.parametrize("split", [64, 128])
def test_resumed_from_a_state_at_a_multiple_of_64(op, device, split):
    inputs = op.inputs([200])
    whole, whole_state = op.run(inputs, device)
    head, state = op.run(cut(inputs, 0, split, inputs["initial_state"]), device)
    tail, state = op.run(cut(inputs, split, 200, state), device)
    assert_same_bits(torch.cat([head, tail], dim=1), whole)
    assert_same_bits(state, whole_state)


def test_any_number_of_threads(op):
    inputs = op.inputs(EDGE_LENGTHS)
    first = op.run(inputs, "cpu", "--threads", 1)
    for threads in (1, 2, 3, 16):
        for got, want in zip(op.run(inputs, "cpu", "--threads", threads), first, strict=True):
            assert_same_bits(got, want)
        assert op.gdn.report["threads"] == threads


def test_any_order_of_blocks_and_warps(op):
    inputs = op.inputs(EDGE_LENGTHS)
    first = op.run(inputs, "emu:sm_80")
    for seed in (1, 2, 3):
        shuffled = op.run(inputs, "emu:sm_80", "--emulator-seed", seed)
        for got, want in zip(shuffled, first, strict=True):
            assert_same_bits(got, want)
