"""What the ranks of test_megatron.py run: the real Megatron Core, on CPUs over gloo.

It needs stand-ins for the few places where Megatron assumes a GPU. They would disturb other tests,
so only the ranks import this.
"""

# ruff: noqa: E402

import contextlib
import dataclasses
import functools
import os
import sys
import types
import typing
import warnings
from itertools import accumulate
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import typing_extensions
from harness import ROOT

sys.path.insert(0, str(ROOT / ".venv/megatron"))
os.environ["NO_VCS_VERSION"] = "1"
torch._dynamo.config.disable = True  # Megatron would compile its pointwise functions.
vars(typing).setdefault("override", typing_extensions.override)
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda: None
warnings.simplefilter("ignore")

from megatron.core import dist_checkpointing, parallel_state, tensor_parallel
from megatron.core.fusions.fused_bias_dropout import get_bias_dropout_add
from megatron.core.models.hybrid import hybrid_layer_specs
from megatron.core.models.hybrid.hybrid_block import HybridStack, HybridStackSubmodules
from megatron.core.packed_seq_params import PackedSeqParams
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.core.ssm.gated_delta_net import common, gdn, gdn2, kda
from megatron.core.ssm.gdn_layer_config import GDNLayerConfig
from megatron.core.ssm.kda_layer_config import KDALayerConfig
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.spec_utils import ModuleSpec, build_module
from megatron.core.transformer.transformer_block import TransformerBlockSubmodules
from megatron.core.transformer.transformer_layer import TransformerLayer, TransformerLayerSubmodules

import gdnjit.megatron
from gdnjit.megatron import convert_spec

# Recomputation saves and restores the GPU's random state.
tensor_parallel.random._get_cuda_rng_state = lambda *_, **__: None
tensor_parallel.random._set_cuda_rng_state = lambda *_, **__: None

# All four ranks import this together.
parallel_state.initialize_model_parallel(tensor_model_parallel_size=2, context_parallel_size=2)
GROUPS, ALONE = ProcessGroupCollection.use_mpu_process_groups(), dist.new_subgroups(1)[0]

HIDDEN, HEAD = 32, 32
GDN = {"experimental_attention_variant": "gdn", "linear_attention_freq": 4}
#: A config's class and settings.
KINDS = {
    "gdn": (TransformerConfig, GDN | {"linear_num_value_heads": 4}),
    "hybrid gdn": (GDNLayerConfig, {"linear_num_value_heads": 4}),
    "hybrid": (TransformerConfig, {"num_layers": 2, "hidden_dropout": 0.0}),
    "kda": (KDALayerConfig, {}),
    "bounded kda": (
        KDALayerConfig,
        {"kda_two_stage_gates": True, "kda_safe_gate": True, "kda_lower_bound": -5.0},
    ),
}


class Replicated(torch.nn.Linear):
    """In place of Transformer Engine's layer, which has no local counterpart."""

    def __init__(self, inputs, outputs, *, config, **_):
        super().__init__(inputs, outputs, bias=False, dtype=config.params_dtype)

    def forward(self, x):
        return super().forward(x), None


class Norm:
    """Megatron's own wrapper of torch's norms refuses sequence parallelism."""

    def __new__(cls, config, hidden_size, eps):
        return getattr(torch.nn, config.normalization)(hidden_size, eps)


def make_spec(kind):
    column, row = tensor_parallel.ColumnParallelLinear, tensor_parallel.RowParallelLinear
    shared = {"in_proj": column, "out_norm": Norm, "out_proj": row}
    if "gdn" in kind:
        return ModuleSpec(gdn.GatedDeltaNet, submodules=common.GatedDeltaNetSubmodules(**shared))
    shared |= {"f_a_proj": Replicated, "f_b_proj": column, "g_a_proj": Replicated}
    parts = kda.KimiDeltaAttentionSubmodules(beta_proj=column, g_b_proj=column, **shared)
    return ModuleSpec(kda.KimiDeltaAttention, submodules=parts)


