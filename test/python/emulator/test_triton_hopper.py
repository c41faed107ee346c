"""wgmma, bulk copies, mbarriers and warp roles, on PTX that Triton wrote for sm_90a.

Inputs are small integers, which makes every product exact in any order. A swizzle that a bulk
copy and a wgmma misread alike would cancel, so each is also tested against Triton's own loads
and stores, whose addresses Triton computes.
"""

import dataclasses
import re

import pytest
import torch
import triton
import triton.language as tl
from emulator_bridge import Fault
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import mbarrier as ampere_mbarrier
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from triton_ptx import Descriptor, compile_kernel

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
SEEDS = range(6)


def make_integers(*shape, dtype=BF16, bound=2):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-bound, bound + 1, shape, generator=generator).to(dtype)


def make_layout(swizzle, tensor, transposed=False):
    return gl.NVMMASharedLayout(swizzle, 8 * tensor.itemsize, tensor.dim(), transposed)


def check_runs(kernel, result, expected, forms=(), blocks=1):
    assert [form for form in forms if not kernel.uses(form)] == []
    for seed in SEEDS:
        result.fill_(torch.nan)
        counters = kernel.run(blocks, seed)
        assert torch.equal(result, expected.to(result.dtype))
    return counters


def check_breaks(kernel, pattern, replacement, message):
    broken, count = re.subn(pattern, replacement, kernel.ptx)
    assert count > 0
    for seed in SEEDS:
        with pytest.raises(Fault, match=message):
            dataclasses.replace(kernel, ptx=broken).run(seed=seed)


@gluon.jit
def get_offsets(ROWS: gl.constexpr, COLS: gl.constexpr, layout: gl.constexpr):
    rows = gl.arange(0, ROWS, gl.SliceLayout(1, layout))
    cols = gl.arange(0, COLS, gl.SliceLayout(0, layout))
    return rows[:, None] * COLS + cols[None, :]


