"""The delta rule in segments, as one op and in stages, on both back ends."""

import pytest
import recurrence
import torch
from delta_rule_gradients import (
    GATES,
    PER_TOKEN,
    REQUIRED,
    backward_inputs,
    backward_ir,
    differentiate,
)
from delta_rule_gradients import LIMITS as GRADIENT_LIMITS
from harness import LIMITS, assert_same_bits, each_dtype, relative_error
from programs import BF16, F16, F32, FUSED, before_activations, boundaries, delta_rule_ir, without
from segment_stages import fold_ir, run_in_stages, summary_ir
from sweeps import emulator_sweep

EMULATOR = "emu:sm_80"
SEGMENTED = "det, segment = 64"
#: From one to six segments of 64, full and not.
LENGTHS = (129, 5, 0, 330, 128, 256, 65, 257)
UPSTREAM = ("d_output", "d_final_state")


def run_both(gdn, inputs, device, mode=SEGMENTED, **flags):
    """The results of the forward and the backward, and the two reports."""
    forward = without(inputs, *UPSTREAM)
    got = gdn.run(delta_rule_ir(forward, mode=mode, **flags), forward, device)
    reports = [gdn.report]
    got |= gdn.run(backward_ir(inputs, mode=mode, **flags), inputs, device)
    return got, [*reports, gdn.report]


def check_both(gdn, inputs, device, mode=SEGMENTED, **flags):
    got, reports = run_both(gdn, inputs, device, mode, **flags)
    dtype = inputs["v"].dtype
    for name, want in recurrence.delta_rule(**without(inputs, *UPSTREAM), **flags).items():
        assert relative_error(got[name], want) <= LIMITS[dtype], name
    for name, want in differentiate(inputs, **flags).items():
        assert relative_error(got[name], want) <= GRADIENT_LIMITS[dtype][name in GATES], name
    return got, reports


def remembering(inputs):
    """Gates so weak that a state outlasts several segments, and a wrong fold shows."""
    return inputs | {"g": inputs["g"] / 10, "beta": inputs["beta"] / 4}


def pick(inputs, documents):
    """These documents, in this order."""
    edges = inputs["cu_seqlens"].tolist()
    rows = [row for n in documents for row in range(edges[n], edges[n + 1])]
    picked = {n: t[:, rows] if n in PER_TOKEN else t[documents] for n, t in inputs.items()}
    lengths = [edges[n + 1] - edges[n] for n in documents]
    return picked | {"cu_seqlens": boundaries(*lengths)}, rows


def assert_same_documents(got, whole, documents, rows):
    for name, result in got.items():
        want = whole[name][documents] if name.endswith("state") else whole[name][:, rows]
        assert_same_bits(result.reshape(want.shape), want)


def count_work(reports):
    return [report["executed_flops"] for report in reports]


# Accuracy


@each_dtype
def test_one_to_six_segments(gdn, device, dtype):
    check_both(gdn, remembering(backward_inputs(dtype, LENGTHS)), device)


def test_a_state_beyond_the_range_of_f16(gdn, device):
    inputs = remembering(backward_inputs(F16, (260,)))
    inputs["initial_state"] *= 1e6
    inputs["q"] /= 100
    forward = without(inputs, *UPSTREAM)
    got = gdn.check_delta_rule(forward, device, mode=SEGMENTED)
    assert got["final_state"].abs().max() > 65504


def test_a_gradient_beyond_the_range_of_f16(gdn, device):
    inputs = remembering(backward_inputs(F16, (260,)))
    inputs["d_final_state"] *= 1e6
    got = gdn.run(backward_ir(inputs, mode=SEGMENTED), inputs, device)
    want = differentiate(inputs)
    assert got["d_initial_state"].abs().max() > 65504
    for name in ("d_initial_state", "d_g"):
        assert relative_error(got[name], want[name]) <= GRADIENT_LIMITS[F16][name in GATES], name


def test_strong_decay(gdn, device):
    inputs = backward_inputs(BF16, (200, 270))
    inputs["g"][..., 0] = -30 * torch.rand(470)
    inputs["g"][0, [64, 127, 328], 1] = -torch.inf
    check_both(gdn, inputs, device)


