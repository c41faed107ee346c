"""Model code that imports `fla` or `causal_conv1d`. It runs in a process of its own."""

import importlib.util
import sys
import types
import warnings

import pytest
import torch
from test_torch import Calls
from torch.nn import functional

from gdnjit import compat


def assert_close(got, want):
    assert (got - want).norm() <= 1e-4 * want.norm(), (got - want).norm() / want.norm()


def list_ours(function):
    """What `function` gives, and the names of our operators that it ran."""
    with Calls() as calls:
        result = function()
    return result, {operator.overloadpacket.__name__ for operator, _ in calls.ours}


def absent():
    compat.install()
    finders = len(sys.meta_path)
    compat.install()
    assert len(sys.meta_path) == finders

    from causal_conv1d.causal_conv1d_varlen import causal_conv1d_varlen_states
    from fla.modules import FusedRMSNormGated, ShortConvolution
    from fla.modules.l2norm import l2norm
    from fla.ops.utils.index import prepare_cu_seqlens_from_mask
    from fla.utils import tensor_cache

    assert causal_conv1d_varlen_states is compat.causal_conv1d.causal_conv1d_varlen_states
    assert FusedRMSNormGated is compat.fla.FusedRMSNormGated
    assert (ShortConvolution, l2norm) == (compat.fla.ShortConvolution, compat.fla.l2norm)
    mask = torch.tensor([[0, 1, 1], [1, 1, 1]])
    assert tensor_cache(prepare_cu_seqlens_from_mask)(mask).tolist() == [0, 2, 5]
    for statement, name in [
        ("from fla.modules import RMSNorm", "fla.modules.RMSNorm"),
        ("from fla.ops.gla import chunk_gla", "fla.ops.gla"),
        ("import causal_conv1d.cpp_functions", "causal_conv1d.cpp_functions"),
    ]:
        with pytest.raises(ImportError, match=f"gdnjit stands in .* has no '{name}'"):
            exec(statement)
    assert not hasattr(sys.modules["fla.ops"], "chunk_gla")
    assert importlib.util.find_spec("fla") is not None
    run_transformers()


@torch.no_grad()
def run_transformers():
    import transformers
    from transformers.integrations import hub_kernels

    # transformers gives these packages only the tensors of a GPU.
    hub_kernels._PACKAGE_SUPPORTED_DEVICES.clear()
    from small_models import DENSE, TEXT, make_samples, pack, run, run_alone, use_torch_fallback

    def build(config):
        torch.manual_seed(0)
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    conv = {"causal_conv1d_det"}
    rule = conv | {"chunk_gated_delta_rule_det"}
    short = TEXT | DENSE | {"layer_types": ["conv", "full_attention", "conv"]}
    for folder, config, operators in [
        ("qwen3_5", transformers.Qwen3_5TextConfig(**TEXT, **DENSE), rule),
        ("lfm2", transformers.Lfm2Config(**short, block_auto_adjust_ff_dim=False), conv),
    ]:
        model, samples = build(config), make_samples((2, 20, 5))
        batch = pack(samples, return_seq_idx=True, return_flash_attn_kwargs=True)
        got, ran = list_ours(lambda: run(model, batch, use_cache=False))  # noqa: B023
        assert ran == operators, ran
        options = {"max_new_tokens": 4, "do_sample": False, "eos_token_id": None}
        text = model.generate(samples[2][None], **options)
        with pytest.MonkeyPatch.context() as monkeypatch:
            use_torch_fallback(monkeypatch, [folder])
            want, ran = list_ours(lambda: run_alone(model, samples))  # noqa: B023
            assert not ran
            assert torch.equal(text, model.generate(samples[2][None], **options))
        assert_close(got, want)


