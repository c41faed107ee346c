"""A drop-in honours a keyword or refuses it, unless transformers sends it and it cannot matter."""

import inspect

import pytest
import torch
from harness import assert_all_same_bits, assert_same_bits, relative_error
from judge import (
    CHUNK,
    RECURRENT,
    both_forms,
    differentiate,
    expect_rule,
    on_hardware,
)
from programs import BF16, F16, F32, boundaries, conv_inputs, delta_rule_inputs, without

from gdnjit.compat import causal_conv1d, fla

LENGTHS = (10, 1, 9)
STRAYS = {"output_attentions": False, "num_items_in_batch": 7, "max_length_q": 10}
STRAYS |= {"use_cache": True, "is_causal": True, "dilation": 1, "num_accepted_tokens": None}


def channels_first(x, **keywords):
    return causal_conv1d.causal_conv1d_fn(x.mT, **keywords).mT, None


each_function = pytest.mark.parametrize(
    "function", [CHUNK, RECURRENT, fla.causal_conv1d, channels_first], ids=lambda f: f.__name__
)


def make_row(function):
    make = delta_rule_inputs if function in (CHUNK, RECURRENT) else conv_inputs
    return without(make(F32, LENGTHS), "initial_state", "cu_seqlens")


def number(*lengths):
    return torch.repeat_interleave(torch.tensor(lengths)).int()[None]


def run_apart(function, inputs):
    def take(sample):
        return {n: t.split(LENGTHS, 1)[sample] if t.dim() > 2 else t for n, t in inputs.items()}

    return torch.cat([function(**take(sample))[0] for sample in range(len(LENGTHS))], 1)


@on_hardware
@each_function
def test_every_mark_of_samples_is_honoured(backend, function):
    inputs, edges, ids = make_row(function), boundaries(*LENGTHS), number(*LENGTHS)
    want = run_apart(function, inputs)
    collated = {"cu_seq_lens_q": edges, "cu_seq_lens_k": edges, "seq_idx": ids}
    collated["position_ids"] = torch.arange(20)[None] - edges[ids]
    cases = [{"seq_idx": ids}, {"cu_seq_lens_q": edges}, collated]
    if function is not channels_first:
        cases += [{"cu_seqlens": edges}, collated | {"cu_seqlens": edges.long()}]
    for marks in cases:
        assert_same_bits(function(**inputs, **marks, **STRAYS)[0], want)


@each_function
def test_marks_need_not_agree_on_how_padding_is_cut(function):
    inputs, ids = make_row(function), number(*LENGTHS)
    want = run_apart(function, inputs)[:, :10]
    for edges, seq_idx in ((boundaries(10), ids * 0), (boundaries(*LENGTHS), -ids.clamp(max=1))):
        assert_same_bits(function(**inputs, cu_seq_lens_q=edges, seq_idx=seq_idx)[0][:, :10], want)


def test_transformers_sees_the_marks_in_the_signatures():
    for function in (CHUNK, RECURRENT, fla.causal_conv1d, causal_conv1d.causal_conv1d_fn):
        assert {"seq_idx", "cu_seq_lens_q"} <= inspect.signature(function).parameters.keys()


@on_hardware
@both_forms
def test_runs_in_several_rows_with_padding_eagerly_and_in_a_graph(backend, form):
    row = make_row(form)
    want = differentiate(lambda **x: form(**x, cu_seqlens=boundaries(4, 6, 7))[:1], row)
    ids = torch.tensor([[5] * 4 + [0] * 6, [0] * 7 + [-1] * 3])
    for tensor in row.values():
        tensor[0, 17:] = torch.nan

    def in_rows(**inputs):
        o, _ = form(**{n: t.view(2, 10, *t.shape[2:]) for n, t in inputs.items()}, seq_idx=ids)
        assert o.shape[:2] == (2, 10)
        return [o.flatten(0, 1)[None]]

    assert_all_same_bits(differentiate(in_rows, row), want)
    if form is CHUNK:
        compiled = torch.compile(in_rows, backend="eager", fullgraph=True)
        assert_all_same_bits(differentiate(compiled, row), want)


@each_function
def test_other_keywords_are_refused(function):
    inputs, edges, ids = make_row(function), boundaries(*LENGTHS), number(*LENGTHS)
    mistyped = {"cu_seqlen": edges, "cu_seq_lens": edges, "use_qk_l2norm": True}
    foreign = {"query_start_loc": edges, "h0": torch.ones(1), "conv_state": torch.ones(1)}
    foreign |= {"state_indices": ids, "beta_is_logit": True, "gate_domain": "log", "log_g": False}
    foreign |= {"attention_mask": ids, "dilation": 2, "is_causal": False, "cu_seq_lens_k": edges}
    foreign["position_ids"] = torch.arange(20)[None] % 10
    for name, value in (mistyped | foreign).items():
        with pytest.raises(ValueError, match=f"'{name}'"):
            function(**inputs, **{name: value})
    # These may be padding or samples of one token.
    with pytest.raises(ValueError, match="'position_ids' do not rise"):
        function(**inputs, position_ids=(torch.arange(20)[None] - 3).clamp(min=0))
    skipping = torch.arange(20)[None] ** 2
    assert_same_bits(function(**inputs, position_ids=skipping)[0], function(**inputs)[0])


