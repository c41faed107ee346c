"""Every op that a tile kernel may hold, against torch. A test is one program, and one compile."""

import operator

import pytest
import torch
from programs import BF16, F16, F32, TYPE_NAMES, delta_rule_inputs
from sweeps import sweep
from tile_programs import Program

I32, I64 = torch.int32, torch.int64
NAN, INF = torch.nan, torch.inf
#: A few roundings of f32.
CLOSE = 2e-6
#: For the tests that hardly use stmatrix.
swept_on_hopper = sweep(device=["emu:sm_90a"])


@pytest.fixture(params=["cpu", "emu:sm_80", "emu:sm_90a"])
def device(request):
    """sm_90a also has stmatrix."""
    return request.param


@pytest.fixture
def gdn(gdn):
    """So ptxas sees every primitive of templates/, in every type."""
    gdn.assembles = True
    return gdn


@pytest.fixture
def program():
    torch.manual_seed(0)
    return Program()


def whole(*shape, dtype=F32):
    """Small whole numbers, whose sums and products are exact in any order."""
    return torch.randint(-4, 5, shape).to(dtype)


# Elementwise ops

ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}


def expect_elementwise(kernel, operands, cases):
    """Runs each case, (label, build, want, tolerance), on vectors and on their elements."""
    memories = [kernel.input(operand) for operand in operands]
    tiles = [kernel.load(memory) for memory in memories]
    for label, build, want, tolerance in cases:
        kernel.expect(label, build(*tiles), want, tolerance)

    def on_scalars(i):
        scalars = [kernel.element(memory, i) for memory in memories]
        for label, build, want, tolerance in cases:
            row = kernel.storable(build(*scalars))
            rows = want[:, None].expand(-1, 16)
            kernel.store(row, kernel.output(f"scalar {label}", rows, row.dtype, tolerance), (i, 0))

    kernel.loop((0, len(operands[0]), 1), [], on_scalars)


def case(kernel, op, want, tolerance=0.0, arity=2, flags=""):
    return op + flags, lambda *x: kernel.apply(op, *x[:arity], flags=flags), want, tolerance


def cast_case(kernel, op, want):
    return f"{op} to {want.dtype}", lambda x, *_: kernel.cast(op, x, want.dtype), want, 0.0


def add_float_ops(k):
    special = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1.0, -2.5, 1e-30])
    a, b = torch.cartesian_prod(special, special).T
    unordered = a.isnan() | b.isnan()
    predicates = {"ord": ~unordered, "uno": unordered, "true": a.isnan() | True}
    predicates["false"] = ~predicates["true"]
    for name, compare in (ORDERS | {"eq": operator.eq, "ne": operator.ne}).items():
        predicates[f"o{name}"] = compare(a, b) & ~unordered
        predicates[f"u{name}"] = compare(a, b) | unordered
    cases = [case(k, f"arith.cmpf {name},", want) for name, want in predicates.items()]
    cases += [case(k, f"arith.{name}f", getattr(a, name)(b)) for name in ("maximum", "minimum")]

    def logic(op):
        return lambda a, b: k.apply(
            op,
            k.apply("arith.cmpf olt,", a, b),
            k.apply("arith.cmpf uge,", b, k.apply("arith.negf", a)),
        )

    for name in ("and", "or", "xor"):
        want = getattr(torch, f"logical_{name}")(a < b, ~(b < -a))
        cases.append((f"{name} of i1", logic(f"arith.{name}i"), want, 0.0))
    expect_elementwise(k, [a, b], cases)

    a, b, c = torch.rand(64) + 0.1, torch.randn(64), torch.randn(64)
    cases = [
        case(k, f"arith.{name}f", getattr(a, name)(b)) for name in ("add", "sub", "mul", "div")
    ]
    cases += [
        case(k, "arith.divf", a / b, CLOSE, flags="fastmath<afn>"),
        case(k, "arith.negf", -a, arity=1),
        case(k, "math.fma", (a.double() * b + c).float(), arity=3),
        ("absf", lambda a, b, c: k.apply("math.absf", b), b.abs(), 0.0),
        (
            "select",
            lambda a, b, c: k.select(k.apply("arith.cmpf olt,", b, c), a, b),
            a.where(b < c, b),
            0.0,
        ),
        cast_case(k, "truncf", a.to(BF16)),
        cast_case(k, "truncf", a.to(F16)),
        cast_case(k, "bitcast", a.view(I32)),
    ]
    for name in ("exp", "exp2", "log1p", "rsqrt"):
        cases.append(case(k, f"math.{name}", getattr(a.double(), name)(), CLOSE, arity=1))
    expect_elementwise(k, [a, b, c], cases)

    for dtype in (BF16, F16):
        x = torch.cat([special, torch.randn(8)]).to(dtype)
        expect_elementwise(k, [x], [cast_case(k, "extf", x.float())])
        k.expect("constant", k.constant(-1.5, (16,), dtype), torch.tensor(-1.5))
    k.expect("infinity", k.constant("0xFF800000", (16,)), torch.tensor(-INF))


