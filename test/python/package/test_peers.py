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

from gdnjit import det
from gdnjit._transformers.rebinding import find_function
from gdnjit.compat import causal_conv1d, fla
from gdnjit.compat._context import CpContext

#: FLA is kept off the path, since transformers would take its GPU kernels for CPU tensors.
PEERS = ROOT / ".venv/peers"
needs_fla = pytest.mark.skipif(
    not (PEERS / "fla").is_dir(), reason="scripts/test.sh has not put fla-core into .venv/peers"
)

#: Boundaries and a number of ranks. FLA needs parts of equal length.
BATCHES = [([0, 24], 3), ([0, 5, 5, 6, 12, 23, 24], 2), ([0, 1, 19, 24], 4), ([0, 8, 16, 24], 3)]

DESCRIBE_FLA = """
import dataclasses, inspect, json, sys, torch
from fla.modules.causal_conv1d import ShortConvolution, causal_conv1d, causal_conv1d_update
from fla.modules.norm.fused_norm_gate import FusedRMSNormGated, rms_norm_gated
from fla.modules.norm.l2norm import l2norm
from fla.ops.common.gate import fused_beta_sigmoid
from fla.ops.cp import build_cp_context
from fla.ops.gated_delta_rule.gate import fused_gdn_gate
from fla.ops.kda import chunk_kda, fused_recurrent_kda
from fla.ops.kda.gate import fused_kda_gate
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
signatures = {
    name: [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(f).parameters.values()]
    for name, f in globals().items() if callable(f) and not name.startswith("_")
}
from fla.ops.cp.context import get_cp_cu_seqlens as make
contexts = [
    make(torch.tensor(edges), None, size, rank, None, 4, layout=layout)
    for edges, size, rank, layout in json.loads(sys.argv[1])
]
names = [field.name for field in dataclasses.fields(contexts[0])] + ["num_seqs", "is_cp_enabled"]
fields = [{name: getattr(ctx, name) for name in names} for ctx in contexts]
print(json.dumps([signatures, fields], default=torch.Tensor.tolist))
"""
SHARDS = [
    (edges, size, rank, layout)
    for edges, size in BATCHES
    for rank in range(size)
    for layout in ("contiguous", "zigzag")
]


def parameters(function):
    """Without those that only a keyword can give, which the peers read from `kwargs`."""
    listed = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, repr(p.default)] for p in listed if p.kind != p.KEYWORD_ONLY]


@needs_fla
def test_the_signatures_and_the_contexts_fields_are_flas():
    command = [sys.executable, "-c", DESCRIBE_FLA, json.dumps(SHARDS)]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(PEERS)})
    signatures, fields = json.loads(output.splitlines()[-1])
    assert {name: parameters(getattr(fla, name)) for name in fla.__all__} == signatures
    for shard, theirs in zip(SHARDS, fields, strict=True):
        ctx = plan_context(*shard).copy_for_backward()
        ours = json.dumps(
            {name: getattr(ctx, name) for name in theirs}, default=torch.Tensor.tolist
        )
        assert json.loads(ours) == theirs, shard


def plan_context(edges, size, rank, layout):
    return CpContext(det.partition_det_kcp(edges, size, layout), None, rank, torch.device("cpu"))


def test_the_contexts_fields_where_fla_has_no_context():
    # Of five parts, the first and the third are empty.
    fields = ("num_seqs", "pre_num_ranks", "post_num_ranks", "pre_num_conv_tokens")
    contexts = [plan_context([0, 3], 5, rank, "contiguous") for rank in range(5)]
    assert [[getattr(ctx, name) for name in fields] for ctx in contexts] == [
        *([0, 0, 0, 0], [1, 0, 3, 0], [0, 0, 0, 0], [1, 2, 1, 1], [1, 3, 0, 2])
    ]
    ctx = plan_context([0, 2, 7], 2, 0, "zigzag")
    assert (ctx.part_len, ctx.cu_seqlens.tolist()) == (1, [0, 1, 3])
    with pytest.raises(AttributeError, match="cannot describe the layout"):
        _ = plan_context([0, 8], 2, 0, "zigzag_per_document").is_first_rank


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

    fallback = find_function(getattr(qwen, f"torch_{name}_gated_delta_rule"))
    inputs = batch(dtype)
    want = differentiate(as_the_layer_calls(fallback), inputs, None, F32)
    assert_close(differentiate(as_the_layer_calls(form), inputs), want, dtype)


@each_dtype
def test_the_convolution_of_transformers(qwen, backend, dtype):
    inputs = without(conv_inputs(dtype, (70, 70), packed=False, channels=16), "initial_state")
    results = []
    for module, precision in ((causal_conv1d, None), (qwen, F32)):
        whole, update = map(find_function, (module.causal_conv1d_fn, module.causal_conv1d_update))

        def function(x, weight, bias, whole=whole):
            return [whole(x.mT, weight, bias, activation="silu", use_cache=False)]

        x, weight, bias = (t.to(precision or dtype) for t in inputs.values())
        state = x[:, :4].mT.contiguous()
        step = update(x[:, 4:6].mT, state, weight, bias, "silu")
        results.append(differentiate(function, inputs, None, precision))
        results[-1] |= {"step": step, "state": state}
    assert_close(*results, dtype)
    assert torch.equal(results[0]["state"].float(), results[1]["state"])