@each_function
def test_marks_that_contradict_or_cannot_be_honoured_are_refused(function):
    inputs, edges, ids = make_row(function), boundaries(*LENGTHS), number(*LENGTHS)
    states = "return_final_states" if function is channels_first else "output_final_state"
    cases = [
        ("seq_idx", {"cu_seq_lens_q": edges, "seq_idx": number(10, 10)}),
        ("seq_idx", {"cu_seq_lens_q": boundaries(10, 10), "seq_idx": ids}),
        ("seq_idx", {"cu_seq_lens_q": boundaries(20), "seq_idx": -number(10, 10)}),
        ("seq_idx", {"seq_idx": ids[:, 1:]}),
        ("seq_idx", {"seq_idx": ids, states: True}),
        ("cu_seq_lens_q", {"cu_seq_lens_q": edges.float()}),
    ]
    if function is channels_first:
        cases.append(("cu_seq_lens_q", {"cu_seq_lens_q": boundaries(17)}))
        cases.append(("cu_seq_lens_q", {"cu_seq_lens_q": edges, states: True}))
    else:
        for other in (boundaries(9, 2, 9), boundaries(20)):
            cases.append(("cu_seq_lens_q", {"cu_seqlens": edges, "cu_seq_lens_q": other}))
    for name, marks in cases:
        with pytest.raises(ValueError, match=f"'{name}'"):
            function(**inputs, **marks)


@torch.no_grad()
def test_a_stock_model_on_the_drop_ins(monkeypatch):
    """With the keywords that the installed transformers really sends."""
    import transformers
    from transformers.models.qwen3_5 import modeling_qwen3_5 as module

    config = transformers.Qwen3_5TextConfig(
        **{"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "head_dim": 32},
        **{"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2},
        **{"linear_num_key_heads": 2, "linear_num_value_heads": 2, "initializer_range": 0.15},
        **{"linear_key_head_dim": 32, "linear_value_head_dim": 32},
        layer_types=["linear_attention", "full_attention"],
    )
    torch.manual_seed(0)
    model = transformers.Qwen3_5ForCausalLM(config).eval()
    model.model.layers[0].linear_attn.A_log.fill_(-4)
    samples = [torch.randint(1, 60, (length,)) for length in (7, 2, 9)]
    collate = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    batch = collate([{"input_ids": sample.tolist()} for sample in samples])

    def generate():
        options = {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
        return torch.cat(model.generate(samples[0][None], max_new_tokens=3, **options).logits)

    generated = generate()
    alone = torch.cat([model(sample[None], use_cache=False).logits for sample in samples], 1)

    for name, function in (
        ("torch_chunk_gated_delta_rule", CHUNK),
        ("torch_recurrent_gated_delta_rule", RECURRENT),
        ("causal_conv1d_fn", causal_conv1d.causal_conv1d_fn),
    ):
        monkeypatch.setattr(module, name, function)
    assert relative_error(generate(), generated) < 1e-5
    strays = {"use_cache": False, "num_items_in_batch": 15, "output_hidden_states": True}
    for marks in (
        batch,
        without(batch, "seq_idx"),
        without(batch, "cu_seq_lens_q", "cu_seq_lens_k"),
    ):
        assert relative_error(model(**marks, **strays).logits, alone) < 1e-5


@both_forms
@pytest.mark.parametrize("dtypes", [(F32, F32, F16), (BF16, F16, F32), (F16, BF16, BF16)], ids=str)
def test_mixed_types(form, dtypes):
    """The output's type is the one that FLA gives, and no input is narrowed on the way."""
    inputs = delta_rule_inputs(F32, LENGTHS)
    inputs |= {name: inputs[name].to(dtype) for name, dtype in zip("qkv", dtypes, strict=True)}
    got = differentiate(lambda **x: form(**x, output_final_state=True), inputs)
    want = differentiate(expect_rule, inputs, None, torch.float64)
    types = {name: tensor.dtype for name, tensor in inputs.items()}
    types |= {"output": dtypes[0 if form is CHUNK else 2], "state": F32}
    for name, tensor in got.items():
        assert tensor.dtype == types[name]
        assert relative_error(tensor, want[name]) <= max(torch.finfo(tensor.dtype).eps / 2, 1e-5)