def call(world, size, name, *arguments):
    """Runs one of this file's functions on the first rank, a pair of ranks, or all four."""
    group = {1: ALONE, 2: GROUPS.cp, 4: world}[size]
    if 0 in dist.get_process_group_ranks(group):
        return globals()[name](group, *arguments)


def make_config(kind, tp, cp, **settings):
    config_class, own = KINDS[kind]
    return config_class(
        **{
            "num_layers": 1,
            "hidden_size": HIDDEN,
            "num_attention_heads": 2,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 2,
            "linear_key_head_dim": HEAD,
            "linear_value_head_dim": HEAD,
            "activation_func": torch.nn.functional.silu,
            "normalization": "RMSNorm",
            "deterministic_mode": True,
            "gdn_kernel_backend": "torch",
            "perform_initialization": False,
            "use_cpu_initialization": True,
            "tensor_model_parallel_size": tp.size(),
            "context_parallel_size": cp.size(),
        }
        | own
        | settings
    )


def build(spec, kind, tp=ALONE, cp=ALONE, **settings):
    config, groups = make_config(kind, tp, cp, **settings), ProcessGroupCollection(tp=tp, cp=cp)
    return build_module(spec, config=config, layer_number=1, pg_collection=groups)


def randomise(layer):
    generator = torch.Generator().manual_seed(0)
    for name, parameter in layer.named_parameters():
        values = torch.randn(parameter.shape, generator=generator)
        parameter.data.copy_(
            values - 2 if name.endswith("A_log") else values * parameter.shape[-1] ** -0.5
        )
    return layer


def build_ours(kind, segment=None, **options):
    return randomise(build(convert_spec(make_spec(kind), segment), kind, **options))


