"""Bad input raises an error that names the argument, changes nothing, and harms no later call."""

from unittest.mock import Mock

import pytest
import torch
from harness import assert_same_bits
from judge import CHUNK, RECURRENT, both_forms, check_rule, on_host
from programs import BF16, F32, boundaries, conv_inputs, delta_rule_inputs, without

from gdnjit import det
from gdnjit.compat import causal_conv1d, fla


def refuses(function, inputs, name, changes, error=ValueError):
    arguments = inputs | changes
    tensors = {n: t for n, t in inputs.items() if torch.is_tensor(t)}
    before = {n: t.clone() for n, t in tensors.items()}
    with pytest.raises(error, match=f"'{name}'"):
        function(**arguments)
    for n, tensor in tensors.items():
        assert torch.equal(tensor, before[n]), n


def int32(*values):
    return torch.tensor(values, dtype=torch.int32)


BAD_BOUNDARIES = [
    int32(0, 64, 128),
    int32(0, 30, 65),
    int32(64, 100, 128),
    int32(4, 30, 64),
    int32(0, 50, 30),
    int32(0, -1, 64),
    int32(),
    int32(0, 30, 64)[None],
    torch.tensor([0, 30, 2**32 + 64]),
    torch.tensor([0.0, 30.0, 64.0]),
    torch.tensor([0, 30, 64], dtype=torch.int16),
    int32(0, 30, 64).to("meta"),
]


@on_host
@both_forms
def test_bad_boundaries(backend, form):
    inputs = delta_rule_inputs(BF16, (30, 34))
    for bad in BAD_BOUNDARIES:
        refuses(form, inputs, "cu_seqlens", {"cu_seqlens": bad})
    refuses(form, inputs, "cu_seqlens", {"cu_seqlens": [0, 30, 64]}, TypeError)
    check_rule(form, inputs, backward=False)


def test_bad_boundaries_of_the_convolution_and_of_a_copy_on_the_host():
    rule, conv = delta_rule_inputs(BF16, (30, 34)), conv_inputs(BF16, (30, 34), state_length=4)
    for bad in BAD_BOUNDARIES:
        refuses(fla.causal_conv1d, conv, "cu_seqlens", {"cu_seqlens": bad})
    for function, inputs in ((CHUNK, rule), (fla.causal_conv1d, conv)):
        for bad in (*BAD_BOUNDARIES, int32(0, 31, 64)):
            refuses(function, inputs, "cu_seqlens_cpu", {"cu_seqlens_cpu": bad})
        function(**inputs, cu_seqlens_cpu=inputs["cu_seqlens"].long())


@both_forms
def test_bad_tensors_of_the_delta_rule(form):
    inputs = delta_rule_inputs(BF16, (8, 8), heads=(2, 2), sizes=(32, 16))
    for name, tensor in without(inputs, "cu_seqlens").items():
        wrong = [tensor[0], tensor[None], tensor.double(), tensor.int(), tensor.to_sparse()]
        wrong += [tensor[:, :1], tensor.to("meta")]
        for bad in wrong:
            refuses(form, inputs, name, {name: bad})
        refuses(form, inputs, name, {name: tensor.float().numpy()}, TypeError)

    batch = delta_rule_inputs(BF16, (8, 8), packed=False, heads=(2, 2), sizes=(32, 16))
    refuses(form, batch, "cu_seqlens", {"cu_seqlens": boundaries(4, 4)})
    for state in (inputs["initial_state"][:1], inputs["initial_state"].mT):
        refuses(form, inputs, "initial_state", {"initial_state": state})
    refuses(form, inputs, "initial_state", {"state_v_first": True})
    refuses(form, inputs, "g", {"g": inputs["g"].mT})
    refuses(form, delta_rule_inputs(BF16, (4,), heads=(2, 3)), "v", {})
    refuses(form, delta_rule_inputs(BF16, (4,), sizes=(257, 16)), "q", {})
    gate = {"use_gate_in_kernel": True, "A_log": torch.zeros(2)}
    refuses(form, inputs | gate, "dt_bias", {"dt_bias": torch.zeros(3)})