def add_integer_ops(k, dtype):
    limits, bits = torch.iinfo(dtype), torch.iinfo(dtype).bits
    special = torch.tensor([limits.min + 1, limits.max, -77, -1, 1, 5, 1234567, -9], dtype=dtype)
    a, b = torch.cartesian_prod(special, special).T
    results = {
        "addi": a + b,
        "subi": a - b,
        "muli": a * b,
        "divsi": a.div(b, rounding_mode="trunc"),
        "remsi": a.fmod(b),
        "andi": a & b,
        "ori": a | b,
        "xori": a ^ b,
        "minsi": a.minimum(b),
        "maxsi": a.maximum(b),
        "cmpi eq,": a == b,
        "cmpi ne,": a != b,
    }
    for name, compare in ORDERS.items():
        results[f"cmpi s{name},"] = compare(a, b)
        results[f"cmpi u{name},"] = compare(a ^ limits.min, b ^ limits.min)
    cases = [case(k, f"arith.{name}", want) for name, want in results.items()]
    cases.append(cast_case(k, "sitofp", a.float()))
    if dtype == I32:
        cases += [cast_case(k, "extsi", a.long()), cast_case(k, "extui", a.long() % 2**32)]
    else:
        cases.append(cast_case(k, "trunci", a.int()))
    expect_elementwise(k, [a, b], cases)

    a, shifts = a.where(torch.arange(64) != 9, 0), torch.arange(64, dtype=dtype) % bits
    unsigned = [x % 2**bits for x in a.tolist()]
    shifted = [
        x >> n if n else s for x, n, s in zip(unsigned, shifts.tolist(), a.tolist(), strict=True)
    ]
    cases = [
        case(k, "arith.shli", a << shifts),
        case(k, "arith.shrsi", a >> shifts),
        case(k, "arith.shrui", torch.tensor(shifted)),
        case(k, "math.ctlz", torch.tensor([bits - x.bit_length() for x in unsigned]), arity=1),
    ]
    expect_elementwise(k, [a, shifts], cases)
    k.expect("lowest", k.constant(limits.min, (16,), dtype), torch.tensor(limits.min))
    k.expect("index_cast", k.cast("index_cast", k.unknown(-5), dtype), torch.tensor(-5))


@swept_on_hopper
def test_elementwise(gdn, device, program):
    add_float_ops(program.kernel("floats", warps=1))
    for dtype in (I32, I64):
        add_integer_ops(program.kernel(TYPE_NAMES[dtype], warps=2), dtype)
    program.check(gdn, device)


# Layouts, sums and products


