"""The drop-ins against the signatures and the torch code of FLA and transformers."""

import inspect
import json
import os
import runpy
import subprocess
import sys

import pytest
import torch
from harness import ROOT, each_dtype
from judge import CHUNK, RECURRENT, assert_close, both_forms, differentiate, rule
from programs import F32, conv_inputs, delta_rule_inputs, without

from gdnjit.compat import causal_conv1d, fla

#: FLA is kept off the path, since transformers would take its GPU kernels for CPU tensors.
PEERS = ROOT / ".venv/peers"
needs_fla = pytest.mark.skipif(
    not (PEERS / "fla").is_dir(), reason="scripts/test.sh has not put fla-core into .venv/peers"
)

PRINT_SIGNATURES = """
import inspect, json
from fla.modules.causal_conv1d import causal_conv1d, causal_conv1d_update
from fla.modules.norm.l2norm import l2norm
from fla.ops.cp import build_cp_context
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
print(json.dumps({
    name: [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(f).parameters.values()]
    for name, f in globals().items() if callable(f) and not name.startswith("_")
}))
"""


def parameters(function):
    """Without those that only a keyword can give, which the peers read from `kwargs`."""
    listed = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, repr(p.default)] for p in listed if p.kind != p.KEYWORD_ONLY]


@needs_fla
def test_the_signatures_are_flas():
    env = os.environ | {"PYTHONPATH": str(PEERS)}
    output = subprocess.check_output([sys.executable, "-c", PRINT_SIGNATURES], env=env, text=True)
    theirs = json.loads(output.splitlines()[-1])
    assert {name: parameters(getattr(fla, name)) for name in fla.__all__} == theirs


def test_the_signatures_are_those_of_causal_conv1d():
    """As of its version 1.6, which cannot be installed without nvcc."""
    assert [name for name, *_ in parameters(causal_conv1d.causal_conv1d_fn)] == [
        *("x", "weight", "bias", "seq_idx", "initial_states", "return_final_states"),
        *("final_states_out", "activation", "kwargs"),
    ]
    assert [name for name, *_ in parameters(causal_conv1d.causal_conv1d_update)] == [
        *("x", "conv_state", "weight", "bias", "activation", "cache_seqlens", "conv_state_indices")
    ]


def batch(dtype):
    """The peers' torch code takes neither packed rows nor shared q/k heads."""
    return delta_rule_inputs(dtype, (70, 70), packed=False, heads=(2, 2))


@needs_fla
@both_forms
@each_dtype
def test_flas_references(backend, form, dtype, monkeypatch):
    monkeypatch.syspath_prepend(PEERS)
    naive = runpy.run_path(str(PEERS / "fla/ops/gated_delta_rule/naive.py"))
    name = f"naive_{'chunk' if form is CHUNK else 'recurrent'}_gated_delta_rule"
    inputs = batch(dtype)
    want = differentiate(rule(naive[name], scale=0.3), inputs, None, F32)
    assert_close(differentiate(rule(form, scale=0.3), inputs), want, dtype)


@pytest.fixture(scope="module")
def qwen():
    from transformers.models.qwen3_5 import modeling_qwen3_5

    return modeling_qwen3_5


@pytest.mark.parametrize(("form", "name"), [(CHUNK, "chunk"), (RECURRENT, "recurrent")])
@pytest.mark.parametrize("backend", ["cpu", "cuda"], indirect=True)
@each_dtype
def test_the_delta_rule_of_transformers(qwen, backend, form, name, dtype):
    def as_the_layer_calls(function):
        options = {"output_final_state": True, "use_qk_l2norm_in_kernel": True, "use_cache": False}
        return lambda q, k, v, **rest: function(q, k, v, **rest, **options)

    fallback = inspect.unwrap(getattr(qwen, f"torch_{name}_gated_delta_rule"))
    inputs = batch(dtype)
    want = differentiate(as_the_layer_calls(fallback), inputs, None, F32)
    assert_close(differentiate(as_the_layer_calls(form), inputs), want, dtype)


@each_dtype
def test_the_convolution_of_transformers(qwen, backend, dtype):
    inputs = without(conv_inputs(dtype, (70, 70), packed=False, channels=16), "initial_state")
    results = []
    for module, precision in ((causal_conv1d, None), (qwen, F32)):
        whole, update = map(inspect.unwrap, (module.causal_conv1d_fn, module.causal_conv1d_update))

        def function(x, weight, bias, whole=whole):
            return [whole(x.mT, weight, bias, activation="silu", use_cache=False)]

        x, weight, bias = (t.to(precision or dtype) for t in inputs.values())
        state = x[:, :4].mT.contiguous()
        step = update(x[:, 4:6].mT, state, weight, bias, "silu")
        results.append(differentiate(function, inputs, None, precision))
        results[-1] |= {"step": step, "state": state}
    assert_close(*results, dtype)
    assert torch.equal(results[0]["state"].float(), results[1]["state"])