@both_forms
@pytest.mark.parametrize(
    ("name", "changes", "error"),
    [
        ("A_log", {"use_gate_in_kernel": True}, ValueError),
        ("A_log", {"A_log": torch.zeros(2)}, ValueError),
        ("dt_bias", {"dt_bias": torch.zeros(2)}, ValueError),
        ("allow_neg_eigval", {"allow_neg_eigval": True}, ValueError),
        ("head_first", {"head_first": True}, ValueError),
        ("cp_context", {"cp_context": object()}, ValueError),
        ("gk", {"gk": torch.zeros(1, 4, 2, 32)}, ValueError),
        ("gv", {"gv": torch.zeros(1, 4, 2, 32)}, ValueError),
        ("num_accepted_tokens", {"num_accepted_tokens": int32(1)}, ValueError),
        ("return_intermediate_states", {"return_intermediate_states": True}, ValueError),
        ("state_v_first", {"state_v_first": True, "transpose_state_layout": False}, ValueError),
        ("scale", {"scale": torch.tensor(1.0)}, TypeError),
        ("scale", {"scale": "1"}, TypeError),
        ("use_qk_l2norm_in_kernel", {"use_qk_l2norm_in_kernel": "no"}, TypeError),
        ("q", {"q": None}, TypeError),
    ],
)
def test_options_of_the_delta_rule(form, name, changes, error):
    refuses(form, delta_rule_inputs(BF16, (4,)), name, changes, error)


def test_only_the_drop_ins_take_mixed_types():
    inputs = delta_rule_inputs(BF16, (4,))
    for form in (det.chunk_gated_delta_rule_det, det.recurrent_gated_delta_rule_det):
        refuses(form, inputs, "k", {"k": inputs["k"].float()})


def test_options_of_one_form():
    inputs = delta_rule_inputs(BF16, (4,))
    refuses(CHUNK, inputs, "chunk_size", {"chunk_size": 48})
    refuses(CHUNK, inputs, "segment", {"segment": 128})
    refuses(RECURRENT, inputs, "inplace_final_state", {"inplace_final_state": "no"}, TypeError)
    refuses(CHUNK, inputs, "ssm_state_indices", {"ssm_state_indices": int32(0)})
    refuses(RECURRENT, inputs, "g", {"g": None, "use_gate_in_kernel": True, "A_log": inputs["g"]})


def test_bad_pools_of_the_delta_rule():
    inputs = delta_rule_inputs(F32, (2, 2), packed=False)
    inputs |= {"initial_state": torch.randn(3, 2, 32, 32), "ssm_state_indices": int32(2, 0)}
    for bad in (
        int32(3, 0),
        int32(1, 1),
        int32(0),
        int32(0, -2),
        torch.zeros(2),
        int32(0, 1)[None],
    ):
        refuses(RECURRENT, inputs, "ssm_state_indices", {"ssm_state_indices": bad})
    refuses(RECURRENT, inputs, "inplace_final_state", {"inplace_final_state": False})
    pool = inputs["initial_state"]
    leaf = pool.clone().requires_grad_()
    for bad in (None, pool[:1].expand(pool.shape), pool[:, :1], leaf, leaf[:], leaf * 2):
        refuses(RECURRENT, inputs, "initial_state", {"initial_state": bad})


def test_bad_input_of_the_convolution():
    inputs = conv_inputs(BF16, (6, 6), packed=False, channels=8, state_length=4)
    for name, tensor in inputs.items():
        for bad in (tensor[0], tensor.double(), tensor.to("meta"), tensor[..., :2]):
            if name != "weight" or bad.shape != (8, 2):
                refuses(fla.causal_conv1d, inputs, name, {name: bad})
    stateless = without(inputs, "initial_state")
    for width in (1, 9):
        refuses(fla.causal_conv1d, stateless, "weight", {"weight": torch.zeros(8, width)})
    refuses(fla.causal_conv1d, stateless, "weight", {"weight": None}, TypeError)
    for name, bad in (
        ("activation", "gelu"),
        ("backend", "metal"),
        ("cp_context", object()),
        ("residual", inputs["x"][:1]),
        ("seq_idx", torch.zeros(2, 6, dtype=torch.int32)),
        ("initial_state", inputs["initial_state"][..., 1:]),
    ):
        refuses(fla.causal_conv1d, inputs, name, {name: bad})


