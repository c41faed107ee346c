"""The ordinary ISA, on PTX that NVIDIA's compiler wrote."""

import ctypes
import functools
import itertools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
from emulator_bridge import TensorMap, launch

INPUTS = Path(__file__).parent / "Inputs"
# Targets from sm_100 on go through a newer LLVM, which emits different PTX.
TARGETS = ["sm_80", "sm_120"]

pytestmark = pytest.mark.skipif(shutil.which("nvcc") is None, reason="nvcc is not on the PATH")


def capture(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@functools.cache
def compile_ptx(name, target):
    architecture = target.replace("sm", "compute")
    if architecture not in capture("nvcc", "--list-gpu-arch").split():
        pytest.skip(f"this nvcc cannot compile for {target}")
    flags = [f"-arch={architecture}", "-fmad=false", "-lineinfo"]
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory) / "kernels.ptx"
        capture("nvcc", "-ptx", *flags, INPUTS / name, "-o", output)
        return output.read_text()


@pytest.fixture(scope="module")
def host_results(tmp_path_factory):
    """Two vectors of operands, and what the host makes of them."""
    torch.manual_seed(0)
    edges = [0, 1, -1, 2**7, 2**15, 2**31 - 1, 2**31, 2**32 - 1, -(2**63), 0x7F800000]
    pairs = torch.tensor(list(itertools.product(edges, edges)))
    noise = torch.randint(-(2**63), 2**63 - 1, (1000, 2))
    a, b = torch.cat([pairs, noise]).T.contiguous()
    expected = torch.zeros(len(a), 160, dtype=torch.int64)

    library = tmp_path_factory.mktemp("host") / "portable.so"
    flags = ["-shared", "-fPIC", "-ffp-contract=off", "-x", "c++"]
    capture("c++", *flags, INPUTS / "portable.cu", "-o", library)
    pointers = [ctypes.c_void_p(x.data_ptr()) for x in (a, b, expected)]
    ctypes.CDLL(str(library)).run(*pointers, len(a))
    return a, b, expected


@pytest.mark.parametrize("target", TARGETS)
def test_same_bits_as_the_host_compiler(target, host_results):
    a, b, expected = host_results
    ptx, results = compile_ptx("portable.cu", target), torch.zeros_like(expected)
    launch(target, ptx, "run", [a, b, results, len(a)], blocks=12, threads=100, seed=1)
    assert expected.any(0).sum() > 140
    assert (results != expected).any(0).nonzero().flatten().tolist() == []


def run_toolkit(target, kernel, *args, **config):
    launch(target, compile_ptx("toolkit.cu", target), kernel, args, **config)


@pytest.mark.parametrize("target", TARGETS)
def test_math_library(target):
    torch.manual_seed(0)
    x = torch.randn(1024) * 10 ** torch.linspace(-8, 12, 1024)
    x[:4] = torch.tensor([0, 1, torch.inf, torch.nan])
    y = torch.empty(13, len(x))
    run_toolkit(target, "math", x, y, blocks=8, threads=128)
    a = x.double()
    expected = [a.log1p(), a.exp(), a.log(), a.sin(), a.tanh(), a.erf(), a.rsqrt()]
    expected += [a.expm1(), a.sign() * a.abs() ** (1 / 3), a.atan(), a**1.5]
    expected += [a.exp(), a.cos()]
    # CUDA documents at most 4 ulp for these.
    torch.testing.assert_close(
        y, torch.stack(expected).float(), rtol=4 * 2**-23, atol=2**-148, equal_nan=True
    )


@pytest.mark.parametrize("target", TARGETS)
def test_narrowing(target):
    torch.manual_seed(0)
    x = torch.randn(2048) * 10 ** torch.linspace(-9, 6, 2048)
    dtypes = [torch.float16, torch.bfloat16, torch.float8_e4m3fn]
    f16, bf16, fp8 = (torch.empty(len(x), dtype=dtype) for dtype in dtypes)
    run_toolkit(target, "narrow", x, f16, bf16, fp8, blocks=8, threads=128)
    assert torch.equal(f16, x.half())
    assert torch.equal(bf16, x.bfloat16())
    assert torch.equal(fp8.float(), x.clamp(-448, 448).to(fp8.dtype).float())


def test_tf32_rounds_ties_away_from_zero():
    ulp = 2**-10
    x = 1 + ulp * torch.tensor([0.25, 0.5, 0.75, 1.5])
    x = torch.cat([x, -x])
    run_toolkit("sm_80", "roundToTf32", x, threads=8)
    assert "cvt.rna.tf32.f32" in compile_ptx("toolkit.cu", "sm_80")
    assert ((x - x.sign()) / ulp).tolist() == [0, 1, 1, 2, 0, -1, -1, -2]


@pytest.mark.parametrize("target", TARGETS)
def test_shuffles_within_segments(target):
    y = torch.empty(7, 32, dtype=torch.int32)
    run_toolkit(target, "shuffle", y)
    lanes = range(32)
    assert y.tolist() == [
        [i // 8 * 8 + (3 * i + 1) % 8 for i in lanes],
        [i - 3 if i % 16 >= 3 else i for i in lanes],
        [i + 2 if i % 4 < 2 else i for i in lanes],
        [i ^ 5 for i in lanes],
        [sum(1 << i for i in lanes[::3])] * 32,
        [5] * 32,
        [-1, sum(lanes[1::2])] * 16,
    ]


@pytest.mark.parametrize("target", TARGETS)
def test_a_short_source_is_filled_with_zeros(target):
    x = torch.arange(1, 257, dtype=torch.int32).reshape(64, 4)
    y = torch.empty_like(x)
    run_toolkit(target, "copyWithZeroFill", x, y, threads=64, seed=1)
    assert torch.equal(y, x.flip(0) * torch.tensor([1, 0, 0, 0], dtype=torch.int32))


def test_barriers_and_bulk_copies():
    ptx = compile_ptx("hopper.cu", "sm_90")
    forms = ["cp.async.bulk.shared::cluster", "cp.async.bulk.global", "mbarrier.expect_tx"]
    assert [form for form in forms if form not in ptx] == []
    source = torch.arange(32 * 64, dtype=torch.int32).view(32, 64)
    bias = 10_000 * torch.arange(32 * 32, dtype=torch.int32).view(32, 32)
    tensor_map = TensorMap(source, type=3, box=(32, 32), swizzle=3)
    for seed in range(6):
        result = torch.zeros(2, 32, 32, dtype=torch.int32)
        launch("sm_90a", ptx, "transpose", [tensor_map, bias, result], threads=96, seed=seed)
        assert torch.equal(result, source.T.reshape(2, 32, 32) + bias)
