"""`nondet` is other code than `det`, and as accurate. Only it may add floats atomically."""

import re
import subprocess

import conv_gradients
import delta_rule_gradients
import pytest
import torch
from harness import BUILD, EXAMPLES, assert_same_bits, each_dtype, relative_error
from programs import (
    BF16,
    EDGE_LENGTHS,
    F32,
    FUSED,
    before_activations,
    delta_rule_ir,
    round_limbs_ir,
    without,
)
from segment_stages import fold_ir, summary_ir
from test_conv_backward import check as check_conv_backward

FLOAT_ATOMIC = re.compile(r"\b(?:atom|red)\.\S*\.b?f\d\d")


NORMS = """
!x = tensor<?x?x1x32xbf16>
!w = tensor<32xf32>
func.func @norms(%x: !x, %w: !w) -> (!x, !x, !w) {
  %0 = gdn.l2norm #gdn.determinism<det> %x : !x -> !x
  %1 = gdn.l2norm_backward #gdn.determinism<det> %x, %0 : !x, !x
  %2 = gdn.gated_rms_norm #gdn.determinism<det> %x, %1, %w : !x, !x, !w
  %3:3 = gdn.gated_rms_norm_backward #gdn.determinism<det> %x, %x, %w, %2 : !x, !x, !w
  return %3#0, %3#1, %3#2 : !x, !x, !w
}
"""

EXTEND = """
!x = tensor<?x?x1x16xbf16>
!g = tensor<?x?x1xf32>
!i = tensor<?xi32>
func.func @extend(%x: !x, %g: !g, %pool: memref<?x?xui8>, %slots: !i, %positions: !i) -> !x {
  %0 = gdn.extend_delta_rule #gdn.determinism<det> %x, %x, %x, %g, %g pool(%pool : memref<?x?xui8>)
      slots(%slots : !i) positions(%positions : !i) : !x, !x, !x, !g, !g -> !x
  return %0 : !x
}
"""


def emit(program, target, stage):
    command = [BUILD / "bin/gdn-opt", f"--target={target}", f"--emit={stage}"]
    return subprocess.check_output(command, input=program, text=True)


def write_programs(mode):
    """Small programs that together hold every op."""
    conv = conv_gradients.backward_inputs(BF16, [1])
    rule = before_activations(delta_rule_gradients.backward_inputs(BF16, [1], sizes=(16, 16)))
    forward = without(rule, "d_output", "d_final_state")
    saved = dict.fromkeys(("summaries", "transitions"), torch.zeros(1, 1, 2, 16, 16))
    cut = "det, segment = 64"
    programs = {
        "conv-backward": conv_gradients.backward_ir(conv, silu=True),
        "rule-backward": delta_rule_gradients.backward_ir(rule, mode=cut, **FUSED),
        "chunk": delta_rule_ir(forward, mode=cut, **FUSED),
        "summary": summary_ir(forward),
        "summary-backward": summary_ir(rule),
        "fold": fold_ir(saved),
        "round": round_limbs_ir(F32),
        "norms": NORMS,
        "extend": EXTEND,
    }
    for name in ("qwen35_mixer", "qwen35_decode", "attention"):
        programs[name] = (EXAMPLES / f"{name}.mlir").read_text()
    return {name: text.replace("<det", f"<{mode}") for name, text in programs.items()}


DET, NONDET = write_programs("det"), write_programs("nondet")


def test_the_programs_hold_every_op():
    definitions = (BUILD / "include/gdn/Dialect/Gdn/IR/GdnOps.h.inc").read_text()
    ops = set(re.findall(r'StringLiteral\("(gdn\.\w+)"\)', definitions))
    assert ops == set(re.findall(r"= (gdn\.\w+)", "".join(DET.values())))


@pytest.mark.parametrize("name", DET)
def test_no_ptx_of_det_holds_a_float_atomic(name):
    ptx = emit(DET[name], "sm_80", "ptx")
    assert ".entry" in ptx
    assert not FLOAT_ATOMIC.search(ptx)


