"""The kinds of fault that users have met in other libraries' delta rules."""

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits, each_dtype, relative_error
from judge import (
    CHUNK,
    FUSED,
    PER_TOKEN,
    RECURRENT,
    as_transformers_calls,
    both_forms,
    check_rule,
    cut,
    differentiate,
    expect_rule,
    on_hardware,
    random_upstream,
    rule,
    spread,
    with_raw_gates,
)
from programs import BF16, F16, F32, boundaries, delta_rule_inputs, without
from sweeps import emulator_sweep
from torch.nn import functional

pytestmark = pytest.mark.usefixtures("backend")
wide_and_narrow = pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])


@both_forms
def test_packed_sequences_do_not_see_each_other(form):
    inputs = delta_rule_inputs(BF16, (1, 63, 66, 40))
    clean = check_rule(as_transformers_calls(form), inputs)
    wide = inputs | {"cu_seqlens": inputs["cu_seqlens"].long()}
    assert_same_bits(rule(form)(**wide)[0], clean["output"])

    for name in PER_TOKEN:
        inputs[name][:, 1:64] = torch.nan
    spoilt = differentiate(rule(form), inputs)
    others = [0, *range(64, 170)]
    for name in ("output", *PER_TOKEN):
        assert_same_bits(spoilt[name][:, others], clean[name][:, others])
    for name in ("state", "initial_state"):
        assert_same_bits(spoilt[name][[0, 2, 3]], clean[name][[0, 2, 3]])


@both_forms
@pytest.mark.parametrize("lengths", [(0, 67, 0, 20, 0), (0, 0)], ids=["some", "all"])
def test_an_empty_sequence_hands_its_state_and_gradient_through(form, lengths):
    inputs = delta_rule_inputs(BF16, lengths)
    got = check_rule(form, inputs)
    empty = [n for n, length in enumerate(lengths) if length == 0]
    assert_same_bits(got["state"][empty], inputs["initial_state"][empty])
    _, d_state = random_upstream([got["output"], got["state"]])
    assert_same_bits(got["initial_state"][empty], d_state[empty].float())


@both_forms
def test_rows_after_the_last_boundary_give_zeros(form):
    inputs = delta_rule_inputs(BF16, (25, 50), tail=13)
    for name in PER_TOKEN:
        inputs[name][:, 75:] = torch.nan
    got = check_rule(form, inputs)
    for name in ("output", *PER_TOKEN):
        assert not got[name][:, 75:].any(), name


@both_forms
@each_dtype
@emulator_sweep(dtype=[F16, F32])
def test_strong_decay_stays_finite(form, dtype):
    inputs = delta_rule_inputs(dtype, (97,))
    inputs["g"][:, 1::4, 0] = -35
    inputs["g"][:, [0, 15, 16, 63, 64, 96], 1] = -96
    check_rule(form, inputs)


@both_forms
@each_dtype
@pytest.mark.parametrize("gate", [-1e9, -torch.inf])
@emulator_sweep(dtype=[F16, F32])
def test_a_saturated_gate_resets_the_state_and_spares_later_tokens(form, dtype, gate):
    inputs = delta_rule_inputs(dtype, (90,))
    inputs["g"][:, [7, 66]] = gate
    check_rule(form, inputs)


@pytest.mark.parametrize("dtype", [F32, F16], ids=["f32", "f16"])
@emulator_sweep
def test_nearly_equal_keys_do_not_upset_the_inverse(dtype):
    inputs = delta_rule_inputs(dtype, (128,))
    keys = torch.randn(inputs["k"].shape[3]) + 0.05 * torch.randn(inputs["k"].shape)
    inputs["k"] = functional.normalize(keys, dim=3).to(dtype)
    inputs["beta"].fill_(0.97)
    inputs["g"] /= 40
    check_rule(CHUNK, inputs)


@both_forms
@emulator_sweep
def test_an_f16_call_keeps_a_state_beyond_65504(form):
    inputs = delta_rule_inputs(F16, (131,))
    for name, factor in (("initial_state", 1e5), ("q", 0.1), ("beta", 0.05), ("g", 0.02)):
        inputs[name] *= factor
    # These keep every gradient within the range of f16.
    upstream = [
        0.01 * torch.randn_like(inputs["v"]),
        1e-4 * torch.randn_like(inputs["initial_state"]),
    ]
    state = check_rule(form, inputs, upstream)["state"]
    assert state.dtype == F32
    assert state.abs().max() > 2 * 65504


def test_fused_gates_and_the_state_stay_in_f32_while_decoding():
    inputs = with_raw_gates(delta_rule_inputs(BF16, (80,), packed=False))
    inputs["g"][:, 5, 1] = 110  # exp overflows here, and softplus must not.
    constants = {name: inputs[name] for name in ("A_log", "dt_bias")}
    state = inputs["initial_state"]
    for t in range(80):
        _, state = rule(RECURRENT, **FUSED, **constants)(
            **cut(inputs, t, t + 1), initial_state=state
        )
    assert relative_error(state, expect_rule(**inputs, **FUSED)[1]) < 1e-4
    check_rule(CHUNK, inputs, **FUSED)