@gluon.jit
def product(
    a,
    b,
    c,
    M: gl.constexpr,
    N: gl.constexpr,
    K: gl.constexpr,
    A_LAYOUT: gl.constexpr,
    B_LAYOUT: gl.constexpr,
):
    """The threads write the operands to shared memory; A stays in registers if it has no layout."""
    bits: gl.constexpr = a.dtype.element_ty.primitive_bitwidth
    plain: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [gl.num_warps(), 1], [1, 0])
    sums: gl.constexpr = gl.NVMMADistributedLayout(
        [3, 0], [gl.num_warps(), 1], [16, N, 256 // bits]
    )
    if A_LAYOUT is None:
        left = gl.load(a + get_offsets(M, K, gl.DotOperandLayout(0, sums, 32 // bits)))
    else:
        values = gl.load(a + get_offsets(M, K, plain))
        left = gl.allocate_shared_memory(values.dtype, [M, K], A_LAYOUT, values)
    values = gl.load(b + get_offsets(K, N, plain))
    right = gl.allocate_shared_memory(values.dtype, [K, N], B_LAYOUT, values)
    hopper.fence_async_shared()
    gl.barrier()
    stale = gl.full([M, N], 7.0, gl.float32, sums)
    total = hopper.warpgroup_mma(left, right, stale, use_acc=False)
    gl.store(c + get_offsets(M, N, sums), total)


def compile_product(dtype, n, swizzle, a_major, b_major, m=64):
    k = 128 if dtype != F32 else 64
    a, b, c = make_integers(m, k, dtype=dtype), make_integers(k, n, dtype=dtype), torch.empty(m, n)
    a_layout = make_layout(swizzle, a, a_major == "m") if a_major else None
    b_layout = make_layout(swizzle, b, b_major == "k")
    kernel = compile_kernel(
        product,
        "sm_90a",
        a,
        b,
        c,
        warps=m // 16,
        M=m,
        N=n,
        K=k,
        A_LAYOUT=a_layout,
        B_LAYOUT=b_layout,
    )
    return kernel, c, a.float() @ b.float()


@pytest.mark.parametrize("swizzle", [32, 64, 128])
@pytest.mark.parametrize(("a_major", "b_major", "flags"), [("k", "n", "0, 1"), ("m", "k", "1, 0")])
def test_each_layout_of_both_operands(swizzle, a_major, b_major, flags):
    form = f"wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 *}}, %rd*, 1, 1, {flags};"
    counters = check_runs(*compile_product(BF16, 128, swizzle, a_major, b_major), [form])
    assert counters.tensor_core_flops == 2 * 64 * 128 * 128
    assert counters.warpgroup_products == 128 // 16


@pytest.mark.parametrize(("dtype", "name"), [(BF16, "bf16"), (F16, "f16")], ids=["bf16", "f16"])
@pytest.mark.parametrize("a_major", [None, "k", "m"], ids=["registers", "plain", "transposed"])
@pytest.mark.parametrize("b_major", ["k", "n"], ids=["plain", "transposed"])
def test_every_form_of_m64n64k16(dtype, name, a_major, b_major):
    a, a_flag = ("%rd*", f"{int(a_major == 'm')}, ") if a_major else ("{*}", "")
    form = f"m64n64k16.f32.{name}.{name} {{*}}, {a}, %rd*, 1, 1, {a_flag}{int(b_major == 'n')};"
    check_runs(*compile_product(dtype, 64, 128, a_major, b_major), [form])


@pytest.mark.parametrize(
    ("dtype", "m", "n", "swizzle", "a_major", "b_major", "form"),
    [
        (F16, 64, 32, 64, None, "k", "m64n32k16.f32.f16.f16 {*}, {*, 1, 1, 0;"),
        (F16, 128, 16, 32, "m", "n", "m64n16k16.f32.f16.f16 {*}, %rd*, 1, 1, 1, 1;"),
        (BF16, 64, 8, 128, "k", "k", "m64n8k16.f32.bf16.bf16"),
        # The only operand without a swizzle that Triton can describe.
        (BF16, 64, 8, 0, None, "n", "m64n8k16.f32.bf16.bf16"),
        (BF16, 64, 256, 128, None, "k", "m64n256k16.f32.bf16.bf16"),
        (F32, 64, 32, 128, "k", "k", "m64n32k8.f32.tf32.tf32 {*}, %rd"),
        (F32, 64, 32, 32, None, "k", "m64n32k8.f32.tf32.tf32 {*}, {"),
    ],
)
def test_types_shapes_and_a_in_registers(dtype, m, n, swizzle, a_major, b_major, form):
    check_runs(*compile_product(dtype, n, swizzle, a_major, b_major, m), [form])


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"fence\.proxy\.async[^;]*;", "no fence.proxy.async comes between"),
        (r"wgmma\.fence[^;]*;", "before any wgmma.fence"),
        (r"wgmma\.commit_group[^;]*;", "reads a register of the accumulator"),
        (r"wgmma\.wait_group[^;]*;", "reads a register of the accumulator"),
    ],
)
def test_a_product_needs_each_of_its_instructions(pattern, message):
    check_breaks(compile_product(BF16, 128, 128, "k", "n")[0], pattern, "", message)


@gluon.jit
def move_boxes(source, plain_result, plain_source, result, row, col):
    """Each way, one side is a bulk copy and the other is the threads' own accesses."""
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0])
    offsets = get_offsets(source.block_shape[0], source.block_shape[1], layout)
    arrived = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    leaving = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    mbarrier.init(full, 1)
    mbarrier.expect(full, source.block_type.nbytes)
    tma.async_copy_global_to_shared(source, [row - 24, col - 32], full, arrived)
    leaving.store(gl.load(plain_source + offsets))
    hopper.fence_async_shared()
    tma.async_copy_shared_to_global(result, [row, col], leaving)
    mbarrier.wait(full, 0)
    gl.store(plain_result + offsets, arrived.load(layout))
    tma.store_wait(0)