def test_tiles_of_each_type_change_layout(gdn, device, program):
    """A product fixes a tile's layout, and its transpose has another."""
    for size, warps in ((16, 2), (32, 1), (64, 8)):
        k = program.kernel("layouts", warps)
        a, b = whole(size, 16, dtype=BF16), whole(16, size, dtype=BF16)
        x, want = k.dot(k.tile(a), k.tile(b)), a.float() @ b.float()
        positive = k.apply("arith.cmpf ogt,", x, k.constant(0.0, x.shape))
        k.expect(
            "i1", k.apply("arith.xori", positive, k.transpose(positive)), (want > 0) ^ (want > 0).T
        )
        bits = k.cast("bitcast", x, I32)
        for tile, value in [
            (x, want),
            (bits, want.view(I32)),
            (k.cast("extsi", bits, I64), want.view(I32).long()),
            (k.cast("truncf", x, BF16), want.to(BF16)),
            (k.cast("truncf", x, F16), want.to(F16)),
        ]:
            mixed = k.select(positive, tile, k.transpose(tile))
            k.expect(tile.type, mixed, value.where(want > 0, value.T))

        sums, want_sums = k.reduce("add", x, 1), want.sum(1)
        for vector, value in [
            (k.apply("arith.cmpf ogt,", sums, k.constant(0.0, sums.shape)), want_sums > 0),
            (k.cast("truncf", sums, F16), want_sums.to(F16)),
            (k.cast("extui", k.iota(size), I64), torch.arange(size)),
        ]:
            k.expect(f"columns of {vector.type}", k.broadcast(vector, 0, x.shape), value)
            k.expect(f"rows of {vector.type}", k.broadcast(vector, 1, x.shape), value[:, None])
    program.check(gdn, device)


def expect_reductions(k, tile, x):
    for kind, reduce in (("add", torch.sum), ("max", torch.amax)):
        for axis in (0, 1):
            vector = k.reduce(kind, tile, axis)
            k.expect(f"{kind} along {axis}", vector, reduce(x, axis))
            k.expect(f"{kind} of all from {axis}", k.reduce(kind, vector, 0), reduce(x, (0, 1)))


@swept_on_hopper
def test_sums(gdn, device, program):
    for shape, warps in (((16, 16), 8), ((64, 32), 2), ((16, 256), 4)):
        k, x = program.kernel("loaded", warps), whole(*shape) * torch.arange(shape[1])
        expect_reductions(k, k.tile(x), x)
    for rows, warps in ((16, 4), (64, 2)):
        k, a, b = program.kernel("product", warps), whole(rows, 16), whole(16, 32)
        expect_reductions(k, k.dot(k.tile(a.half()), k.tile(b.half())), a @ b)

    for dtype, rows, warps in ((BF16, 64, 2), (F16, 16, 4), (F32, 32, 2)):
        k, (a, b) = program.kernel("fused", warps), whole(2, rows, 32)
        factors = [k.tile(x.to(dtype)) for x in (a, b)]
        wide = factors if dtype == F32 else [k.cast("extf", x, F32) for x in factors]
        for axis in (0, 1):
            total = k.reduce("add", k.apply("arith.mulf", *wide), axis, "{tile.fuse}")
            k.expect(f"{dtype} along {axis}", total, (a * b).sum(axis))

    k, x = program.kernel("nan"), whole(32, 16)
    x[19, 3] = NAN
    expect_reductions(k, k.tile(x), x)
    for size in (16, 32, 64, 128, 256):
        x = whole(size)
        x[-3] = NAN
        k.expect(f"cumsum of {size}", k.apply("tile.cumsum", k.tile(x)), x.cumsum(0))
    program.check(gdn, device)


def add_inverse(program, size, warps, tf32):
    k = program.kernel(f"inverse_{size}", warps)
    lower = (torch.randn(size, size) / size**0.5).tril(-1)
    x = k.tile(lower + torch.full_like(lower, NAN).triu())
    inverse = k.apply("tile.tri_inverse", x, flags="{tf32}" * tf32)
    want = (torch.eye(size) + lower.double()).inverse()
    # TF32 has 11 bits.
    k.expect(f"tf32={tf32}", inverse, want, 2**-10 if tf32 else CLOSE)


def test_tri_inverse(gdn, device, program):
    for size, warps, tf32 in [
        (16, 1, False),
        (16, 4, True),
        (32, 8, False),
        (64, 1, True),
        (64, 4, False),
    ]:
        add_inverse(program, size, warps, tf32)
    program.check(gdn, device)