@both_forms
@pytest.mark.parametrize(
    ("heads", "sizes"), [((2, 6), (48, 80)), ((1, 1), (96, 192)), ((1, 2), (100, 60))], ids=str
)
@emulator_sweep  # test_delta_rule_backward.py emulates the first.
def test_heads_of_any_size(form, heads, sizes):
    check_rule(form, delta_rule_inputs(F16, (66,), heads=heads, sizes=sizes))


@both_forms
def test_views_and_strided_gradients_give_the_bits_of_dense_ones(form):
    inputs = delta_rule_inputs(BF16, (69, 69), packed=False)
    ones = [torch.ones_like(inputs["v"]), torch.ones_like(inputs["initial_state"])]
    want = check_rule(form, inputs, ones)

    projection = torch.cat([inputs[name].flatten(2) for name in "qkv"], 2)
    size = inputs["k"].shape[3]
    parts = projection.split([size, size, 2 * size], 2)
    views = {name: t.unflatten(2, (-1, size)) for name, t in zip("qkv", parts, strict=True)}
    expanded = [t.new_ones(()).expand(t.shape) for t in ones]
    assert_all_same_bits(differentiate(rule(form), inputs | views, expanded), want)

    views = {name: spread(tensor) for name, tensor in inputs.items()}
    assert_all_same_bits(differentiate(rule(form), views, [spread(ones[0]), ones[1].mT]), want)


@on_hardware
@both_forms
def test_more_than_65535_pairs_of_sequence_and_head(form, backend):
    if backend == "emu":
        pytest.skip("the emulator would take minutes over so many blocks")
    inputs = delta_rule_inputs(BF16, [1] * 2100, heads=(16, 32), sizes=(16, 16))
    o, _ = form(**without(inputs, "initial_state"))
    # One token on an empty state gives scale * (q . k) * beta * v.
    q, k, v, beta = (inputs[name].double() for name in ("q", "k", "v", "beta"))
    want = ((q * k).sum(3).repeat_interleave(2, 2) * beta / 4)[..., None] * v
    assert relative_error(o, want) < 0.01
    assert relative_error(o[:, -1], want[:, -1]) < 0.01


@both_forms
@emulator_sweep
def test_every_run_gives_the_same_bits(form):
    inputs = delta_rule_inputs(F32, (100, 70))
    first = differentiate(rule(form), inputs)
    try:
        for threads in (2, 5):
            torch.set_num_threads(threads)
            torch.use_deterministic_algorithms(threads == 5)
            assert_all_same_bits(differentiate(rule(form), inputs), first)
    finally:
        torch.set_num_threads(1)
        torch.use_deterministic_algorithms(False)


@wide_and_narrow
@emulator_sweep(dtype=[F32])
def test_a_sequence_has_the_same_bits_wherever_it_is(dtype):
    packed = delta_rule_inputs(dtype, (29, 150, 121))
    upstream = [torch.randn_like(packed["v"]), torch.randn_like(packed["initial_state"])]
    together = differentiate(rule(CHUNK), packed, upstream)

    own = cut(packed, 29, 179) | {"initial_state": packed["initial_state"][1:2]}
    alone = differentiate(
        rule(CHUNK, cu_seqlens=boundaries(150)), own, [upstream[0][:, 29:179], upstream[1][1:2]]
    )
    for name, tensor in alone.items():
        place = slice(1, 2) if "state" in name else (slice(None), slice(29, 179))
        assert_same_bits(together[name][place], tensor)

    batch = {name: torch.cat([t.flip(1), t, t / 2]) for name, t in own.items()}
    o, state = rule(CHUNK)(**batch)
    assert_same_bits(o[1:2], alone["output"])
    assert_same_bits(state[1:2], alone["state"])

    head, state = rule(CHUNK)(**cut(own, 0, 128), initial_state=own["initial_state"])
    tail, state = rule(CHUNK)(**cut(own, 128, 150), initial_state=state)
    assert_same_bits(torch.cat([head, tail], 1), alone["output"])
    assert_same_bits(state, alone["state"])


@wide_and_narrow
@emulator_sweep(dtype=[F32])
def test_a_sampler_has_the_bits_of_its_trainer(dtype):
    inputs = delta_rule_inputs(dtype, (70, 70), packed=False)
    trainer = check_rule(RECURRENT, inputs, use_qk_l2norm_in_kernel=True)

    row = {name: tensor[1:] for name, tensor in inputs.items()}
    state, outputs = row["initial_state"], []
    for start, end in [(0, 23), *((t, t + 1) for t in range(23, 70))]:
        o, state = rule(RECURRENT, use_qk_l2norm_in_kernel=True)(
            **cut(row, start, end), initial_state=state
        )
        outputs.append(o)
    assert_same_bits(torch.cat(outputs, 1), trainer["output"][1:])
    assert_same_bits(state, trainer["state"][1:])