def kda_in_torch(q, k, v, g, beta, A_log, dt_bias, lower_bound, use_qk_l2norm_in_kernel, **_):
    """Megatron has no torch path for KDA's rule, so this stands in for FLA's."""
    q, k, v, g, beta = (tensor.double() for tensor in (q, k, v, g, beta))
    if use_qk_l2norm_in_kernel:
        q, k = (x * (x.square().sum(3, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
    x, rate = g + dt_bias.view(g.shape[2:]), A_log.exp()[:, None]
    g = -rate * torch.nn.functional.softplus(x)
    g = g if lower_bound is None else lower_bound * (rate * x).sigmoid()
    state, outputs = torch.zeros(len(q), q.shape[2], HEAD, HEAD, dtype=torch.float64), []
    for t in range(q.shape[1]):
        state = state * g[:, t, :, :, None].exp()
        surprise = v[:, t] - (k[:, t, :, :, None] * state).sum(2)
        state = state + (beta[:, t, :, None] * k[:, t])[..., None] * surprise[:, :, None]
        outputs.append((q[:, t, :, :, None] * state).sum(2) * HEAD**-0.5)
    return torch.stack(outputs, 1).float(), None


kda.chunk_kda = kda_in_torch
kda.rms_norm_gated = lambda x, gate, weight, _, activation, eps: (
    torch.nn.functional.rms_norm(x, weight.shape, weight, eps) * gate.sigmoid()
)


@contextlib.contextmanager
def pretend_fla():
    with (
        mock.patch.multiple(common, HAVE_FLA=True),
        mock.patch.multiple(kda, HAVE_FLA=True, HAVE_FLA_KDA=True),
    ):
        yield


@pretend_fla()
def build_stock(kind, **options):
    return randomise(build(make_spec(kind), kind, **options))


def pack(lengths, **fields):
    edges = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32)
    return PackedSeqParams("thd", **{"cu_seqlens_q": edges, "cu_seqlens_kv": edges} | fields)


def make_batch(length, rows=1):
    """The hidden states, and the gradient of the layer's output."""
    return torch.randn(2, length, rows, HIDDEN, generator=torch.Generator().manual_seed(1))


def differentiate(layer, hidden, upstream, forward):
    hidden = hidden.clone().requires_grad_()
    layer.zero_grad()
    output = forward(hidden)
    output.backward(upstream)
    gradients = {name: parameter.grad for name, parameter in layer.named_parameters()}
    return {"output": output.detach(), "hidden": hidden.grad} | gradients


def run(layer, hidden, upstream, packed=None):
    return differentiate(
        layer, hidden, upstream, lambda x: layer(x, None, packed_seq_params=packed)[0]
    )


def run_stock(layer, hidden, upstream, lengths):
    """In deterministic mode it refuses a packed row, so each document goes alone."""

    def forward(x):
        return torch.cat([layer(part, None)[0] for part in x.split(lengths) if len(part)])

    return differentiate(layer, hidden, upstream, forward)


def assert_close(got, want):
    assert got.keys() == want.keys()
    for name in want:
        error = (got[name] - want[name]).norm() / want[name].norm()
        assert error < 1e-4, f"{name} is off by {error}"


def compare_with_stock(_, kind, lengths, rows, settings):
    batch = make_batch(sum(lengths), rows)
    stock, ours = build_stock(kind, **settings), build_ours(kind, **settings)
    packed = pack(lengths) if len(lengths) > 1 else None
    assert_close(run(ours, *batch, packed), run_stock(stock, *batch, lengths))


def compare_padded_boundaries(_):
    layer, batch = build_ours("gdn"), make_batch(96)
    padded = pack([32, 64]).cu_seqlens_q
    packed = pack([29, 61], cu_seqlens_q_padded=padded, cu_seqlens_kv_padded=padded)
    assert_close(run(layer, *batch, packed), run_stock(build_stock("gdn"), *batch, [32, 64]))


def compare_recomputed(_, kind, part):
    batch, packed = make_batch(96), pack([32, 64])
    layer = build_ours(kind, recompute_granularity="selective", recompute_modules=[part])
    assert layer.recompute_gdn or layer.recompute_norm_out
    got, want = run(layer, *batch, packed), run(build_ours(kind), *batch, packed)
    assert [name for name in want if not torch.equal(got[name], want[name])] == []


def list_own_tokens(group, lengths, layout):
    """As Megatron's own functions share them out."""
    tokens = torch.arange(sum(lengths))
    if layout == "contiguous":
        return tokens.chunk(group.size())[group.rank()]
    balance = common._redo_attention_load_balancing
    parts = (balance(part, group.size()) for part in tokens.split(lengths) if len(part))
    return torch.cat([part.chunk(group.size())[group.rank()] for part in parts])


def watch_core(layer):
    """Makes the projections exact, so that both runs give the core the same inputs."""
    for name, module in layer.named_children():
        if name.endswith("proj"):
            module.weight.data = (8 * module.weight.data).round() / 8
    seen = {}
    layer.out_proj.register_forward_pre_hook(lambda _, inputs: seen.update(o=inputs[0].detach()))

    def watch_gradient(_, __, outputs):
        outputs[0].register_hook(lambda gradient: seen.update(dx=gradient))

    layer.in_proj.register_forward_hook(watch_gradient)
    return seen


def compare_context_parallel(group, kind, layout, segment, lengths, rows, is_dynamic=False):
    hidden, upstream = (4 * make_batch(sum(lengths), rows)).round() / 4
    is_packed, own = len(lengths) > 1, list_own_tokens(group, lengths, layout)
    whole = build_ours(kind, segment)
    seen_whole = watch_core(whole)
    want = run(whole, hidden, upstream, pack(lengths) if is_packed else None)

    runtime = {"local_cp_size": group.size(), "cp_group": group} if is_dynamic else {}
    split = build_ours(kind, segment, cp=ALONE if is_dynamic else group, linear_cp_layout=layout)
    seen = watch_core(split)
    got = run(split, hidden[own], upstream[own], pack(lengths, **runtime) if is_packed else None)

    for name in dict(split.named_parameters()):
        dist.all_reduce(got[name], group=group)
    assert_close(got, want | {name: want[name][own] for name in ("output", "hidden")})
    for name in ("o", "dx"):
        assert torch.equal(seen[name], seen_whole[name][own]), name
    for name in ("conv1d.weight", "A_log", "dt_bias"):
        assert torch.equal(got[name], want[name]), name


def compare_stacks(group):
    """Megatron's stack moves the tokens from attention's layout to that of our layers, and back."""

    def wrap(kind):
        parts = TransformerLayerSubmodules(
            self_attention=make_spec(kind), self_attn_bda=get_bias_dropout_add
        )
        return ModuleSpec(TransformerLayer, submodules=parts)

    def build_stack(spec, cp):
        settings = {"linear_cp_layout": "contiguous"} if cp.size() > 1 else {}
        config = make_config("hybrid", ALONE, cp, **settings)
        groups = ProcessGroupCollection(tp=ALONE, cp=cp, pp=ALONE, tp_cp=cp)
        options = {"post_layer_norm": False, "boundary_layout": "zigzag", "pg_collection": groups}
        return randomise(build_module(spec, config, layer_type_list=["G", "K"], **options))

    parts = HybridStackSubmodules(gdn_layer=wrap("gdn"), kda_layer=wrap("kda"))
    spec, batch = ModuleSpec(HybridStack, submodules=parts), make_batch(72)
    with pretend_fla():
        stock = build_stack(spec, ALONE)
    ours, own = build_stack(convert_spec(spec), group), list_own_tokens(group, [72], "zigzag")
    want = differentiate(stock, *batch, lambda x: stock(x, None))
    got = differentiate(ours, *batch[:, own], lambda x: ours(x, None))
    for name in dict(ours.named_parameters()):
        dist.all_reduce(got[name], group=group)
    assert_close(got, want | {name: want[name][own] for name in ("output", "hidden")})


def count_contexts(group):
    """Of two layers in two packed and two unpacked micro-batches."""
    layers = [build_ours("gdn", cp=group) for _ in range(2)]
    build_context = gdnjit.det.build_context_det_kcp
    with mock.patch.object(gdnjit.det, "build_context_det_kcp", wraps=build_context) as counted:
        for packed in (pack([8, 20]), pack([8, 20]), None, None):
            for layer in layers:
                run(layer, *make_batch(14), packed)
    return counted.call_count


def compare_tensor_parallel(group, kind, folder):
    """A checkpoint of stock's unsplit layer goes to ours on the whole group, and back."""
    lengths, tp, cp = [32, 64], GROUPS.tp, GROUPS.cp
    heads = {"linear_num_key_heads": 4, "linear_num_value_heads": 8 if kind == "gdn" else 4}
    batch, stock = make_batch(sum(lengths)), build_stock(kind, **heads)
    want = run_stock(stock, *batch, lengths)

    def carry(source, target, step):
        shards = [
            layer.sharded_state_dict(metadata={"dp_cp_group": group if layer is stock else cp})
            for layer in (source, target)
        ]
        os.makedirs(path := f"{folder}/{step}", exist_ok=True)
        dist_checkpointing.save(shards[0], path)
        target.load_state_dict(dist_checkpointing.load(shards[1], path))
        return target

    ours = build_ours(kind, tp=tp, cp=cp, sequence_parallel=True, **heads)
    carry(stock, ours, "there")
    assert ours.A_log.numel() * 2 == stock.A_log.numel()
    own = list_own_tokens(cp, lengths, "zigzag").chunk(2)[tp.rank()]
    got = run(ours, *batch[:, own], pack(lengths))
    # The gradients take the parameters' way back, so that Megatron itself joins their shards.
    for name, parameter in ours.named_parameters():
        is_partial = getattr(parameter, "sum_gradients_across_tp_domain", False)
        dist.all_reduce(got[name], group=group if is_partial else cp)
        parameter.data = got[name]
    got |= dict(carry(ours, stock, "back").named_parameters())
    assert_close(got, want | {name: want[name][own] for name in ("output", "hidden")})


def check_refusals(group):
    layer, (hidden, _) = build_ours("gdn", cp=group), make_batch(16)
    for x, packed, message in (
        (hidden, pack([8, 8]), "rise from 0 to 32, since 2 ranks hold 16 tokens each"),
        (hidden, pack([36, -4]), "rise from 0 to 32"),
        (hidden, pack([10, 22]), "into 4 equal parts for 2 ranks, but one has 10 tokens"),
        (hidden[:15], None, "but one has 30 tokens"),
        (hidden.expand(-1, 2, -1), pack([32]), "must be one packed row"),
        (hidden, pack([8, 24], cu_seqlens_kv=torch.tensor([0, 32])), "queries and keys"),
        (hidden, PackedSeqParams("thd"), "no 'cu_seqlens_q'"),
        (hidden, pack([[8, 24], [24, 8]][group.rank()]), "'cu_seqlens' differs between rank"),
    ):
        with pytest.raises(ValueError, match=message):
            layer(x, None, packed_seq_params=packed)
    with pytest.raises(NotImplementedError, match="keeps no state"):
        layer.forward_pre_attn_and_core_attn(hidden, None, inference_context=object())
    assert layer(hidden, None, packed_seq_params=pack([8, 24]))[0].isfinite().all()
    assert not common.HAVE_FLA


def check_specs(_):
    def get_mixer(stack, name):
        return getattr(stack.submodules, name).submodules.self_attention

    stock, ours = hybrid_layer_specs.hybrid_stack_spec, gdnjit.megatron.hybrid_stack_spec
    assert get_mixer(stock, "gdn_layer").module is gdn.GatedDeltaNet
    assert get_mixer(ours, "gdn_layer").module is gdnjit.megatron.GatedDeltaNet
    assert get_mixer(ours, "kda_layer").module is gdnjit.megatron.KimiDeltaAttention
    assert get_mixer(ours, "gdn2_layer").module is gdn2.GatedDeltaNet2
    assert get_mixer(convert_spec(ours, 128), "kda_layer").params == {"segment": 128}

    config = dataclasses.replace(build_stock("gdn").config, num_layers=4)
    block = gdnjit.megatron.gpt_block_spec(types.SimpleNamespace(transformer=config))
    mixers = [layer.submodules.self_attention.module for layer in block.layer_specs]
    assert [mixer is gdnjit.megatron.GatedDeltaNet for mixer in mixers] == [True] * 3 + [False]
    assert convert_spec(TransformerBlockSubmodules(block.layer_specs[3:])).layer_specs

    by_name = ModuleSpec((gdn.__name__, "GatedDeltaNet"))
    assert convert_spec([by_name])[0].module is gdnjit.megatron.GatedDeltaNet
    bound = functools.partial(gdn.GatedDeltaNet, submodules=None)
    assert convert_spec(bound).func is gdnjit.megatron.GatedDeltaNet
    for spec, message in (
        (block.layer_specs[3], "has no GatedDeltaNet"),
        (get_mixer(stock, "gdn2_layer"), "GatedDeltaNet2, which is another operator"),
        (ModuleSpec(type("Own", (gdn.GatedDeltaNet,), {})), "has Own, a subclass"),
    ):
        with pytest.raises(ValueError, match=message):
            convert_spec(spec)
    with pytest.raises(ValueError, match="'segment'"):
        convert_spec(stock, 100)


def check_other_release(_):
    with (
        mock.patch.dict(sys.modules),
        mock.patch("megatron.core.package_info.__shortversion__", "0.22.0"),
        pytest.raises(RuntimeError, match=r"megatron-core 0\.21 only.* found 0\.22\.0"),
    ):
        del sys.modules["gdnjit.megatron"]
        __import__("gdnjit.megatron")