@pytest.mark.parametrize(
    ("device", "tf32"), [("cpu", False), ("emu:sm_80", False), ("emu:sm_90a", True)]
)
@sweep(device=["emu:sm_80"])
def test_largest_tri_inverse(gdn, device, program, tf32):
    """It is slow to compile, so the GPU targets take one form each."""
    add_inverse(program, 128, 8, tf32)
    program.check(gdn, device)


@swept_on_hopper
def test_decayed_dots(gdn, device, program):
    for size, depth, warps, rounded in [(16, 32, 1, ""), (32, 16, 2, "{{rounded}}")]:
        k = program.kernel("decayed", warps)
        x, keys, gates = torch.randn(3, size, depth)
        gates = (-0.2 * gates.abs()).masked_fill(gates > 1.5, -INF)
        given, upstream = [1e6 * x, 1e-6 * keys, gates], torch.randn(size, size)
        x, keys, gates = variables = [t.double().requires_grad_() for t in given]
        rows = [
            torch.stack([(x[i] * keys[j]) @ gates[j + 1 : i + 1].sum(0).exp() for j in range(size)])
            for i in range(size)
        ]
        want = torch.stack(rows).tril()
        tiles = [k.tile(t) for t in given]
        (got,) = k.several("tile.decayed_dot", "[{}], {}, {} " + rounded, tiles, [want.shape])
        k.expect("products", got, want.detach(), 2**-10 if rounded else CLOSE)
        tiles.append(k.tile(upstream + torch.full_like(upstream, NAN).triu(1)))
        syntax = "[{}], {}, {}, [{}] " + rounded
        gradients = k.several("tile.decayed_dot_backward", syntax, tiles, [x.shape] * 3)
        wanted = torch.autograd.grad(want, variables, upstream.double())
        for name, got, want in zip(("lhs", "rhs", "gates"), gradients, wanted, strict=True):
            k.expect(name, got, want, 2**-7 if rounded else CLOSE)
    program.check(gdn, device)


def test_dots(gdn, device, program):
    for dtype, (rows, depth, columns), warps in [
        (BF16, (16, 16, 16), 8),
        (BF16, (64, 32, 16), 1),
        (F16, (32, 64, 32), 4),
        (F16, (128, 16, 64), 2),
        (F32, (16, 32, 32), 2),
        (F32, (64, 16, 32), 2),
    ]:
        k = program.kernel(TYPE_NAMES[dtype], warps)
        a, b = torch.randn(rows, depth).to(dtype), torch.randn(depth, columns).to(dtype)
        c, want = torch.randn(rows, columns), a.double() @ b.double()
        k.expect("plain", k.dot(k.tile(a), k.tile(b), k.tile(c)), want + c, CLOSE)
        k.expect(
            "transposed", k.dot(k.transpose(k.tile(a.T)), k.transpose(k.tile(b.T))), want, CLOSE
        )

        a, b = whole(rows, 16), whole(16, columns)
        x, want = k.dot(k.tile(a.to(dtype)), k.tile(b.to(dtype))), a @ b
        x = x if dtype == F32 else k.cast("truncf", x, dtype)
        k.expect("computed", k.dot(k.transpose(x), x), want.T @ want)
        if rows <= 32:
            k.expect("computed, transposed", k.dot(x, k.transpose(x)), want @ want.T)
    program.check(gdn, device)


# Control flow and memory


def add_pipelined_loop(k):
    """The program's number is its trip count, which starts below the pipeline's depth."""
    a, b, scale = whole(32, 16 * 7), whole(16 * 7, 16), whole(16 * 7, 16)
    memories = [k.input(a.to(BF16)), k.input(b.to(BF16)), k.input(scale)]
    trips = k.program_id()
    end = k.apply("arith.muli", k.apply("arith.addi", trips, k.index(1)), k.index(16))

    def step(i, total):
        product = k.dot(
            k.load(memories[0], (32, 16), (0, i)), k.load(memories[1], (16, 16), (i, 0))
        )
        factors = k.broadcast(k.load(memories[2], (16,), (i, 0)), 0, (32, 16))
        return [k.apply("math.fma", product, factors, total)]

    (total,) = k.loop((16, end, 16), [k.constant(0.0, (32, 16))], step)
    terms = [a[:, i : i + 16] @ b[i : i + 16] * scale[i] for i in range(16, 16 * 7, 16)]
    want = torch.stack([torch.zeros(32, 16), *terms]).cumsum(0)
    k.store(total, k.output("sums", want), (trips, 0, 0))


