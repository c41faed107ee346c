"""Hand-written tile kernels under the wgmma schedule: products, TMA and channels."""

import pytest
import torch
from harness import EXAMPLES, relative_error
from hopper import HOPPER, emit, use_wgmma
from programs import BF16, F16, F32
from test_tile_ops import add_choices, add_nested_loops, whole
from tile_programs import Program


@pytest.fixture
def gdn(gdn):
    gdn.assembles = True
    return use_wgmma(gdn)


@pytest.fixture
def program():
    torch.manual_seed(0)
    return Program()


def roles(*entries):
    """Each entry is a name, warps, and perhaps registers."""
    keys = ("name", "warps", "registers")
    fields = [", ".join(f"{k} = {v!r}" for k, v in zip(keys, e, strict=False)) for e in entries]
    return f"tile.roles = [{', '.join(f'{{{f}}}' for f in fields)}]".replace("'", '"')


def tag(k, role, value=None):
    """Gives the last op this role."""
    k.lines[-1] = k.lines[-1].replace(" : ", f' {{tile.role = "{role}"}} : ', 1)
    return value


def test_the_matmul_gets_wgmma_and_tma(gdn):
    matmul = EXAMPLES / "tile_matmul.mlir"
    ptx = emit(gdn, matmul, "ptx").stdout
    assert "wgmma.mma_async" in ptx
    assert "cp.async.bulk.tensor" in ptx
    assert "mma.sync" not in ptx
    for rows in (0, 1, 64, 200):
        a, b = torch.randn(rows, 256).to(BF16), torch.randn(256, 384).to(BF16)
        got = gdn.run(matmul, {"a": a, "b": b}, HOPPER)["c"]
        assert relative_error(got, a.double() @ b.double()) < 1e-6
        assert gdn.report["tensor_core_flops"] == gdn.report["emulator"]["tensor_core_flops"]


def test_products_in_every_swizzle_and_transposition(gdn, program):
    for dtype, (rows, depth, columns), warps in [
        (BF16, (64, 16, 16), 4),
        (F16, (128, 32, 32), 4),
        (BF16, (128, 128, 64), 8),
        (F16, (64, 64, 256), 4),
    ]:
        k = program.kernel("products", warps)
        a, b, c = whole(rows, depth), whole(depth, columns), whole(rows, columns)
        left, right = k.tile(a.to(dtype)), k.tile(b.to(dtype))
        k.expect("plain", k.dot(left, right, k.tile(c)), a @ b + c)
        swapped = [k.transpose(k.tile(x.T.to(dtype))) for x in (a, b)]
        k.expect("transposed", k.dot(*swapped), a @ b)
        computed = [k.cast("truncf", k.tile(x), dtype) for x in (a, b)]
        k.expect("computed", k.dot(*computed), a @ b)
    program.check(gdn, HOPPER)


def add_copies(k, dtype, width, pitch, columns):
    """Through the load and store roles. The last tile ends where NaNs begin."""
    x = whole(150, pitch).to(dtype)
    x[140:] = torch.nan
    source = k.input(x)
    want = torch.zeros(192, width)
    want[:140, :columns] = -x[:140, :columns]
    padded, cut = k.output("padded", want, dtype), k.output("cut", want[:140], dtype)

    def step(row):
        left = k.apply("arith.subi", k.index(140), row)
        tile = k.load(source, (64, width), (row, 0), (left, columns))
        tile = k.apply("arith.negf", tile if dtype == F32 else k.cast("extf", tile, F32))
        tile = tile if dtype == F32 else k.cast("truncf", tile, dtype)
        k.store(tile, padded, (row, 0))
        k.store(tile, cut, (row, 0), (left, width))

    k.loop((0, 140, 64), [], step)


def test_bulk_copies_whole_partial_and_misaligned(gdn, program):
    movers = roles(("compute", 4), ("load", 2), ("store", 1))
    for shape in [(BF16, 128, 128, 128), (F16, 16, 24, 16), (F32, 64, 64, 64), (BF16, 32, 33, 31)]:
        add_copies(program.kernel("copies", flags=[movers]), *shape)
    program.check(gdn, HOPPER)


def add_round_trip(k):
    """A matrix, a vector and a scalar go to another role, and the answer comes back."""
    x = whole(5, 32, 32)
    memory = k.input(x)

    def step(i, total):
        mixed = k.apply("arith.addf", k.load(memory, (32, 32), (i, 0, 0)), total)
        sums = tag(k, "other", k.reduce("add", k.transpose(mixed), 1))
        most = tag(k, "other", k.reduce("max", sums, 0))
        return [k.apply("arith.subf", k.broadcast(sums, 1, (32, 32)), k.splat(most, (32, 32)))]

    (result,) = k.loop((0, 3, 1), [k.constant(0.0, (32, 32))], step)
    want = torch.zeros(32, 32)
    for i in range(3):
        sums = (x[i] + want).sum(0)
        want = (sums - sums.max())[:, None].expand(32, 32)
    k.store(result, k.output("total", want))
    tag(k, "other")


@pytest.mark.parametrize("device", ["cpu", "emu:sm_80", HOPPER])
def test_channels_in_cycles_and_nested_loops_and_where_roles_are_ignored(gdn, program, device):
    for stages in (1, 3):
        listed = roles(("main", 8, 160), ("other", 4, 152), ("load", 1, 40))
        add_round_trip(program.kernel("round_trip", stages=stages, flags=[listed]))
    for trips in [(3, 2), (2, 0)]:
        flags = ["nondet", roles(("main", 2), ("load", 1))]
        add_nested_loops(program.kernel("nested", flags=flags), *trips)
    k = program.kernel("choices", flags=["nondet", roles(("main", 4), ("other", 4), ("load", 1))])
    add_choices(k, lambda value: tag(k, "other", value))
    program.check(gdn, device)
