"""Kimi Delta Attention: the delta rule with a gate for each key channel."""

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits, each_dtype, relative_error
from judge import (
    FUSED,
    assert_close,
    check_rule,
    cut,
    differentiate,
    expect_rule,
    on_host,
    rule,
    spread,
)
from programs import BF16, F16, F32, boundaries, delta_rule_inputs, without
from sweeps import emulator_sweep, sweep
from torch.utils.flop_counter import FlopCounterMode

from gdnjit import det, nondet
from gdnjit.compat import fla

CHUNK, RECURRENT = det.chunk_kda_det, det.recurrent_kda_det
LENGTHS = (0, 1, 70, 0, 33)


def kda_inputs(dtype, lengths=LENGTHS, sizes=(32, 16), **shapes):
    """Two value heads share their keys, which are longer than the values."""
    inputs = delta_rule_inputs(dtype, lengths, sizes=sizes, **shapes)
    return inputs | {"g": -0.08 * torch.rand(*inputs["beta"].shape, sizes[0])}


def with_raw_gates(inputs):
    heads, size = inputs["g"].shape[2:]
    raw = {name: torch.randn_like(inputs[name], dtype=inputs["v"].dtype) for name in ("g", "beta")}
    parameters = {"A_log": torch.linspace(-3, 1, heads), "dt_bias": torch.randn(heads * size) - 2}
    return inputs | raw | parameters


def with_some(g, value):
    return g.masked_fill(torch.rand_like(g) < 0.2, value)


GATES = {
    "mild": lambda g: g,
    "-30 beside 0": lambda g: with_some(torch.zeros_like(g), -30.0),
    "-inf": lambda g: with_some(g, -torch.inf),
    "all strong": lambda g: g - 9,
}


@each_dtype
@emulator_sweep(dtype=[F16, F32])
def test_any_gate(backend, dtype):
    inputs = kda_inputs(dtype, tail=3)
    for name, change in GATES.items():
        g = change(inputs["g"])
        got = check_rule(CHUNK, inputs | {"g": g})
        assert not got["g"][g == -torch.inf].any(), name


@on_host
def test_a_strong_gates_own_gradient_is_accurate(backend):
    """It is e^-30 of the others, so it would drown in any difference of sums."""
    inputs = kda_inputs(BF16, tail=3)
    inputs["g"] = with_some(inputs["g"], -30.0)
    got = differentiate(rule(CHUNK), inputs)["g"]
    want = differentiate(expect_rule, inputs, dtype=torch.float64)["g"]
    is_strong = inputs["g"] == -30
    assert relative_error(got[is_strong], want[is_strong]) <= 0.02


@pytest.mark.parametrize("lower_bound", [None, -5.0])
@each_dtype
@sweep(dtype=[F16, F32])
@emulator_sweep(lower_bound=[None])
def test_the_fused_gates(backend, dtype, lower_bound):
    inputs = with_raw_gates(kda_inputs(dtype, heads=(4, 4), sizes=(48, 32)))
    options = FUSED | {"allow_neg_eigval": True, "lower_bound": lower_bound}
    check_rule(CHUNK, inputs, **options)
    check_rule(RECURRENT, inputs, backward=False, **options)


@pytest.mark.parametrize("lower_bound", [None, -5.0])
def test_an_infinite_raw_gate_spares_the_parameters(lower_bound):
    inputs = with_raw_gates(kda_inputs(BF16, heads=(4, 4), sizes=(48, 32)))
    form = rule(CHUNK, **FUSED, allow_neg_eigval=True, lower_bound=lower_bound)
    inputs["g"] = with_some(with_some(inputs["g"], 1e4), -1e4)
    want = differentiate(form, inputs)
    inputs["g"] = inputs["g"].where(inputs["g"].abs() < 1e3, inputs["g"] * torch.inf)
    assert_close(differentiate(form, inputs), want, BF16)


def test_the_parameters_may_be_absent_or_of_two_dimensions():
    inputs = with_raw_gates(kda_inputs(BF16, heads=(4, 4), sizes=(48, 32)))
    form = rule(RECURRENT, **FUSED, allow_neg_eigval=True, lower_bound=-5.0)
    zeros = {"A_log": torch.zeros(4), "dt_bias": torch.zeros(4, 48)}
    assert_same_bits(form(**without(inputs, *zeros))[0], form(**inputs | zeros)[0])


@sweep
@each_dtype
@pytest.mark.parametrize("sizes", [(128, 128), (100, 60), (256, 64), (16, 192)], ids=str)
def test_other_sizes(backend, dtype, sizes):
    check_rule(CHUNK, with_raw_gates(kda_inputs(dtype, sizes=sizes, heads=(2, 6))), **FUSED)


@sweep
def test_views_and_the_other_layout(backend):
    inputs = without(kda_inputs(BF16, (40, 40), packed=False), "initial_state")
    want = check_rule(CHUNK, inputs, state_v_first=True)
    views = {name: spread(tensor) for name, tensor in inputs.items()}
    assert_all_same_bits(differentiate(rule(CHUNK, state_v_first=True), views), want)


def test_the_gradient_of_q_alone():
    inputs = kda_inputs(BF16, tail=3)
    want = differentiate(
        rule(CHUNK), inputs, [torch.ones_like(inputs[n]) for n in ("v", "initial_state")]
    )
    q = inputs["q"].requires_grad_()
    total = sum(result.sum() for result in rule(CHUNK)(**inputs))
    assert_same_bits(torch.autograd.grad(total, q)[0], want["q"])