def present(layers):
    """The test has put a `causal_conv1d` on the path too, which is imported too early."""
    import causal_conv1d

    with pytest.warns(UserWarning, match="'causal_conv1d' was imported before"):
        compat.install()
    assert causal_conv1d.causal_conv1d_fn is compat.causal_conv1d.causal_conv1d_fn
    assert causal_conv1d.other.alias is compat.causal_conv1d.causal_conv1d_fn
    assert causal_conv1d.causal_conv1d_ref() == "theirs"

    warnings.simplefilter("ignore")
    import fla.modules
    from fla.modules.convolution import causal_conv1d as older_place
    from fla.ops import chunk_gdn, chunk_gla

    assert (chunk_gdn, older_place) == (compat.fla.chunk_gated_delta_rule, compat.fla.causal_conv1d)
    assert all(kept.__module__.startswith("fla.") for kept in (chunk_gla, fla.modules.RMSNorm))

    # The package's own `__init__` would load every layer and model.
    sys.modules["fla.layers"] = types.ModuleType("fla.layers")
    sys.modules["fla.layers"].__path__ = [layers]
    from fla.layers.gated_deltanet import GatedDeltaNet
    from fla.layers.kda import KimiDeltaAttention
    from fla.ops import gated_delta_rule as gdn
    from fla.ops import kda

    def recall_gdn(layer, x, q, k, v):
        g = gdn.naive_gdn_gate(layer.a_proj(x), layer.A_log, layer.dt_bias)
        assert_close(gdn.fused_gdn_gate(layer.a_proj(x), layer.A_log, layer.dt_bias), g)
        return gdn.naive_recurrent_gated_delta_rule(q, k, v, layer.b_proj(x).sigmoid(), g)[0]

    def recall_kda(layer, x, q, k, v):
        g = kda.naive_kda_gate(layer.f_proj(x).view(k.shape), layer.A_log, layer.dt_bias)
        return kda.naive_recurrent_kda(q, k, v, g, layer.b_proj(x).sigmoid())[0]

    sizes = {"hidden_size": 32, "head_dim": 16, "num_heads": 2, "conv_bias": True, "layer_idx": 0}
    check_layer(GatedDeltaNet(**sizes), recall_gdn, functional.silu)
    check_layer(KimiDeltaAttention(**sizes), recall_kda, torch.sigmoid)


class Cache(list):
    """As much of FLA's as a layer uses."""

    def update(self, **states):
        self[:] = [states]


def check_layer(layer, recall, activate):
    """Against FLA's torch references, with the parameters under the names of its checkpoints."""
    torch.manual_seed(0)
    layer.load_state_dict({n: 0.3 * torch.randn_like(t) for n, t in layer.state_dict().items()})
    weights = dict(layer.named_parameters())

    def follow_formulas(x):
        def convolve(name):
            weight, bias = weights[f"{name}_conv1d.weight"], weights[f"{name}_conv1d.bias"]
            rows = functional.pad(getattr(layer, f"{name}_proj")(x).mT, (3, 0))
            y = functional.conv1d(rows, weight, bias, groups=len(bias))
            return functional.silu(y).mT.unflatten(2, (2, -1))

        q, k = (functional.normalize(convolve(name), dim=3) for name in "qk")
        o = recall(layer, x, q, k, convolve("v"))
        o = functional.rms_norm(o, o.shape[3:], weights["o_norm.weight"], 1e-5)
        return layer.o_proj(o.flatten(2) * activate(layer.g_proj(x)))

    x = torch.randn(1, 24, 32)
    want = torch.cat([follow_formulas(part) for part in x.split([2, 22], 1)], 1)
    got = layer(x, cu_seqlens=torch.tensor([0, 2, 24]))[0]
    assert_close(got, want)
    mix = torch.randn_like(got)
    for ours, theirs in zip(
        *(torch.autograd.grad(y, [*weights.values()], mix) for y in (got, want)), strict=True
    ):
        assert_close(ours, theirs)

    cache = Cache()
    with torch.no_grad():
        pieces = x[:, 2:].split([20, 1, 1], 1)
        got = [layer.eval()(piece, past_key_values=cache, use_cache=True)[0] for piece in pieces]
    assert_close(torch.cat(got, 1), want[:, 2:])


if __name__ == "__main__":
    {"absent": absent, "present": present}[sys.argv[1]](*sys.argv[2:])