@pytest.mark.parametrize(
    ("dtype", "swizzle"), [(BF16, 0), (BF16, 32), (F16, 64), (BF16, 128), (F32, 128)]
)
def test_boxes_that_stick_out_of_their_tensors(dtype, swizzle):
    # The width is no multiple of 16 bytes, so the edge cuts through a chunk.
    rows, cols, row, col, block = 19, 75, 16, 16, (32, 128)
    source = make_integers(rows, 80, dtype=dtype, bound=100)[:, :cols]
    plain_source = make_integers(*block, dtype=dtype, bound=100)
    plain_result, padded = torch.empty(block, dtype=dtype), torch.zeros(rows + 1, 80, dtype=dtype)
    layout = make_layout(swizzle, source)
    kernel = compile_kernel(
        move_boxes,
        "sm_90a",
        Descriptor(source, block, layout),
        plain_result,
        plain_source,
        Descriptor(padded[:rows, :cols], block, layout),
        row,
        col,
    )
    loaded, stored = torch.zeros_like(plain_result), torch.zeros_like(padded)
    loaded[8 : 8 + rows, 16 : 16 + cols] = source
    stored[row:rows, col:cols] = plain_source[: rows - row, : cols - col]
    forms = ["cp.async.bulk.tensor.2d.shared::cta.global", "cp.async.bulk.tensor.2d.global.shared"]
    counters = check_runs(kernel, plain_result, loaded, forms)
    assert torch.equal(padded, stored)
    inside = (rows - row) * (cols - col) * source.itemsize
    assert counters.global_bytes_read == source.nbytes + plain_source.nbytes
    assert counters.global_bytes_written == inside + plain_result.nbytes


@triton.jit
def add_one(source, result, RANK: tl.constexpr):
    if RANK == 1:
        result.store([32], source.load([16]) + 1)
    elif RANK == 3:
        result.store([0, 1, 0], source.load([1, 0, 16]) + 1)
    elif RANK == 4:
        result.store([1, 0, 1, 0], source.load([0, 1, 0, 16]) + 1)
    else:
        result.store([0, 1, 0, 1, 0], source.load([1, 0, 1, 0, 16]) + 1)


@pytest.mark.parametrize(
    ("block", "origin", "target"),
    [
        ((32,), (16,), (32,)),
        ((2, 8, 32), (1, 0, 16), (0, 1, 0)),
        ((2, 1, 8, 32), (0, 1, 0, 16), (1, 0, 1, 0)),
        ((2, 2, 2, 8, 32), (1, 0, 1, 0, 16), (0, 1, 0, 1, 0)),
    ],
)
def test_each_rank(block, origin, target):
    shape = [size + 1 for size in block[:-1]] + [64]
    source, result = make_integers(*shape, dtype=F32, bound=1000), torch.zeros(shape)
    descriptors = Descriptor(source, block), Descriptor(result, block)
    kernel = compile_kernel(add_one, "sm_90a", *descriptors, RANK=len(block))
    assert kernel.uses(f"cp.async.bulk.tensor.{len(block)}d.global")
    kernel.run()

    def box(corner):
        return tuple(slice(at, at + size) for at, size in zip(corner, block, strict=True))

    expected = torch.zeros(shape)
    expected[box(target)] = source[box(origin)] + 1
    assert torch.equal(result, expected)


@triton.jit
def pipelined(a, b, c, k):
    row = tl.program_id(0) * 128
    total = tl.zeros((128, 64), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([row, start]), b.load([start, 0]), total)
    c.store([row, 0], total)


def compile_pipelined():
    a, b, c = make_integers(200, 424), make_integers(424, 64), torch.empty(200, 64)
    descriptors = Descriptor(a, (128, 64)), Descriptor(b, (64, 64)), Descriptor(c, (128, 64))
    return compile_kernel(pipelined, "sm_90a", *descriptors, 424, warps=8), c, a.float() @ b.float()


def test_a_pipelined_matmul():
    forms = [
        "mbarrier.init",
        "mbarrier.arrive.expect_tx",
        "mbarrier.try_wait.parity",
        "mbarrier.inval",
        "elect.sync",
        "wgmma.wait_group.sync.aligned 1",
        "cp.async.bulk.wait_group.read",
    ]
    counters = check_runs(*compile_pipelined(), forms, blocks=2)
    assert counters.mbarrier_phases == 2 * 7
    assert counters.global_bytes_read == 2 * 424 * (200 + 2 * 64)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"mbarrier\.try_wait[^;]*;[^;]*;", "", "asynchronous copy to there"),
        (r"(wgmma\.wait_group\S*) 1", r"\1 2", "asynchronous read from there"),
        (r"cp\.async\.bulk\.wait_group[^;]*;", "", "this copy from there has not been waited"),
        (r", 24576;", ", 24592;", "deadlock(.|\n)*lacks 0 of 1 arrivals and 16 bytes"),
    ],
)
def test_a_broken_pipeline(pattern, replacement, message):
    check_breaks(compile_pipelined()[0], pattern, replacement, message)