def test_a_sequence_has_its_bits_anywhere_and_keeps_its_nan(backend):
    inputs = kda_inputs(BF16, tail=3)
    alone = cut(inputs, 71, 104) | {"initial_state": inputs["initial_state"][4:]}
    alone["cu_seqlens"] = boundaries(33)
    for name in ("q", "k", "v", "g", "beta"):
        inputs[name][:, :71] = inputs[name][:, 104:] = torch.nan
    upstream = [torch.randn_like(inputs[name]) for name in ("v", "initial_state")]
    got = differentiate(rule(CHUNK), inputs, upstream)
    want = differentiate(rule(CHUNK), alone, [upstream[0][:, 71:104], upstream[1][4:]])
    for name, tensor in got.items():
        assert_same_bits(tensor[4:] if "state" in name else tensor[:, 71:104], want[name])
        assert "state" in name or not tensor[:, 104:].any()


def test_a_tokens_bits_ignore_later_tokens(backend):
    """The later keys are equal, so that their chunk takes further terms."""
    inputs = kda_inputs(BF16, [64])
    inputs["k"][:, 44:] = inputs["k"][:, 43:44]
    for name, factor in (("q", 1e3), ("v", 1e4), ("g", 1e3)):
        inputs[name][:, 43:] *= factor
    early = inputs | cut(inputs, 0, 43) | {"cu_seqlens": boundaries(43)}
    assert_same_bits(rule(CHUNK)(**inputs)[0][:, :43], rule(CHUNK)(**early)[0])


def test_decoding_has_the_same_bits_however_it_is_cut(backend):
    inputs = without(kda_inputs(BF16, (9, 9), packed=False), "cu_seqlens")
    want = check_rule(RECURRENT, inputs, backward=False)
    pool, slots = inputs["initial_state"].flip(0), torch.tensor([1, 0])
    steps = [
        RECURRENT(**cut(inputs, *span), initial_state=pool, ssm_state_indices=slots)[0]
        for span in ((0, 1), (1, 2), (2, 9))
    ]
    assert_same_bits(torch.cat(steps, 1), want["output"])
    assert_same_bits(pool.flip(0), want["state"])


@emulator_sweep
@pytest.mark.parametrize("mode", ["det", "nondet"])
@sweep(mode=["nondet"])
def test_segments(backend, mode):
    def form(**arguments):
        if mode == "det":
            return CHUNK(**arguments, segment=64)
        return nondet.chunk_kda(**arguments, segment=64, deterministic=False)

    check_rule(form, with_raw_gates(kda_inputs(BF16, (200, 0, 70))), **FUSED)


def test_flas_signatures():
    inputs = with_raw_gates(kda_inputs(BF16, heads=(4, 4), sizes=(48, 32)))
    options = FUSED | {"allow_neg_eigval": True, "lower_bound": -5.0}
    hints = {"safe_gate": True, "chunk_size": 32, "cu_seq_lens_q": inputs["cu_seqlens"]}
    got = rule(fla.chunk_kda, **options, **hints)(**without(inputs, "cu_seqlens"))
    assert all(map(torch.equal, got, rule(CHUNK, **options)(**inputs)))
    got = rule(fla.fused_recurrent_kda, **options)(**inputs)
    assert all(map(torch.equal, got, rule(RECURRENT, **options)(**inputs)))
    # A gate that is not fused stays as it is.
    inputs = kda_inputs(BF16)
    got = rule(fla.chunk_kda, safe_gate=True, lower_bound=-5.0)(**inputs)
    assert all(map(torch.equal, got, rule(CHUNK)(**inputs)))


def test_flops_are_those_of_one_gate():
    inputs = kda_inputs(BF16, tail=3)
    with FlopCounterMode(display=False) as counter:
        differentiate(rule(CHUNK), inputs)
    assert counter.get_total_flops() == 3 * 6 * 2 * 32 * 16 * sum(LENGTHS)


@pytest.mark.parametrize("form", [CHUNK, RECURRENT, fla.chunk_kda, fla.fused_recurrent_kda])
def test_bad_gates_are_refused_by_name(form):
    inputs = with_raw_gates(kda_inputs(BF16)) | {"use_gate_in_kernel": True}
    g = inputs["g"]
    wrong = [("g", t) for t in (g[..., 0], g[..., :16], g[..., :1], g[:, :, :1], g[None])]
    wrong += [("dt_bias", torch.zeros(size)) for size in (2, 32, (32, 2))]
    wrong += [("A_log", torch.zeros(size)) for size in (64, (2, 32))]
    wrong += [("lower_bound", x) for x in (0, 5.0, -1e-60, -torch.inf, torch.nan)]
    for name, value in wrong:
        with pytest.raises(ValueError, match=f"^'{name}' must"):
            form(**inputs | {name: value})


def test_an_entry_serves_one_rule():
    inputs = kda_inputs(BF16)
    for form in (det.chunk_gated_delta_rule_det, det.recurrent_gated_delta_rule_det):
        with pytest.raises(ValueError, match=r"'g' must have the shape \[B, T, HV\]"):
            form(**inputs)
    with pytest.raises(ValueError, match="'lower_bound' would have no effect"):
        CHUNK(**inputs, lower_bound=-5.0)


@sweep
def test_nearly_equal_keys_in_f16(backend):
    inputs = kda_inputs(F16, [128], sizes=(64, 32))
    keys = torch.randn(64) + 0.05 * torch.randn(1, 128, 1, 64)
    inputs["k"] = torch.nn.functional.normalize(keys, dim=3).half()
    inputs["beta"].fill_(0.97)
    check_rule(CHUNK, inputs | {"g": 0.01 * inputs["g"]})
