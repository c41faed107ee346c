"""The counts that come from tile IR, against what the emulator saw the PTX do."""

from functools import partial

import conv_gradients
import delta_rule_gradients
import pytest
import torch
from dense import Mask, attention_inputs, attention_ir, linear_inputs, linear_ir
from harness import EXAMPLES
from programs import (
    BF16,
    EDGE_LENGTHS,
    F32,
    conv_inputs,
    conv_ir,
    delta_rule_inputs,
    delta_rule_ir,
    recurrent_ir,
    without,
)

EMULATOR = "emu:sm_80"


def run_and_compare(gdn, program, inputs):
    """Returns the report of a run whose tensor-core FLOPs are just the predicted ones."""
    gdn.run(program, inputs, EMULATOR)
    report, seen = gdn.report, gdn.report["emulator"]
    assert report["tensor_core_flops"] == seen["tensor_core_flops"] > 0
    assert 0 < report["least_bytes"] <= seen["global_bytes_read"] + seen["global_bytes_written"]
    return report


def usual(inputs):
    """No query is then orthogonal to its key, which would take products that are not counted."""
    return inputs | {"q": inputs["k"].clone()}


def count_bytes(*tensors):
    return sum(tensor.nbytes for group in tensors for tensor in group.values())


@pytest.mark.parametrize("dtype", [BF16, F32], ids=["bf16", "f32"])
def test_delta_rule(gdn, dtype):
    for lengths, tail in [(EDGE_LENGTHS, 0), ((5, 0, 70), 66)]:
        inputs = usual(delta_rule_inputs(dtype, lengths, tail=tail))
        report = run_and_compare(gdn, delta_rule_ir(inputs), inputs)
        # f32 products take three passes. In bf16, a chunk's q and k give norms, 16 rows at a time.
        norms = sum(-(-length // 64) for length in lengths) * 2 * 2 * 64 * 16 * 32
        more = 2 * report["executed_flops"] if dtype == F32 else norms
        assert report["tensor_core_flops"] == report["executed_flops"] + more
        assert report["model_flops"] == 6 * 2 * 32 * 32 * sum(lengths)


@pytest.mark.parametrize(
    ("wanted", "products"), [(delta_rule_gradients.VARIABLES, 6), (("q",), 1)], ids=["all", "q"]
)
def test_delta_rule_backward(gdn, wanted, products):
    inputs = usual(delta_rule_gradients.backward_inputs(BF16, (5, 0, 70), tail=9))
    report = run_and_compare(gdn, delta_rule_gradients.backward_ir(inputs, wanted=wanted), inputs)
    assert report["model_flops"] == products * 2 * 2 * 32 * 32 * 75


@pytest.mark.parametrize(
    "mask",
    [Mask(), Mask("bidirectional"), Mask(window=70), Mask("bidirectional", window=9, chunk=100)],
    ids=str,
)
def test_packed_attention(gdn, mask):
    for lengths, tail in [(EDGE_LENGTHS, 0), ((200, 0, 3), 66)]:
        inputs = attention_inputs(BF16, lengths, tail=tail)
        report = run_and_compare(gdn, attention_ir(mask, inputs), inputs)
        assert report["tensor_core_flops"] == report["executed_flops"]
        rows = sum(lengths) + tail
        pairs = mask.dense(rows, rows, inputs["cu_seqlens"]).sum().item()
        assert report["model_flops"] == 4 * 2 * 16 * pairs < report["executed_flops"]


def test_batched_attention_with_a_longer_key_side(gdn):
    inputs = attention_inputs(F32, (70, 70), packed=False, past=61)
    report = run_and_compare(gdn, attention_ir(Mask(), inputs), inputs)
    assert report["tensor_core_flops"] == 3 * report["executed_flops"]


def test_a_bound_that_a_kernel_computes_is_unknown(gdn):
    inputs = attention_inputs(BF16, (90,), spans=[(10, 80)])
    gdn.run(attention_ir(Mask(), inputs), inputs)
    assert gdn.report["model_flops"] == 4 * 2 * 16 * (90 * 91 // 2 + 70 * 69 // 2)
    assert gdn.report["executed_flops"] is None
    assert "cannot be derived" in gdn.report["unknown"]["executed_flops"]


def test_linear(gdn):
    inputs = linear_inputs(BF16, (2, 70), 40, 150)
    report = run_and_compare(gdn, linear_ir(inputs), inputs)
    assert report["model_flops"] == 2 * 140 * 40 * 150
    assert report["least_bytes"] == count_bytes(inputs, gdn.read_outputs())


def test_hand_written_matmul(gdn):
    inputs = {"a": torch.ones(70, 256, dtype=BF16), "b": torch.ones(256, 384, dtype=BF16)}
    report = run_and_compare(gdn, EXAMPLES / "tile_matmul.mlir", inputs)
    assert report["executed_flops"] == report["tensor_core_flops"]
    assert report["least_bytes"] == count_bytes(inputs, gdn.read_outputs())


def test_hand_written_norm(gdn):
    inputs = {"x": torch.ones(70, 128, dtype=BF16), "weight": torch.ones(128)}
    outputs = gdn.run(EXAMPLES / "tile_rmsnorm.mlir", inputs, EMULATOR)
    assert gdn.report["executed_flops"] == gdn.report["emulator"]["tensor_core_flops"] == 0
    assert gdn.report["least_bytes"] == count_bytes(inputs, outputs)


@pytest.mark.parametrize(
    ("make_inputs", "make_ir"),
    [
        (conv_inputs, conv_ir),
        (delta_rule_inputs, delta_rule_ir),
        (conv_gradients.backward_inputs, partial(conv_gradients.backward_ir, silu=True)),
        (delta_rule_gradients.backward_inputs, delta_rule_gradients.backward_ir),
    ],
    ids=["conv", "delta_rule", "conv_backward", "delta_rule_backward"],
)
def test_least_bytes_are_the_inputs_and_results(gdn, device, make_inputs, make_ir):
    inputs = make_inputs(BF16, (70, 3, 64))
    outputs = gdn.run(make_ir(inputs), inputs, device)
    assert gdn.report["least_bytes"] == count_bytes(inputs, outputs)


def test_least_bytes_hold_only_the_states_of_a_pool_that_are_used(gdn):
    inputs = without(delta_rule_inputs(F32, (1, 1), packed=False), "initial_state")
    inputs["slots"] = torch.tensor([7, 2], dtype=torch.int32)
    pool = torch.zeros(50, 2, 32, 32)
    outputs = gdn.run(recurrent_ir(inputs | {"pool": pool}), inputs | {"pool": pool})
    rest = count_bytes(inputs, without(outputs, "pool"))
    assert gdn.report["least_bytes"] == rest + 2 * 2 * pool[0].nbytes