@pytest.mark.parametrize("length", [0, 256, 400])
def test_a_batch_of_odd_heads_without_states(gdn, device, length):
    inputs = backward_inputs(BF16, [length] * 2, packed=False, heads=(1, 1), sizes=(40, 24))
    inputs = without(remembering(inputs), "initial_state", "d_final_state")
    check_both(gdn, inputs, device, mode="det, segment = 128")


def test_a_batch_of_no_tokens_keeps_its_states(gdn):
    inputs = backward_inputs(BF16, (0, 0), packed=False)
    got, _ = run_both(gdn, inputs, "cpu")
    assert_same_bits(got["final_state"], inputs["initial_state"])
    assert_same_bits(got["d_initial_state"], inputs["d_final_state"])


def test_rows_after_the_last_boundary_get_zeros(gdn, device):
    inputs = backward_inputs(BF16, (140,), tail=200)
    for name in PER_TOKEN:
        inputs[name][:, 140:] = torch.nan
    got, _ = run_both(gdn, inputs, device)
    assert all(result.isfinite().all() for result in got.values())
    assert not any(got[name][:, 140:].any() for name in ("o", *(f"d_{n}" for n in REQUIRED)))


# Bits


def test_bits_ignore_neighbours_and_offset(gdn, device):
    inputs = remembering(backward_inputs(BF16, LENGTHS))
    whole, _ = run_both(gdn, inputs, device)
    for documents in ([3], [6, 7, 2, 0, 3]):
        picked, rows = pick(inputs, documents)
        assert_same_documents(run_both(gdn, picked, device)[0], whole, documents, rows)


def test_a_batch_has_the_bits_of_a_packed_row(gdn, device):
    inputs = remembering(backward_inputs(BF16, (200, 200)))
    packed, _ = run_both(gdn, inputs, device)
    batch = {n: t.view(2, 200, *t.shape[2:]) if n in PER_TOKEN else t for n, t in inputs.items()}
    got, _ = run_both(gdn, without(batch, "cu_seqlens"), device)
    assert_same_documents(got, packed, [0, 1], range(400))


def test_two_segments_are_the_serial_walk_and_cost_no_more(gdn, device):
    inputs = remembering(backward_inputs(BF16, (128, 1, 0, 65, 100, 64)))
    got, reports = run_both(gdn, inputs, device)
    serial, serial_reports = run_both(gdn, inputs, device, mode="det")
    for name in serial:
        assert_same_bits(got[name], serial[name])
    assert count_work(reports) == count_work(serial_reports)
    if device == EMULATOR:
        for report, other in zip(reports, serial_reports, strict=True):
            assert report["emulator"]["tensor_core_flops"] == other["emulator"]["tensor_core_flops"]


def test_three_segments_take_summaries_whose_work_is_counted(gdn):
    inputs = remembering(backward_inputs(BF16, (129, 70, 300)))
    _, reports = run_both(gdn, inputs, EMULATOR)
    _, serial_reports = run_both(gdn, inputs, EMULATOR, mode="det")
    for report, serial in zip(reports, serial_reports, strict=True):
        assert report["tensor_core_flops"] == report["emulator"]["tensor_core_flops"]
        assert report["tensor_core_flops"] > serial["tensor_core_flops"]
        assert report["model_flops"] == serial["model_flops"]


def test_the_cuts_take_memory_by_the_tokens_and_not_by_the_sequences(gdn):
    def count_extra_bytes(lengths):
        inputs = backward_inputs(BF16, lengths)
        reports = run_both(gdn, inputs, "cpu")[1], run_both(gdn, inputs, "cpu", mode="det")[1]
        return [a["workspace_bytes"] - b["workspace_bytes"] for a, b in zip(*reports, strict=True)]

    # For each of four cuts, the state and M, and in the backward the state's gradient.
    matrices = 4 * 2 * 32 * 32 * 4
    alignment = 128
    for lengths in ([256], [4] * 64):
        want = [2 * matrices, 3 * matrices]
        assert count_extra_bytes(lengths) == pytest.approx(want, abs=alignment)
    assert count_extra_bytes([128]) == pytest.approx([0, 0], abs=alignment)


# The stages as ops of their own