def test_bad_input_of_the_channel_first_convolution():
    function = causal_conv1d.causal_conv1d_fn
    inputs = {"x": torch.randn(2, 8, 6), "weight": torch.randn(8, 4)}
    ids = torch.zeros(2, 6, dtype=torch.int32)
    for name, bad in (
        ("x", torch.randn(8, 6)),
        ("weight", torch.randn(8, 1, 4)),
        ("bias", torch.randn(6)),
        ("seq_idx", ids[:1]),
        ("seq_idx", ids.float()),
        ("initial_states", torch.zeros(2, 8, 4)),
        ("final_states_out", torch.zeros(2, 3, 8)),
        ("final_states_out", torch.zeros(8, 3).expand(2, 8, 3)),
        ("final_states_out", torch.zeros(2, 8, 3, requires_grad=True)),
        ("final_states_out", torch.zeros(3, 8, 3, requires_grad=True)[1:]),
        ("activation", "relu"),
        ("query_start_loc", int32(0, 6)),
        ("cu_seqlens", int32(0, 6)),
    ):
        refuses(function, inputs, name, {name: bad})
    refuses(function, inputs, "seq_idx", {"seq_idx": ids, "return_final_states": True})
    with pytest.raises(ValueError, match=r"\[D, W\] with D = 6 as in 'x', but has \[8, 4\]"):
        function(inputs["x"].mT, inputs["weight"])


@pytest.mark.parametrize(
    ("function", "state"),
    [(causal_conv1d.causal_conv1d_update, "conv_state"), (det.causal_conv1d_update_det, "cache")],
)
def test_bad_input_of_the_update(function, state):
    pool = torch.randn(3, 8, 4)
    inputs = {"x": torch.randn(2, 8), state: pool, "weight": torch.randn(8, 4)}
    refuses(function, inputs, state, {})
    inputs["conv_state_indices"] = int32(2, 0)
    for name, bad in (
        ("x", torch.randn(8)),
        ("x", torch.randn(2, 8).double()),
        (state, pool[..., :2]),
        (state, pool.mT),
        (state, pool[:1].expand(3, 8, 4)),
        (state, pool.to("meta")),
        (state, pool.clone().requires_grad_() * 2),
        ("conv_state_indices", int32(3, 0)),
        ("conv_state_indices", int32(1, 1)),
        ("cache_seqlens", int32(0, -1)),
        ("cache_seqlens", int32(0)),
    ):
        refuses(function, inputs, name, {name: bad})
    refuses(function, inputs, "x", {"x": None}, TypeError)
    if state == "cache":
        refuses(function, inputs, "residual", {"residual": torch.randn(2, 7)})


@pytest.mark.parametrize(
    ("owner", "name"),
    [(torch, "empty_like"), (torch.Tensor, "new_empty")],
    ids=["output", "workspace"],
)
def test_an_allocation_that_fails_leaves_the_state_as_it_was(monkeypatch, owner, name):
    inputs = delta_rule_inputs(F32, (3, 2))
    before = inputs["initial_state"].clone()
    monkeypatch.setattr(owner, name, Mock(side_effect=torch.OutOfMemoryError))
    with pytest.raises(torch.OutOfMemoryError):
        RECURRENT(**inputs, inplace_final_state=True)
    monkeypatch.undo()
    assert_same_bits(inputs["initial_state"], before)
    _, want = RECURRENT(**inputs, output_final_state=True)
    assert_same_bits(RECURRENT(**inputs, inplace_final_state=True)[1], want)