def add_nested_loops(k, outer, inner):
    """Two carried tiles trade places, and so layouts, in each inner iteration."""
    x, y, steps = whole(32, 32), whole(32, 32), whole(3, 32, 32).sign()
    memory, inner_end = k.input(steps.half()), k.unknown(inner)

    def inner_step(j, x, y):
        step = k.load(memory, (32, 32), (j, 0, 0))
        return [k.transpose(y), k.dot(step, step, x)]

    def outer_step(i, x, y, count):
        extra = k.cast("extf", k.load(memory, (32, 32), (i, 0, 0)), F32)
        x, y = k.loop((0, inner_end, 1), [x, y], inner_step)
        return [y, k.apply("arith.addf", x, extra), k.apply("arith.addf", count, k.constant(1.0))]

    results = k.loop((0, k.unknown(outer), 1), [k.tile(x), k.tile(y), k.constant(0.0)], outer_step)
    for i in range(outer):
        for j in range(inner):
            x, y = y.T, steps[j] @ steps[j] + x
        x, y = y, x + steps[i]
    for result, want in zip(results, [x, y, torch.tensor(outer)], strict=True):
        k.expect(f"{outer} times {inner} trips", result, want)


@swept_on_hopper
def test_loops(gdn, device, program):
    # A `det` kernel may not sum up to a bound that it has loaded or computed.
    for stages in (1, 2, 3, 4):
        add_pipelined_loop(program.kernel("pipeline", 2, stages, ["nondet"], programs=7))
    for outer, inner, stages in ((3, 3, 3), (2, 0, 2), (0, 2, 1)):
        add_nested_loops(program.kernel("nested", 4, stages, ["nondet"]), outer, inner)
    program.check(gdn, device)


def add_valid_extents(k, dtype, width):
    """`width` sets the alignment of the rows."""
    x = whole(20, width, dtype=dtype)
    memory = k.input(x)
    for rows, columns in ((-3, 8), (5, -1), (17, 8), (k.unknown(19), k.unknown(13))):
        tile = k.load(memory, (32, 16), valid=(rows, columns))
        shape = (max(rows, 0), max(columns, 0)) if isinstance(rows, int) else (19, 13)
        want = torch.zeros(32, 16, dtype=dtype)
        want[: shape[0], : shape[1]] = x[: shape[0], : shape[1]]
        k.expect(f"load {shape}", tile, want)
    k.expect("column", k.load(memory, (16,), (2, 3), (2**40,), along=[0]), x[2:18, 3])
    tile = k.load(memory, (32, 32), valid=x.shape)
    k.store(tile, k.output("store", x), valid=x.shape)


def add_load_after_store(k):
    """Each iteration reads what other threads wrote in the one before."""
    x = whole(32, 32)
    memory = k.output("transposed and doubled three times", 8 * x.T)
    k.store(k.tile(x), memory)

    def step(_):
        tile = k.transpose(k.load(memory))
        k.store(k.apply("arith.addf", tile, tile), memory)

    k.loop((0, 3, 1), [], step)


def add_branches(k):
    x, number = whole(16, 16), k.program_id()
    memory = k.output("branches", torch.stack([x @ x, x.T]))
    tile, first = k.tile(x), k.apply("arith.cmpi eq,", number, k.index(0))
    with k.when(first):
        k.store(k.dot(tile, tile), memory, (number, 0, 0))
        k.otherwise()
        k.store(k.transpose(tile), memory, (number, 0, 0))
    chosen = k.select(first, tile, k.transpose(tile))
    k.store(chosen, k.output("select", torch.stack([x, x.T])), (number, 0, 0))