@pytest.mark.parametrize(
    ("device", "dtype"), [("cpu", BF16), ("cpu", F32), (EMULATOR, BF16)], ids=str
)
def test_the_stages_give_the_bits_of_one_op(gdn, device, dtype):
    inputs = remembering(backward_inputs(dtype, (129, 5, 330, 128, 65)))
    got = run_in_stages(gdn, inputs, device, 64)
    for name, want in run_both(gdn, inputs, device)[0].items():
        assert_same_bits(got[name], want)


@emulator_sweep
def test_the_stages_with_fused_activations_and_v_first(gdn, device):
    inputs = before_activations(backward_inputs(F16, (270, 100), sizes=(64, 24)))
    inputs |= {name: inputs[name].mT for name in ("initial_state", "d_final_state")}
    flags = FUSED | {"state_v_first": True}
    got = run_in_stages(gdn, inputs, device, 64, **flags)
    for name, want in check_both(gdn, inputs, device, **flags)[0].items():
        assert_same_bits(got[name], want)


def test_summaries_match_the_recurrence(gdn, device):
    inputs = remembering(backward_inputs(BF16, (70, 0, 64)))
    forward, backward = without(inputs, *UPSTREAM), without(inputs, "initial_state")
    identity = {
        "v": torch.zeros_like(inputs["v"]),
        "initial_state": torch.eye(32).repeat(3, 2, 1, 1),
    }
    want = {
        "transition": recurrence.delta_rule(**forward | identity)["final_state"],
        "state": recurrence.delta_rule(**forward)["final_state"],
    }
    gdn.check(summary_ir(forward), forward, want, LIMITS[BF16], device)
    want = {"d_state": differentiate(inputs)["d_initial_state"]}
    gdn.check(summary_ir(backward), backward, want, GRADIENT_LIMITS[BF16][0], device)


@pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "reverse"])
def test_fold(gdn, device, reverse):
    torch.manual_seed(0)
    h, m = torch.randn(1, 10, 2, 32, 32), torch.randn(1, 10, 2, 32, 32) / 6
    initial, counts = torch.randn(4, 2, 32, 32), (1, 0, 5, 2)
    want = torch.zeros_like(h, dtype=torch.float64)
    for n, rows in ((0, [0]), (2, [1, 2, 3, 4, 5]), (3, [6, 7])):
        state = initial[n].double()
        for step, t in enumerate(rows[::-1] if reverse else rows):
            want[0, t] = state
            carried = (m[0, t].mT if reverse else m[0, t]).double() @ state
            state = h[0, t].double() + (carried if step else 0)
        m[0, [rows[0], rows[-1]]] = h[0, rows[0] if reverse else rows[-1]] = torch.nan
    inputs = {"summaries": h, "transitions": m, "initial_state": initial}
    inputs["cu_seqlens"] = boundaries(*counts)
    flags = {"reverse": True} if reverse else {}
    got = gdn.check(fold_ir(inputs, **flags), inputs, {"states": want}, 2e-6, device)["states"]

    alone = {"summaries": h[:, 1:6, 1:], "transitions": m[:, 1:6, 1:]}
    alone["initial_state"] = initial[2:3, 1:]
    assert_same_bits(gdn.run(fold_ir(alone, **flags), alone, device)["states"], got[:, 1:6, 1:])


# The split that nondet chooses


def test_nondet_cuts_a_lone_document(gdn, device):
    inputs = remembering(backward_inputs(BF16, (600,)))
    _, reports = check_both(gdn, inputs, device, mode="nondet, segment = 64")
    _, serial = run_both(gdn, inputs, device, mode="det")
    assert all(a > b for a, b in zip(count_work(reports), count_work(serial), strict=True))


def test_nondet_cuts_only_the_long_document_of_a_full_batch(gdn):
    def count_extra_work(lengths):
        inputs = remembering(backward_inputs(BF16, lengths))
        _, reports = check_both(gdn, inputs, "cpu", mode="nondet, segment = 64")
        _, serial = run_both(gdn, inputs, "cpu", mode="det")
        return sum(count_work(reports)) - sum(count_work(serial))

    assert count_extra_work((200, 200, 200)) == 0
    assert count_extra_work((20, 560, 20)) > 0
