"""Every option has its effect."""

import numpy as np
import pytest
import torch
from harness import LIMITS, assert_all_same_bits, assert_same_bits, relative_error
from judge import (
    CHUNK,
    FUSED,
    RECURRENT,
    both_forms,
    check,
    check_rule,
    conv,
    differentiate,
    expect_conv,
    on_hardware,
    rule,
    with_raw_gates,
)
from programs import BF16, F16, F32, conv_inputs, delta_rule_inputs, without

import gdnjit
from gdnjit import det
from gdnjit.compat import causal_conv1d, fla


@on_hardware
@both_forms
def test_all_options_of_the_delta_rule_at_once(backend, form):
    inputs = with_raw_gates(delta_rule_inputs(F32, (40, 9), sizes=(16, 32)))
    inputs["initial_state"] = inputs["initial_state"].mT.contiguous()
    options = FUSED | {"allow_neg_eigval": True, "scale": 0.4}
    want = check_rule(form, inputs, state_v_first=True, **options)
    old_name = rule(form, transpose_state_layout=True, **options, use_cache=True)
    assert_all_same_bits(differentiate(old_name, inputs), want)
    assert form(**inputs, state_v_first=True, **options)[1] is None


def test_the_recurrent_form_defaults_to_no_decay_and_a_beta_of_one():
    inputs = delta_rule_inputs(BF16, (9, 4))
    explicit = inputs | {"g": 0 * inputs["g"], "beta": torch.ones_like(inputs["beta"])}
    assert_same_bits(
        rule(RECURRENT)(**without(inputs, "g", "beta"))[1], rule(RECURRENT)(**explicit)[1]
    )


def test_a_pool_of_the_delta_rule(backend):
    inputs = delta_rule_inputs(BF16, (3, 1, 2))
    o, state = rule(RECURRENT)(**inputs)

    pool = torch.randn(6, *state.shape[1:])
    pool[[5, 2]] = inputs["initial_state"][[0, 2]]
    want = pool.clone()
    want[[5, 2]] = state[[0, 2]]
    slots = torch.tensor([5, -1, 2])
    pooled, returned = RECURRENT(**inputs | {"initial_state": pool}, ssm_state_indices=slots)
    assert returned is pool
    assert_same_bits(pool, want)
    assert_same_bits(pooled, o.index_fill(1, torch.tensor([3]), 0))

    assert_same_bits(RECURRENT(**inputs, inplace_final_state=True)[0], o)
    assert_same_bits(inputs["initial_state"], state)


@on_hardware
def test_the_update_takes_each_of_flas_shapes(backend):
    inputs = conv_inputs(F32, [2] * 3, packed=False, channels=16, state_length=4)
    x, weight, bias, first = inputs.values()
    residual = torch.randn_like(x)
    want, final = fla.causal_conv1d(x, weight, bias, residual, first, True, "silu")
    assert relative_error(want, expect_conv(**inputs, activation="silu")[0] + residual) < 1e-6

    for shape in ((3, 16), (3, 1, 16), (1, 3, 16), (3, 1, 2, 8)):
        cache = first.clone()
        for t in range(2):
            step, extra = (tensor[:, t].reshape(shape) for tensor in (x, residual))
            y, returned = fla.causal_conv1d_update(step, cache, extra, weight, bias, "silu")
            assert returned is cache
            assert_same_bits(y, want[:, t].reshape(shape))
        assert_same_bits(cache, final)

    for rows, packing in ((slice(1), None), (slice(3), None), (slice(3), torch.arange(4) * 2)):
        shape = (-1, 2, 16) if packing is None else (1, 6, 16)
        step, extra, cache = x[rows].view(shape), residual[rows].view(shape), first[rows].clone()
        y, _ = det.causal_conv1d_update_det(
            step, cache, extra, weight, bias, "silu", cu_seqlens=packing
        )
        assert_same_bits(y, want[rows].view(shape))
        assert_same_bits(cache, final[rows])


