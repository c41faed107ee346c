"""Shuffles, atomics and scalar arithmetic, on PTX that Triton wrote."""

import re

import pytest
import torch
import triton
import triton.language as tl
from triton_ptx import compile_kernel

TARGETS = ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"]


@triton.jit
def sums(x, totals, prefixes, ROWS: tl.constexpr, COLS: tl.constexpr):
    at = tl.arange(0, ROWS)[:, None] * COLS + tl.arange(0, COLS)[None, :]
    values = tl.load(x + at)
    tl.store(totals + tl.arange(0, ROWS), tl.sum(values, 1))
    tl.store(prefixes + at, tl.cumsum(values, 1))


@pytest.mark.parametrize(("rows", "cols", "warps"), [(4, 512, 1), (2, 2048, 4)])
def test_shuffles(rows, cols, warps):
    torch.manual_seed(0)
    x = torch.randint(-99, 100, (rows, cols)).float()
    totals, prefixes = torch.empty(rows), torch.empty_like(x)
    kernel = compile_kernel(sums, "sm_80", x, totals, prefixes, warps=warps, ROWS=rows, COLS=cols)
    assert kernel.uses("shfl.sync.bfly")
    assert kernel.uses("shfl.sync.up")
    assert warps > 1 or kernel.uses("shfl.sync.idx")
    kernel.run(seed=1)
    assert torch.equal(totals, x.sum(1))
    assert torch.equal(prefixes, x.cumsum(1))


@triton.jit
def add_rows(x, total, COLS: tl.constexpr):
    cols = tl.arange(0, COLS)
    row = tl.load(x + tl.program_id(0) * COLS + cols)
    tl.atomic_add(total + cols, row, sem="relaxed")


@pytest.mark.parametrize("opcode", ["atom", "red"])
def test_atomic_sums_depend_on_the_schedule(opcode):
    torch.manual_seed(0)
    x, total = torch.randn(50, 128), torch.empty(128)
    kernel = compile_kernel(add_rows, "sm_80", x, total, COLS=128)
    if opcode == "red":
        # Compilers leave it to ptxas to drop an unused result.
        kernel.ptx = re.sub(r"atom\.\S+ %r\d+,", "red.global.add.f32", kernel.ptx)
    assert kernel.uses(f"{opcode}.global*add.f32")

    def run(seed):
        total.zero_()
        kernel.run(blocks=len(x), seed=seed)
        return total.clone()

    assert torch.equal(run(0), sum(x))
    assert torch.equal(run(1), run(1))
    assert not torch.equal(run(1), run(0))
    assert (run(1) - x.double().sum(0)).abs().max() < 1e-5


@triton.jit
def softmax(x, y, cols, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = tl.program_id(0) * cols
    values = tl.load(x + row + at, at < cols, -float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values))
    tl.store(y + row + at, weights / tl.sum(weights), at < cols)


@pytest.mark.parametrize("target", TARGETS)
def test_softmax(target):
    torch.manual_seed(0)
    x = torch.randn(3, 1000).bfloat16()
    y = torch.empty(x.shape)
    compile_kernel(softmax, target, x, y, 1000, WIDTH=1024).run(blocks=3, seed=2)
    torch.testing.assert_close(y.double(), x.double().softmax(1), rtol=2e-6, atol=0)


@triton.jit
def arithmetic(x, y, out, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    a, b = tl.load(x + at), tl.load(y + at)
    tl.store(out + at, a + b)
    tl.store(out + SIZE + at, a * b)
    tl.store(out + 2 * SIZE + at, tl.where(a < b, a - b, tl.abs(b)))
    tl.store(out + 3 * SIZE + at, tl.maximum(a, b, tl.PropagateNan.ALL))


@pytest.mark.parametrize("target", ["sm_80", "sm_100"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_arithmetic_on_arbitrary_bits(target, dtype):
    torch.manual_seed(0)
    size = 1024
    bits = torch.randint(0, 256, (2, size * dtype.itemsize), dtype=torch.uint8)
    a, b = bits.view(dtype)
    out = torch.empty(4, size, dtype=dtype)
    compile_kernel(arithmetic, target, a, b, out, SIZE=size).run()
    expected = [a + b, a * b, torch.where(a < b, a - b, b.abs()), torch.maximum(a, b)]
    torch.testing.assert_close(out, torch.stack(expected), rtol=0, atol=0, equal_nan=True)
