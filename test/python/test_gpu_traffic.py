"""What the convolution, the norm and decoding ask of a GPU, from the emulator's counts and ptxas.

A count for some channels or heads holds for any number of them.
"""

import pytest
from conv_gradients import backward_inputs, backward_ir
from hopper import HOPPER, assert_no_spill
from pools import integers, pooled
from programs import (
    BF16,
    conv_inputs,
    conv_ir,
    conv_update_ir,
    delta_rule_inputs,
    recurrent_ir,
    without,
)

STATES = ("initial_state", "d_final_state")


def count(gdn, program, inputs):
    """The bytes that are read and those that are written, by the width of the access."""
    gdn.run(program, inputs, HOPPER)
    counters = gdn.report["emulator"]
    return [
        {int(width): int(width) * n for width, n in counters[f"global_{kind}_by_width"].items()}
        for kind in ("reads", "writes")
    ]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_the_convolution_of_one_document(gdn, backward):
    inputs = without(backward_inputs(BF16, [4096], channels=1024), *STATES, "bias")
    if backward:
        program = backward_ir(inputs, silu=True)
    else:
        inputs = without(inputs, "dy")
        program = conv_ir(inputs, silu=True, final_state=False)
    reads, writes = count(gdn, program, inputs)
    moved = sum(reads.values()) + sum(writes.values())
    assert moved <= 1.15 * gdn.report["least_bytes"]
    assert reads[16] >= inputs["x"].nbytes * (2 if backward else 1)
    assert writes[16] >= inputs["x"].nbytes
    assert "cp.async" in assert_no_spill(gdn, program).stdout, "the next rows are not fetched ahead"


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_the_gated_norm(gdn, backward):
    op, dy, types = ("_backward", ", %dy", "!x, !x, !w") if backward else ("", "", "!x")
    results = "%dx, %dz, %dw" if backward else "%y"
    program = f"""!x = tensor<?x?x1x128xbf16>
        !w = tensor<128xbf16>
        func.func @norm(%x: !x, %z: !x, %w: !w{dy and ", %dy: !x"}) -> ({types}) {{
          {results} = gdn.gated_rms_norm{op} #gdn.determinism<det> %x, %z, %w{dy} : !x, !x, !w
          return {results} : {types}
        }}"""
    # Like the heads of a token, each row of the batch is far shorter than a program's share.
    inputs = ["--random", "--seq-lens", ",".join(["16"] * 128), "--check"]
    report = gdn.json("run", gdn.write_program(program), "--device", HOPPER, *inputs)
    assert report["model_flops"] == 0
    assert report["least_bytes"] == 2 * 128 * (5 * 2048 + 2 if backward else 3 * 2048 + 1)
    counts = report["emulator"]
    moved = counts["global_bytes_read"] + counts["global_bytes_written"]
    assert moved <= 1.15 * report["least_bytes"]
    assert_no_spill(gdn, program)


@pytest.mark.parametrize("length", [3, 4])
def test_an_update_moves_its_state_once(gdn, length):
    inputs = conv_inputs(BF16, [1] * 3, packed=False, channels=1024, state_length=length)
    inputs = pooled(inputs, integers(4, 0, 2))
    program = conv_update_ir(inputs, silu=True)
    reads, writes = count(gdn, program, inputs)
    column = inputs["x"].nbytes
    # Tables move an element at a time: the four taps, and the three tokens that they reach.
    assert reads[2] == (4 + 3) * column
    assert writes == {2: length * column, 4: column}
    assert_no_spill(gdn, program)


@pytest.mark.parametrize("v_first", [False, True], ids=["k_first", "v_first"])
def test_decoding_moves_its_state_once(gdn, v_first):
    inputs = delta_rule_inputs(BF16, [1] * 2, packed=False, sizes=(128, 128))
    state = inputs["initial_state"].nbytes
    inputs = pooled(inputs, integers(3, 1))
    program = recurrent_ir(inputs, qk_l2norm=True, state_v_first=v_first)
    reads, writes = count(gdn, program, inputs)
    assert writes[16] == state
    # The rest is v, and q and k, which each half of a warp reads for itself.
    assert reads[16] == state + inputs["v"].nbytes + state // 8
    assert sum(reads.values()) + sum(writes.values()) <= 1.15 * gdn.report["least_bytes"]
    if v_first:
        assert gdn.report["emulator"]["bank_conflicts"] == 0
    assert_no_spill(gdn, program)