def test_the_search_finds_those_of_nondet():
    assert FLOAT_ATOMIC.search(emit(NONDET["conv-backward"], "sm_80", "ptx"))


@pytest.mark.parametrize("target", ["cpu", "sm_80", "sm_90a"])
def test_the_verifier_sees_every_kernel_of_det(target):
    for name, program in DET.items():
        assert "nondet" not in emit(program, target, "tile"), name


@pytest.mark.parametrize("target", ["cpu", "sm_80"])
@pytest.mark.parametrize("name", ["rule-backward", "qwen35_decode", "attention"])
def test_nondet_rounds_fewer_products(name, target):
    det, nondet = (emit(programs[name], target, "tile") for programs in (DET, NONDET))
    assert nondet.count("arith.mulf") < det.count("arith.mulf")


@each_dtype
def test_the_convolutions_gradients_are_as_accurate(gdn, device, dtype):
    """A leaf has 256 tokens on a GPU, and 2048 on a CPU."""
    inputs = conv_gradients.backward_inputs(dtype, (0, 3, 257, 2048, 2050), tail=5)
    inputs["x"][:, -5:] = inputs["dy"][:, -5:] = torch.nan
    check_conv_backward(gdn, inputs, device, mode="nondet")


def test_the_delta_rules_gradients_are_as_accurate(gdn, device):
    inputs = delta_rule_gradients.backward_inputs(BF16, EDGE_LENGTHS, tail=5)
    inputs = before_activations(inputs)
    delta_rule_gradients.check_backward(gdn, inputs, device, mode="nondet", **FUSED)


def test_no_sequences_give_zeros_and_limbs_hold_the_total(gdn, device):
    inputs = conv_gradients.backward_inputs(F32, (), tail=3)
    program = conv_gradients.backward_ir(inputs, silu=True, mode="nondet")
    assert not gdn.run(program, inputs, device)["d_weight"].any()

    # One leaf, so that the order cannot matter.
    inputs = conv_gradients.backward_inputs(F32, [100])
    want = gdn.run(program, inputs, device)["d_weight"]
    program = conv_gradients.backward_ir(inputs, silu=True, mode="nondet", limbs=True)
    limbs = gdn.run(program, inputs, device)["d_weight"].flatten(1)
    assert_same_bits(gdn.run(round_limbs_ir(F32), {"limbs": limbs}, device)["sum"], want.flatten())


@pytest.mark.parametrize("mode", ["det", "nondet"])
def test_bad_boundaries_that_the_host_cannot_read_give_nan(gdn, device, mode):
    inputs = conv_gradients.backward_inputs(F32, (30, 40))
    program = conv_gradients.backward_ir(inputs, wanted=["bias"], mode=mode)
    tiles = emit(program, device.removeprefix("emu:"), "tile")
    program, checks = re.subn(r"tile\.require_boundaries .*", "", tiles)
    assert checks == 1
    inputs["cu_seqlens"][1] = 99
    assert gdn.run(program, inputs, device)["d_bias"].isnan().all()


def test_atomics_follow_the_order_of_blocks_and_save_work(gdn):
    inputs = conv_gradients.backward_inputs(F32, [20] * 40)
    found = {}
    for mode, seed in (("det", 0), ("nondet", 0), ("nondet", 1)):
        program = conv_gradients.backward_ir(inputs, silu=True, mode=mode)
        gradient = gdn.run(program, inputs, "emu:sm_80", ["--emulator-seed", seed])["d_weight"]
        found[mode, seed] = gradient, gdn.report["emulator"]["warp_instructions"]
    (exact, price), (first, cost), (second, _) = found.values()
    assert not torch.equal(first, second)
    assert max(relative_error(first, exact), relative_error(second, exact)) < 1e-6
    assert cost < price
