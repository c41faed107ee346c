"""How the host spreads few long sequences over a GPU, which must change no bit.

Two value heads on eight processors stand for 32 on 132.
"""

import pytest
import torch
from delta_rule_gradients import REQUIRED, backward_inputs, backward_ir
from harness import Gdn, assert_all_same_bits, assert_same_bits
from hopper import HOPPER, use_wgmma
from pools import integers
from programs import (
    BF16,
    F16,
    F32,
    FUSED,
    before_activations,
    boundaries,
    delta_rule_ir,
    extend_ir,
    without,
)
from sweeps import sweep
from test_many_sequences import with_empty_ones
from test_segments import run_both

from gdnjit import det
from gdnjit.testing import emulate

AMPERE = "emu:sm_80"
STATES = ("initial_state", "d_final_state")
OPTIONS = FUSED | {"tile.processors": 8}
#: The launches of the forward and of the backward on a packed row with sequences enough.
PLAIN = {AMPERE: [3, 6], HOPPER: [2, 6]}


@pytest.fixture
def gdn(gdn):
    return use_wgmma(gdn)


def make_inputs(dtype, lengths, device, **shapes):
    sizes = (64, 128) if device == HOPPER else (32, 32)
    inputs = before_activations(backward_inputs(dtype, lengths, sizes=sizes, **shapes))
    # A state outlasts a piece, and a run of one token takes the further terms.
    inputs["a_log"] -= 3
    inputs["beta"] -= 2
    inputs["k"][:, 500:600] = inputs["k"][:, 500:501]
    inputs["beta"][:, 500:600] = 3
    inputs["beta"][:, 700] = -torch.inf
    return inputs


def run(gdn, inputs, device):
    got, reports = run_both(gdn, inputs, device, "det", **OPTIONS)
    return got, [report["emulator"] for report in reports]


def count(counters, name):
    return [each[name] for each in counters]


def among_empty_ones(inputs, count=4):
    states = {n: torch.cat([inputs[n], inputs[n][:1].expand(count, -1, -1, -1)]) for n in STATES}
    return with_empty_ones(inputs, count) | states


@pytest.mark.parametrize(
    ("device", "dtype"),
    [(AMPERE, BF16), (AMPERE, F16), (AMPERE, F32), (HOPPER, BF16), (HOPPER, F16)],
    ids=str,
)
@pytest.mark.parametrize("lengths", [(2030,), (300, 0, 1730)], ids=str)
@sweep(dtype=[F16, F32])
def test_all_arrangements_give_the_same_bits(gdn, device, dtype, lengths):
    inputs = make_inputs(dtype, lengths, device, tail=20)
    got, spread = run(gdn, inputs, device)
    want, plain = run(gdn, among_empty_ones(inputs), device)
    for name in ("final_state", "d_initial_state"):
        want[name] = want[name][: len(lengths)]
    assert_all_same_bits(got, want)

    assert count(plain, "launches") == PLAIN[device]
    if device == HOPPER:  # The factors, and the relay.
        assert count(spread, "launches") == [4, 8]
    else:  # The relay. The walks of a lone sequence's backward split V, and read more.
        assert count(spread, "launches") == [4, 6]
        read = [counters[1]["global_bytes_read"] for counters in (spread, plain)]
        assert (read[0] > 1.1 * read[1]) == (len(lengths) == 1)


@pytest.mark.parametrize("device", [AMPERE, HOPPER])
@sweep
def test_a_batch_is_spread_too(gdn, device):
    inputs = make_inputs(BF16, [2050], device, packed=False)
    got, spread = run(gdn, inputs, device)
    want, _ = run(gdn, among_empty_ones(inputs | {"cu_seqlens": boundaries(2050)}), device)
    for name in ("final_state", "d_initial_state"):
        want[name] = want[name][:1]
    assert_all_same_bits(got, want)
    assert count(spread, "launches")[0] == 3


@pytest.mark.parametrize("device", [AMPERE, HOPPER])
def test_a_long_prefill_of_a_slot_is_spread_too(gdn, device):
    inputs = without(make_inputs(BF16, [2300], device), "d_output", "d_final_state")
    want = gdn.run(delta_rule_ir(inputs, **OPTIONS), inputs, device)
    with emulate(device.removeprefix("emu:"), "wgmma" if device == HOPPER else "mma"):
        size = det.delta_rule_det_slot_bytes(*(inputs[name] for name in REQUIRED[:5]), 3)
    program = extend_ir(inputs, max_rollback="3 : i32", **OPTIONS)
    pool, launches = torch.zeros(2, size, dtype=torch.uint8), []
    for start, stop in ((0, 37), (35, 2150), (2147, 2300)):
        call = inputs | {name: inputs[name][:, start:stop].contiguous() for name in REQUIRED[:5]}
        call |= {"pool": pool, "slots": integers(1), "positions": integers(start)}
        call["cu_seqlens"] = boundaries(stop - start)
        got = gdn.run(program, call, device)
        assert_same_bits(got["o"], want["o"][:, start:stop])
        pool = got["pool"]
        launches.append(gdn.report["emulator"]["launches"])
    assert_same_bits(got["final_state"], want["final_state"])
    assert launches[1] - launches[2] == (2 if device == HOPPER else 1)


@pytest.mark.parametrize("device", [AMPERE, HOPPER])
def test_four_documents_of_8192_take_at_most_three_and_six_launches(gdn, device):
    """The host sees only the shapes, so the row can be nearly all padding."""
    inputs = make_inputs(BF16, [1] * 4, device, tail=4 * 8192 - 4)
    assert count(run(gdn, inputs, device)[1], "launches") == PLAIN[device]


@pytest.mark.parametrize("device", [AMPERE, HOPPER])
def test_the_work_of_the_relay_is_counted(gdn, device):
    inputs = make_inputs(BF16, [900], device, tail=1200)
    # No token takes the further terms, which the count leaves out.
    inputs["q"] = inputs["k"] = torch.randn_like(inputs["k"])
    inputs["beta"][:, 700] = 0
    for report in run_both(gdn, inputs, device, "det", **OPTIONS)[1]:
        assert report["tensor_core_flops"] == report["emulator"]["tensor_core_flops"]


def test_the_mma_backward_of_heads_of_128_is_lean(gdn):
    """The counts are for each of 16 chunks of one value head."""
    inputs = before_activations(backward_inputs(BF16, [512], sizes=(128, 128)))
    inputs = without(inputs, *STATES)
    program = backward_ir(inputs, **FUSED, **{"tile.processors": 1})
    Gdn.run(gdn, program, inputs, HOPPER)  # Not the fixture's, which asks for wgmma.
    assert gdn.report["emulator"]["warp_instructions"] <= 16 * 82_000
    assert gdn.report["emulator"]["bank_conflicts"] <= 16 * 100
