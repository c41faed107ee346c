"""What users have written or stored keeps working. A failure here breaks them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import LIMITS, ROOT, relative_error
from programs import BF16, F32, boundaries, round_limbs_ir

FROZEN = Path(__file__).with_name("frozen")
RANDOM = ("--random", "--seq-lens", "150,150")
#: The others have a test of their own below.
WITH_A_REFERENCE = [
    path.name
    for path in sorted(FROZEN.glob("*.mlir"))
    if not path.name.startswith(("tile_", "limbs", "model"))
]


@pytest.mark.parametrize("name", WITH_A_REFERENCE)
def test_gdn_ops(gdn, name):
    device = "emu:sm_90a" if name.startswith("gpu_") else "cpu"
    report = gdn.json("run", FROZEN / name, "--device", device, *RANDOM, "--check")
    assert report["check"]["passed"]


def test_limbs(gdn):
    gdn("run", FROZEN / "limbs.mlir", "--device", "cpu", *RANDOM, "--outputs", "out.safetensors")
    sums = torch.cat(list(gdn.read_outputs().values()))
    assert sums.shape == (33,)
    assert sums.isfinite().all() and sums.all()


def test_limbs_of_a_norm(gdn):
    files = ["--outputs", "out.safetensors"]
    gdn("run", FROZEN / "limbs_norm.mlir", "--device", "cpu", *RANDOM, *files)
    rounded, direct = gdn.read_outputs().values()
    assert rounded.all()
    assert torch.equal(rounded, direct)


def test_tile_math(gdn):
    torch.manual_seed(0)
    x, n = torch.randn(16, 16) / 4, torch.arange(16, dtype=torch.int32)
    got = gdn.run(FROZEN / "tile_math.mlir", {"x": x, "scale": torch.tensor(0.5)})

    inverse = (torch.eye(16) + x.tril(-1)).inverse()
    want = inverse @ x.T + 0.5 * x.sum(1).cumsum(0)[:, None] + x.amax(0)
    assert relative_error(got["matrices"], want) < LIMITS[F32]

    pair = torch.stack([x[0].abs().log1p(), x[0].sigmoid().sqrt()])
    gap = pair.amin(0) / pair.amax(0) - x[0].to(BF16)
    assert relative_error(got["floats"], torch.where(x[0] > 0, gap * gap, gap)) < LIMITS[F32]

    third, rest = n * n // 3, n * n % 3
    most = (((((third << 3 | rest) ^ n) & n * n) - third) >> 3).minimum(n).maximum(rest)
    zeros = torch.tensor([32 - number.bit_length() for number in range(16)])
    want = most + zeros + (n.float().view(torch.int32) >> 3) + (n < 3)
    assert got["integers"].tolist() == want.tolist()


def test_tile_decayed(gdn):
    torch.manual_seed(0)
    x, g = torch.randn(16, 16), -0.2 * torch.rand(16, 16)
    got = gdn.run(FROZEN / "tile_decayed.mlir", {"x": x, "g": g})

    decays = g.requires_grad_().cumsum(0).exp()
    want = ((x * decays) @ (x / decays).T).tril()
    assert relative_error(got["products"], want.detach()) < LIMITS[F32]
    assert relative_error(got["dg"], torch.autograd.grad(want, g, want)[0]) < LIMITS[F32]


@pytest.mark.parametrize("position", [4, 5])
def test_tile_fields(gdn, position):
    header, numbers = torch.tensor([7, 4, 5, 0], dtype=torch.int32), torch.arange(16.0)
    slots = torch.zeros(1, dtype=torch.int32)
    pool = torch.cat([header.view(torch.uint8), numbers.view(torch.uint8)])[None]
    inputs = {"pool": pool, "slots": slots, "positions": slots + position}
    got = gdn.run(FROZEN / "tile_fields.mlir", inputs)

    some = torch.cat([numbers[3:8], torch.zeros(11)])
    assert relative_error(got["y"], some.exp2() if position == 5 else some) < LIMITS[F32]


def test_tile_sequences(gdn):
    x = torch.arange(25.0 * 16).reshape(25, 16)
    integers = {"slots": [2, -1, 0], "counts": [3, 1, 9], "spans": [[1, 4]]}
    inputs = {name: torch.tensor(value, dtype=torch.int32) for name, value in integers.items()}
    inputs |= {"x": x, "cu_seqlens": boundaries(18, 2, 5, dtype=torch.int64)}
    inputs |= {"pool": torch.ones(3, 16), "totals": torch.zeros(16, 16)}
    got = gdn.run(FROZEN / "tile_sequences.mlir", inputs)

    assert torch.equal(got["pool"], torch.stack([x[20:].sum(0), torch.ones(16), x[:3].sum(0)]))
    rows = torch.tensor([*range(16), 0, 1, 0, 1, *range(5)])
    assert torch.equal(got["totals"], torch.zeros(16, 16).index_add(0, rows, x))


@pytest.mark.parametrize("schedule", ["mma", "wgmma"])
@pytest.mark.parametrize("name", ["tile_roles.mlir", "tile_hints.mlir"])
def test_tile_attributes(gdn, name, schedule):
    torch.manual_seed(0)
    x = torch.randn(2, 64, 64).to(BF16)
    inputs, flags = {"x": x.flatten(0, 1)}, ["--schedule", schedule]
    got = gdn.run(FROZEN / name, inputs, "emu:sm_90a", flags)
    assert relative_error(got["y"], x.double().matrix_power(3).flatten(0, 1)) < LIMITS[BF16]


def test_tile_mirror(gdn):
    torch.manual_seed(0)
    x = torch.randn(16, 32)
    got = gdn.run(FROZEN / "tile_mirror.mlir", {"x": x})
    assert relative_error(got["y"], x.double() @ x.double().T @ x.double()) < LIMITS[F32]


def test_a_model_is_counted(gdn):
    report = gdn.json("flops", FROZEN / "model.mlir", "--seq-lens", "10,7", "--images", "4x8")
    pairs, patches = 10 * 11 // 2 + 7 * 8 // 2, 2 * 4
    attention, tower = 4 * 2 * 8 * pairs, 2 * 12 * 16 * patches
    assert report["breakdown"] == {"vision_linear/patch_embed": tower}
    assert report["training_total"] == 3 * attention + tower


def test_stored_limbs_keep_their_value(gdn):
    """`gdn run` wrote them, as the gradient of a bias: six tokens of (channel - 8) / 4."""
    files = ["--inputs", FROZEN / "limbs.safetensors", "--outputs", "out.safetensors"]
    gdn("run", gdn.write_program(round_limbs_ir(F32)), "--device", "cpu", *files)
    assert torch.equal(gdn.read_outputs()["sum"], 1.5 * (torch.arange(16) - 8))


def test_stored_benchmark_results_are_drawn(tmp_path):
    chart = tmp_path / "chart.svg"
    script = ROOT / "benchmarks/peers/chart.py"
    subprocess.run([sys.executable, script, FROZEN / "benchmark.json", chart], check=True)
    assert "gdnjit nondet" in chart.read_text()
