"""The programs of examples/, and ops chained through views."""

import pytest
import recurrence
import torch
from harness import EXAMPLES, LIMITS, relative_error
from programs import BF16, F32, boundaries

MIXER = EXAMPLES / "qwen35_mixer.mlir"


def test_mixer(gdn, device):
    torch.manual_seed(0)
    x = {
        "x": torch.randn(1, 75, 6144).to(BF16),
        "conv_weight": (torch.randn(6144, 4) / 2).to(BF16),
        "a": torch.randn(1, 75, 16).to(BF16),
        "b": torch.randn(1, 75, 16).to(BF16),
        "A_log": torch.linspace(-6, 2.7, 16),
        "dt_bias": torch.randn(16),
        "cu_seqlens": boundaries(66, 0, 7),
    }
    mixed = recurrence.conv(x["x"], x["conv_weight"], cu_seqlens=x["cu_seqlens"], silu=True)["y"]
    want = recurrence.delta_rule(
        *mixed.to(BF16).view(1, 75, 3, 16, 128).unbind(2),
        x["a"],
        x["b"],
        a_log=x["A_log"],
        dt_bias=x["dt_bias"],
        cu_seqlens=x["cu_seqlens"],
        qk_l2norm=True,
        beta_sigmoid=True,
    )
    gdn.check(MIXER, x, want, LIMITS[BF16], device)


def test_mixer_workspace_is_linear_in_tokens(gdn):
    def workspace(tokens):
        report = gdn.json("run", MIXER, "--device", "cpu", "--random", "--seq-lens", tokens)
        return report["workspace_bytes"]

    small, medium, large = workspace(64), workspace(128), workspace(512)
    assert medium > small
    assert large - small == 7 * (medium - small)


@pytest.mark.parametrize("rows", [0, 1, 63, 64, 65, 200])
def test_tile_matmul(gdn, device, rows):
    torch.manual_seed(0)
    a, b = torch.randn(rows, 256).to(BF16), torch.randn(256, 384).to(BF16)
    got = gdn.run(EXAMPLES / "tile_matmul.mlir", {"a": a, "b": b}, device)["c"]
    # Products of bf16 are exact in f32, so only the sum's rounding is left.
    assert relative_error(got, a.double() @ b.double()) <= 1e-6


@pytest.mark.parametrize("rows", [0, 1, 31, 32, 33, 200])
def test_tile_rmsnorm(gdn, device, rows):
    torch.manual_seed(0)
    x, weight = torch.randn(rows, 128).to(BF16), torch.randn(128)
    got = gdn.run(EXAMPLES / "tile_rmsnorm.mlir", {"x": x, "weight": weight}, device)["y"]
    want = torch.nn.functional.rms_norm(x.double(), [128], weight.double(), eps=1e-6)
    # One rounding to the 8 bits of bf16, in every single value.
    torch.testing.assert_close(got.double(), want, rtol=2**-8 + 1e-5, atol=0)


# q, k and v lie in one projection: q at an odd offset, and k and v interleaved. The gate and
# beta are two columns of one tensor, the boundaries come after a header, and the output's heads
# are merged.
VIEWS = """
!fused = tensor<1x?x101xf32>
!flat = tensor<1x?x32xf32>
!heads = tensor<1x?x2x16xf32>
!scalars = tensor<1x?x2xf32>
func.func @views(%qkv: !fused {tile.name = "qkv"}, %gb: tensor<1x?x2x2xf32> {tile.name = "gb"},
                 %table: tensor<?xi64> {tile.name = "table"}) -> (!flat {tile.name = "o"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %t = tensor.dim %qkv, %c1 : !fused
  %qf = tensor.extract_slice %qkv[0, 0, 3] [1, %t, 32] [1, 1, 1] : !fused to !flat
  %kf = tensor.extract_slice %qkv[0, 0, 36] [1, %t, 32] [1, 1, 2] : !fused to !flat
  %vf = tensor.extract_slice %qkv[0, 0, 37] [1, %t, 32] [1, 1, 2] : !fused to !flat
  %q = tensor.expand_shape %qf [[0], [1], [2, 3]] output_shape [1, %t, 2, 16] : !flat into !heads
  %k = tensor.expand_shape %kf [[0], [1], [2, 3]] output_shape [1, %t, 2, 16] : !flat into !heads
  %v = tensor.expand_shape %vf [[0], [1], [2, 3]] output_shape [1, %t, 2, 16] : !flat into !heads
  %g = tensor.extract_slice %gb[0, 0, 0, 0] [1, %t, 2, 1] [1, 1, 1, 1]
      : tensor<1x?x2x2xf32> to !scalars
  %beta = tensor.extract_slice %gb[0, 0, 0, 1] [1, %t, 2, 1] [1, 1, 1, 1]
      : tensor<1x?x2x2xf32> to !scalars
  %entries = tensor.dim %table, %c0 : tensor<?xi64>
  %edges = arith.subi %entries, %c1 : index
  %cu = tensor.extract_slice %table[1] [%edges] [1] : tensor<?xi64> to tensor<?xi64>
  %scale = arith.constant 0.5 : f32
  %o = gdn.chunk_gated_delta_rule #gdn.determinism<det> %q, %k, %v, %g, %beta
      scale(%scale) cu_seqlens(%cu : tensor<?xi64>)
      : !heads, !heads, !heads, !scalars, !scalars -> !heads
  %merged = tensor.collapse_shape %o [[0], [1], [2, 3]] : !heads into !flat
  return %merged : !flat
}
"""


def test_views_are_read_in_place(gdn, device):
    torch.manual_seed(0)
    qkv = torch.full((1, 100, 101), torch.nan)
    q, k, v = (
        qkv[..., columns].unflatten(2, (2, 16)).normal_(std=0.2)
        for columns in (slice(3, 35), slice(36, 100, 2), slice(37, 101, 2))
    )
    g, beta = -0.04 * torch.rand(1, 100, 2), torch.rand(1, 100, 2)
    table = torch.tensor([-7, 0, 70, 100])
    want = recurrence.delta_rule(q, k, v, g, beta, torch.tensor(0.5), cu_seqlens=table[1:])
    inputs = {"qkv": qkv, "gb": torch.stack([g, beta], dim=3), "table": table}
    gdn.check(VIEWS, inputs, {"o": want["o"].flatten(2)}, LIMITS[F32], device)


def test_random_inputs_are_found_through_views(gdn):
    report = gdn.json("run", gdn.write_program(VIEWS), "--random", "--seq-lens", "300,9", "--check")
    assert report["results"]["o"]["shape"] == [1, 309, 32]
    assert 0 < report["check"]["results"]["o"]["error"] <= LIMITS[F32]
