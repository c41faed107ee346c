"""`compat.install`, and the modules and helpers that model code imports with the operators."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from harness import ROOT, relative_error
from test_peers import PEERS, needs_fla
from torch.nn import functional

from gdnjit.compat import fla
from gdnjit.compat.causal_conv1d import causal_conv1d_varlen_states

LAYERS = ROOT / ".venv/fla-layers/fla/layers"


def run_script(*arguments, path=()):
    folders = [*path, ROOT / "test/python", os.environ.get("PYTHONPATH")]
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("with_installed.py"), *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, folders)))},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.skipif(
    bool(find_spec("fla") or find_spec("causal_conv1d")), reason="a peer is installed"
)
def test_transformers_runs_on_gdnjit_without_the_real_packages():
    run_script("absent")


@needs_fla
@pytest.mark.skipif(not LAYERS.is_dir(), reason="scripts/test.sh has not filled .venv/fla-layers")
def test_flas_own_layers_run_on_gdnjit(tmp_path):
    # The real causal-conv1d cannot be installed without nvcc.
    (package := tmp_path / "causal_conv1d").mkdir()
    (package / "other.py").write_text("def alias(): pass")
    (package / "__init__.py").write_text(
        "from .other import alias as causal_conv1d_fn\ndef causal_conv1d_ref(): return 'theirs'"
    )
    run_script("present", LAYERS, path=[tmp_path, PEERS])


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


@pytest.mark.parametrize("activation", ["swish", "sigmoid"])
def test_the_norm_with_every_option(activation):
    (x, g, residual), (weight, bias) = draw(3, 2, 5, 32), draw(2, 32)
    gate = torch.sigmoid(g) * (g if activation == "swish" else 1)
    normed = functional.rms_norm(x + residual, [32], weight, 0.5)
    y, total = fla.rms_norm_gated(
        x, g.flatten(0, 1), weight, bias, activation, residual, True, eps=0.5
    )
    assert relative_error(y, (normed + bias) * gate) < 1e-6
    assert torch.equal(total, x + residual)

    module = fla.FusedRMSNormGated(32, elementwise_affine=False, activation=activation)
    assert not module.state_dict()
    assert relative_error(module(x, g), functional.rms_norm(x, [32], eps=1e-5) * gate) < 1e-6


def test_the_types_of_the_norms_results():
    x, g = draw(2, 5, 32).bfloat16()
    for residual, in_fp32, kept in [(None, False, x), (None, True, x.float()), (x, True, 2 * x)]:
        y, total = fla.FusedRMSNormGated(32)(x, g, residual, True, in_fp32)
        assert (y.dtype, total.dtype) == (x.dtype, kept.dtype)
        assert torch.equal(total, kept)


@torch.no_grad()
def test_the_short_convolution_steps_in_place():
    conv, x = fla.ShortConvolution(16, 4, bias=True), draw(3, 6, 16)
    assert {name: list(t.shape) for name, t in conv.state_dict().items()} == {
        "weight": [16, 1, 4],
        "bias": [16],
    }
    want = functional.silu(torch.nn.Conv1d.forward(conv, x.mT))[..., :6].mT
    first, cache = conv.step(x[:, :1], None, None, True)
    middle, cache = conv(x[:, 1:4], cache=cache, output_final_state=True)
    batched, nothing = conv(x[:, 4:5], cache=cache)
    packed, same = conv(x[None, :, 5], None, None, cache, True, torch.arange(4))
    assert nothing is None
    assert same is cache
    assert relative_error(torch.cat([first, middle, batched, packed[0, :, None]], 1), want) < 1e-6
    assert torch.equal(cache, x[:, 2:].mT)

    mask = torch.arange(6).expand(3, -1) >= 2
    assert torch.equal(conv(x, mask=mask)[0][:, 2:], conv(x[:, 2:])[0])


def test_the_gates():
    g, A_log, dt_bias = draw(5, 2, 3), draw(2), draw(6)
    x, rate = g + dt_bias.view(2, 3), A_log.exp()[:, None]
    want = -rate * x.exp().log1p()
    torch.testing.assert_close(fla.fused_kda_gate(g, A_log, dt_bias), want)
    as_kimi_calls = fla.fused_kda_gate(g.flatten(1), A_log.view(1, 1, 2, 1), 3, g_bias=dt_bias)
    torch.testing.assert_close(as_kimi_calls, want)
    torch.testing.assert_close(
        fla.fused_kda_gate(g, A_log, dt_bias, -5), -5 / (1 + (-rate * x).exp())
    )
    torch.testing.assert_close(fla.fused_gdn_gate(g[..., 0], A_log, dt_bias[::3]), want[..., 0])
    torch.testing.assert_close(fla.fused_beta_sigmoid(g.half(), 2), 2 * g.half().float().sigmoid())


def test_the_states_of_a_packed_row():
    x = torch.arange(1.0, 8)[:, None].expand(-1, 2)
    states = causal_conv1d_varlen_states(x, torch.tensor([0, 4, 4, 6]), 3)
    assert states[:, 1].tolist() == [[2, 3, 4], [0, 0, 0], [0, 5, 6]]
    assert causal_conv1d_varlen_states(x[:0], torch.tensor([0, 0]), 1).tolist() == [[[0], [0]]]


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("A_log", lambda x: fla.fused_kda_gate(x, x[0, 0])),
        ("dt_bias", lambda x: fla.fused_kda_gate(x, None, x[0].T)),
        ("g_bias", lambda x: fla.fused_kda_gate(x, g_bias=x[0])),
        ("lower_bound", lambda x: fla.fused_kda_gate(x, lower_bound=0)),
        ("A_log", lambda x: fla.fused_gdn_gate(x, x[0, 0, :1])),
        ("residual", lambda x: fla.rms_norm_gated(x, x, None, None, residual=x[0])),
        ("bias", lambda x: fla.rms_norm_gated(x, x, None, x[0, 0, :1])),
        ("activation", lambda x: fla.FusedRMSNormGated(32, activation="gelu")),
        ("activation", lambda x: fla.ShortConvolution(32, 4, activation="gelu")),
        ("mask", lambda x: fla.ShortConvolution(32, 4)(x, mask=x[:, :1, 0])),
        ("cu_seqlens", lambda x: causal_conv1d_varlen_states(x[0], torch.tensor([0, 3]), 2)),
    ],
)
def test_a_wrong_argument_is_named(name, call):
    with pytest.raises(ValueError, match=f"'{name}'"):
        call(draw(1, 2, 32))
