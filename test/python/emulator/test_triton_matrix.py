"""Matrix, copy and barrier instructions, on PTX that Triton wrote.

Triton's output is known to be right on hardware, so these tests check the
emulator's reading of the ISA against something other than our own back end.
Inputs are small integers, which makes every product exact in any order.
"""

import re

import pytest
import torch
import triton
import triton.language as tl
from emulator_bridge import Fault
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton_ptx import compile_kernel

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32


@triton.jit
def matmul(
    a,
    b,
    c,
    k,
    SIZE: tl.constexpr,
    STEP: tl.constexpr,
    ORDER: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """ORDER has a letter for each of a, b and c: "t" if it is stored transposed."""
    rows, cols = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, k, STEP):
        across = start + tl.arange(0, STEP)[None, :]
        down = start + tl.arange(0, STEP)[:, None]
        at_a = across * SIZE + rows if ORDER[0] == "t" else rows * k + across
        at_b = cols * k + down if ORDER[1] == "t" else down * SIZE + cols
        left = tl.load(a + at_a, across < k, 0.0)
        right = tl.load(b + at_b, down < k, 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(c + (cols * SIZE + rows if ORDER[2] == "t" else rows * SIZE + cols), total)


# No step of 32 divides it, so the last copies fill with zeros and point outside
# their buffers.
DEPTH = 80


def make_operands(dtype, size):
    generator = torch.Generator().manual_seed(size)
    a = torch.randint(-1, 2, (size, DEPTH), generator=generator)
    b = torch.randint(-3, 4, (DEPTH, size), generator=generator)
    return a.to(dtype), b.to(dtype)


def compile_matmul(target, a, b, order="nnn", step=32, warps=4, precision="tf32"):
    """Returns the kernel and a view of its result."""
    c = torch.empty(len(a), len(a), dtype=a.dtype)
    stored = [
        x.T.contiguous() if letter == "t" else x for x, letter in zip((a, b, c), order, strict=True)
    ]
    kernel = compile_kernel(
        matmul,
        target,
        *stored,
        DEPTH,
        warps=warps,
        SIZE=len(a),
        STEP=step,
        ORDER=order,
        PRECISION=precision,
    )
    return kernel, stored[2].T if order[2] == "t" else stored[2]


MMA_BF16 = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
MMA_F16 = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
MMA_TF32 = "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
PIPELINE = ["cp.async.commit_group", "cp.async.wait_group", "bar.sync*0;"]


def ldmatrix(form):
    return f"ldmatrix.sync.aligned.m8n8.{form}.shared"


def stmatrix(form):
    return f"stmatrix.sync.aligned.m8n8.{form}.shared"


def copy(level, size):
    """A cp.async whose source size is in a register."""
    return f"cp.async.{level}.shared.global*, {size:#x}, %r"


@pytest.mark.parametrize(
    ("target", "dtype", "size", "order", "step", "warps", "forms"),
    [
        ("sm_80", BF16, 64, "nnn", 32, 4, [MMA_BF16, copy("cg", 16), *PIPELINE]),
        ("sm_80", BF16, 64, "ntn", 32, 4, [MMA_BF16, ldmatrix("x4")]),
        ("sm_80", BF16, 64, "tnn", 32, 4, [MMA_BF16, ldmatrix("x4.trans")]),
        ("sm_80", F16, 64, "ttn", 32, 4, [MMA_F16, ldmatrix("x4.trans")]),
        ("sm_80", F16, 16, "nnt", 16, 2, [copy("ca", 8), "bar.warp.sync"]),
        ("sm_80", F32, 32, "nnn", 32, 4, [MMA_TF32]),
        ("sm_80", F32, 32, "ntn", 32, 4, [MMA_TF32, ldmatrix("x4")]),
        ("sm_86", BF16, 16, "nnn", 16, 4, [copy("ca", 4), ldmatrix("x2.trans")]),
        ("sm_86", BF16, 16, "nnn", 32, 4, [copy("ca", 8)]),
        ("sm_89", BF16, 16, "ntn", 16, 4, [ldmatrix("x2")]),
        # From 64 rows on, Triton uses wgmma on sm_90a and tcgen05 on sm_100.
        ("sm_90a", BF16, 32, "nnn", 32, 2, [MMA_BF16, stmatrix("x4")]),
        ("sm_90a", BF16, 16, "nnt", 16, 1, [MMA_BF16, stmatrix("x4.trans")]),
        ("sm_100", F16, 32, "nnt", 32, 4, [MMA_F16, stmatrix("x4")]),
        ("sm_120", F16, 64, "nnt", 32, 4, [MMA_F16, stmatrix("x4.trans")]),
        ("sm_120", F16, 16, "nnn", 16, 4, [ldmatrix("x1"), stmatrix("x2")]),
        ("sm_120", F16, 16, "nnt", 16, 4, [stmatrix("x2.trans")]),
    ],
)
def test_matmul(target, dtype, size, order, step, warps, forms):
    a, b = make_operands(dtype, size)
    kernel, c = compile_matmul(target, a, b, order, step, warps)
    assert [form for form in forms if not kernel.uses(form)] == []
    for seed in range(4):
        c.fill_(torch.nan)
        counters = kernel.run(seed=seed)
        assert torch.equal(c.float(), a.float() @ b.float())
    assert counters.global_bytes_read == a.nbytes + b.nbytes
    assert counters.global_bytes_written == c.nbytes


def test_counts_of_a_swizzled_matmul():
    kernel, _ = compile_matmul("sm_80", *make_operands(BF16, 64))
    counters = kernel.run()
    assert counters.tensor_core_flops == 2 * 64 * 64 * 96
    assert counters.bank_conflicts == 0
    assert list(counters.global_reads_by_width) == [0, 0, 0, 0, 64 * DEPTH // 4, 0]


def test_tf32_keeps_eleven_bits_and_three_passes_keep_all():
    torch.manual_seed(0)
    a, b = torch.randn(32, DEPTH), torch.randn(DEPTH, 32)
    exact = a.double() @ b.double()

    kernel, c = compile_matmul("sm_80", a, b, precision="tf32")
    kernel.run()
    cut_a, cut_b = ((x.view(torch.int32) & -8192).view(F32).double() for x in (a, b))
    assert (c - cut_a @ cut_b).abs().max() < 2e-5
    assert (c - exact).abs().max() > 1e-3

    kernel, c = compile_matmul("sm_80", a, b, precision="tf32x3")
    assert kernel.uses("cvt.rna.tf32.f32")
    kernel.run()
    assert (c - exact).abs().max() < 2e-5


@gluon.jit
def transpose_tile(source, result):
    """Reads an 8x8 tile from shared memory against the order it is stored in."""
    layout: gl.constexpr = gl.BlockedLayout([1, 2], [8, 4], [1, 1], [1, 0])
    rows = gl.arange(0, 8, gl.SliceLayout(1, layout))[:, None]
    cols = gl.arange(0, 8, gl.SliceLayout(0, layout))[None, :]
    shared = gl.allocate_shared_memory(
        gl.float16,
        [8, 8],
        gl.SwizzledSharedLayout(1, 1, 1, [1, 0]),
        gl.load(source + rows * 8 + cols),
    )
    gl.store(result + rows * 8 + cols, shared.permute((1, 0)).load(layout))


def test_single_transposed_tile():
    source = torch.arange(64, dtype=F16).reshape(8, 8)
    result = torch.empty_like(source)
    kernel = compile_kernel(transpose_tile, "sm_80", source, result, warps=1)
    assert kernel.uses(ldmatrix("x1.trans"))
    kernel.run()
    assert torch.equal(result, source.T)


@pytest.mark.parametrize(
    ("warps", "pattern", "replacement", "report"),
    [
        (4, r"cp\.async\.wait_group\s+\d+;", "", "has not been waited for"),
        (4, r"wait_group\s+2;", "wait_group 3;", "has not been waited for"),
        (4, r"cp\.async\.commit_group;", "", "has not been waited for"),
        (4, r"bar\.sync\s+0;", "", "has not been waited for|a race"),
        (1, r"bar\.warp\.sync\s+-1;", "", "a race"),
        (4, r"0x10, %r\d+;", "0x10;", "out of bounds"),
    ],
)
def test_a_broken_matmul_is_reported(warps, pattern, replacement, report):
    kernel, _ = compile_matmul("sm_80", *make_operands(BF16, 32), warps=warps)
    kernel.run()
    kernel.ptx, count = re.subn(pattern, replacement, kernel.ptx)
    assert count > 0
    with pytest.raises(Fault, match=report):
        kernel.run()