@gluon.jit
def produce(a, b, slots_a, slots_b, full, empty, k):
    for i in range(k // 64):
        slot = i % 2
        mbarrier.wait(empty.index(slot), i // 2 & 1 ^ 1)
        mbarrier.expect(full.index(slot), a.block_type.nbytes + b.block_type.nbytes)
        tma.async_copy_global_to_shared(a, [0, i * 64], full.index(slot), slots_a.index(slot))
        tma.async_copy_global_to_shared(b, [i * 64, 0], full.index(slot), slots_b.index(slot))


@gluon.jit
def consume(c, slots_a, slots_b, full, empty, k, HALF: gl.constexpr):
    sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    total = gl.zeros([64, 64], gl.float32, sums)
    for i in range(k // 64):
        slot = i % 2
        mbarrier.wait(full.index(slot), i // 2 & 1)
        rows = slots_a.index(slot).slice(64 * HALF, 64)
        pending = hopper.warpgroup_mma(rows, slots_b.index(slot), total, is_async=True)
        total = hopper.warpgroup_mma_wait(0, [pending])
        mbarrier.arrive(empty.index(slot))
    gl.store(c + 64 * 64 * HALF + get_offsets(64, 64, sums), total)


@gluon.jit
def specialised(a, b, c, k):
    """One warp loads, and two warpgroups multiply."""
    slots_a = gl.allocate_shared_memory(a.dtype, [2, 128, 64], a.layout)
    slots_b = gl.allocate_shared_memory(b.dtype, [2, 64, 64], b.layout)
    full = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [2, 1], mbarrier.MBarrierLayout())
    for slot in gl.static_range(2):
        mbarrier.init(full.index(slot), 1)
        mbarrier.init(empty.index(slot), 2)
    gl.warp_specialize(
        [
            (consume, (c, slots_a, slots_b, full, empty, k, 0)),
            (consume, (c, slots_a, slots_b, full, empty, k, 1)),
            (produce, (a, b, slots_a, slots_b, full, empty, k)),
        ],
        [4, 1],
        [232, 40],
    )


def compile_specialised():
    a, b, c = make_integers(128, 448), make_integers(448, 64), torch.empty(128, 64)
    layout = make_layout(128, a)
    descriptors = Descriptor(a, (128, 64), layout), Descriptor(b, (64, 64), layout)
    return compile_kernel(specialised, "sm_90a", *descriptors, c, 448), c, a.float() @ b.float()


def test_warp_roles():
    forms = [
        "setmaxnreg.inc.sync.aligned.u32*232",
        "setmaxnreg.dec.sync.aligned.u32",
        "bar.sync*, 128;",
        "mbarrier.arrive.shared::cta.b64 _",
    ]
    counters = check_runs(*compile_specialised(), forms)
    assert counters.bulk_copies == 2 * 7
    assert counters.mbarrier_phases == 2 * 7


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(setmaxnreg\.inc\S*\s+)232", r"\g<1>256", "deadlock(.|\n)*256 registers a thread"),
        (r"(mbarrier\.init[^;]*), 2;", r"\1, 1;", "overrun|asynchronous read from there|deadlock"),
    ],
)
def test_broken_warp_roles(pattern, replacement, message):
    check_breaks(compile_specialised()[0], pattern, replacement, message)


@gluon.jit
def transpose_through_a_barrier(source, result):
    layout: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
    offsets = get_offsets(32, 32, layout)
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], gl.SwizzledSharedLayout(4, 1, 8, [1, 0]))
    full = gl.allocate_shared_memory(gl.int64, [1], mbarrier.MBarrierLayout())
    ampere_mbarrier.init(full, 128)
    gl.barrier()
    async_copy.async_copy_global_to_shared(tile, source + offsets)
    async_copy.mbarrier_arrive(full, increment_count=False)
    ampere_mbarrier.wait(full, 0)
    gl.store(result + offsets, tile.permute([1, 0]).load(layout))


@pytest.mark.parametrize(("target", "wait"), [("sm_80", "test_wait"), ("sm_90a", "try_wait")])
def test_an_mbarrier_tracks_cp_async(target, wait):
    source, result = make_integers(32, 32, dtype=F32, bound=1000), torch.empty(32, 32)
    kernel = compile_kernel(transpose_through_a_barrier, target, source, result)
    check_runs(kernel, result, source.T, ["cp.async.mbarrier.arrive.noinc", f"mbarrier.{wait}"])