@on_hardware
@pytest.mark.parametrize("has_past", [False, True])
def test_the_states_of_the_channel_first_convolution(backend, has_past):
    inputs = conv_inputs(F32, (2, 2), packed=False, channels=16)
    inputs = inputs if has_past else without(inputs, "initial_state")
    out = torch.empty(2, 3, 16).mT

    def function(x, initial_state=None, **rest):
        y, state = causal_conv1d.causal_conv1d_fn(
            x.mT, **rest, initial_states=initial_state, return_final_states=True
        )
        return y.mT, state

    def expect(**inputs):
        y, state = expect_conv(**inputs)
        return y, state[..., -3:]

    want = check(function, expect, inputs)["state"]
    assert function(**inputs, final_states_out=out)[1] is out
    assert_same_bits(out, want)


@pytest.mark.parametrize(
    ("dtype", "output_dtype", "shape"),
    [(BF16, None, (2, 19, 3, 128)), (F16, F32, (5, 100)), (F32, BF16, (7,)), (F32, None, (0, 8))],
    ids=str,
)
def test_l2norm(backend, dtype, output_dtype, shape):
    def expect(x):
        return [x / (x.square().sum(-1, keepdim=True) + 0.5).sqrt()]

    def function(x):
        return [fla.l2norm(x, 0.5, output_dtype)]

    x = torch.randn(*shape[:-1], 2 * shape[-1]).to(dtype)[..., : shape[-1]]
    got, want = (
        differentiate(function, {"x": x}),
        differentiate(expect, {"x": x}, None, torch.float64),
    )
    assert (got["output"].dtype, got["x"].dtype) == (output_dtype or dtype, dtype)
    for name in want:
        assert relative_error(got[name], want[name]) <= LIMITS[got[name].dtype] / 2
    if len(x) and x.dim() > 1:
        assert_same_bits(function(x[1:2])[0], got["output"][1:2])


def test_the_workspace_is_as_large_as_announced(backend, monkeypatch):
    inputs = conv_inputs(BF16, (0, 1, 2, 70, 0), tail=6, state_length=4)
    options = {"activation": "silu", "output_final_state": True}
    announced = [
        det.causal_conv1d_det_workspace_bytes(**inputs, **options, backward=backward)
        for backward in (False, True)
    ]
    taken, new_empty = [], torch.Tensor.new_empty

    def allocate(*arguments, **keywords):
        tensor = new_empty(*arguments, **keywords)
        taken.extend(tensor.shape if tensor.dtype == torch.uint8 else ())
        return tensor

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate)
    differentiate(lambda **x: det.causal_conv1d_det(**x, **options), inputs)
    assert taken == announced


def test_no_length_batch_or_scale_compiles(backend):
    def step(length, count):
        for packed in (True, False):
            lengths = [length] * count
            inputs = delta_rule_inputs(BF16, lengths, packed=packed)
            for form in (CHUNK, RECURRENT):
                differentiate(rule(form, scale=None if count == 1 else 1 / length), inputs)
            inputs = conv_inputs(BF16, lengths, packed=packed, state_length=4)
            differentiate(conv(activation="silu"), inputs)

    step(1, 1)
    before = gdnjit.cache_info()
    for length in (2, 7, 64, 65) if backend == "emu" else range(2, 102):
        step(length, 1 + length % 3)
    after = gdnjit.cache_info()
    assert (after.compiles, after.disk_hits) == (before.compiles, before.disk_hits)
    assert after.memory_hits > before.memory_hits


def test_eps_may_be_one_of_numpys_numbers():
    x = torch.randn(2, 7)
    assert_same_bits(fla.l2norm(x, np.float32(0.5)), fla.l2norm(x, 0.5))


def test_the_update_takes_a_column_of_no_sequences():
    x, cache = torch.zeros(1, 0, 16), torch.zeros(0, 16, 4)
    assert fla.causal_conv1d_update(x, cache, weight=torch.ones(16, 4))[0].shape == x.shape