def add_spans(k):
    edges = k.input(torch.tensor([0, 40, 40, 50]))
    span, piece = k.pair(f"tile.find_piece {edges}[{k.program_id()}] size 16 : {edges.type}")
    start, length = k.pair(f"tile.span {edges}[{span}] : {edges.type}")
    for label, value, want in [
        ("span", span, [0, 0, 0, 1, 2, 2]),
        ("piece", piece, [0, 1, 2, 0, 0, 1]),
        ("start", start, [0, 0, 0, 40, 40, 40]),
        ("length", length, [40, 40, 40, 0, 10, 10]),
    ]:
        row = k.storable(k.cast("index_cast", value, I64))
        k.store(
            row, k.output(label, torch.tensor(want)[:, None].expand(-1, 16)), (k.program_id(), 0)
        )


def add_atomic_sums(program):
    x = whole(32, 32)
    k = program.kernel("store_then_add", 8, flags=["nondet"])
    want = 3 * x + x.T
    want[20:], want[:, 9:] = (x + x.T)[20:], (x + x.T)[:, 9:]
    memory, tile = k.output("sum", want), k.tile(x)
    k.store(k.tile(x.T), memory)
    k.store(k.dot(tile, k.tile(torch.eye(32))), memory, op="atomic_add")

    k = program.kernel("add", 8, flags=["nondet"], programs=2)
    k.arguments.append(memory)
    k.store(k.tile(x), memory, valid=(20, 9), op="atomic_add")


def add_choices(k, elsewhere=lambda value: value):
    """Two turns of four add a product to a carried sum, and replace a carried vector."""
    a, b, start = whole(64, 16), whole(16, 32), whole(64, 32)
    left, right = k.tile(a.half()), k.input(b)

    def turn(i, total, vector):
        def then():
            added = k.dot(left, elsewhere(k.cast("truncf", k.load(right), F16)), total)
            return [added, k.reduce("add", added, 1)]

        is_odd = k.apply("arith.cmpi ne,", k.apply("arith.andi", i, k.index(1)), k.index(0))
        total, vector = k.choose(is_odd, then, lambda: [total, vector], "{tile.rare}")
        return [k.apply("arith.addf", total, total), vector]

    total, vector = k.loop((1, k.unknown(5), 1), [k.tile(start), k.constant(0.0, (64,))], turn)
    last = 4 * (start + a @ b) + a @ b
    k.expect("total", total, 4 * last)
    k.expect("vector", vector, last.sum(1))


@swept_on_hopper
def test_memory_and_branches(gdn, device, program):
    for dtype, width, warps in (
        (BF16, 24, 4),
        (F16, 17, 2),
        (F16, 18, 1),
        (F32, 18, 8),
        (I64, 20, 4),
    ):
        add_valid_extents(program.kernel(f"valid_{TYPE_NAMES[dtype]}", warps), dtype, width)
    add_load_after_store(program.kernel("load_after_store"))
    add_branches(program.kernel("branches", programs=2))
    add_choices(program.kernel("choices", flags=["nondet"]))
    add_spans(program.kernel("spans", programs=6))
    add_atomic_sums(program)
    program.check(gdn, device)


@pytest.mark.parametrize(
    ("device", "dtype", "chunk", "columns", "stages"),
    [
        ("emu:sm_80", BF16, 16, 16, 4),
        ("emu:sm_90a", F16, 16, 64, 1),
        ("emu:sm_80", F32, 16, 32, 3),
        ("emu:sm_90a", BF16, 64, 16, 3),
    ],
    ids=str,
)
def test_delta_rule_under_explicit_schedules(gdn, device, dtype, chunk, columns, stages):
    inputs = delta_rule_inputs(dtype, (0, 1, 17, 100), sizes=(24, 40))
    schedule = f"#gdn.schedule<mma, chunk = {chunk}, slice = {columns}, stages = {stages}>"
    gdn.check_delta_rule(inputs, device, schedule=schedule)
