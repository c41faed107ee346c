"""Writes tile programs of many small kernels, each with the results that it must give."""

from contextlib import contextmanager
from dataclasses import dataclass

import torch
from programs import F32, TYPE_NAMES

INDEX = "index"
NAMES = TYPE_NAMES | {torch.bool: "i1", INDEX: "index"}


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple
    dtype: object
    kind: str = "tensor"

    @property
    def type(self):
        element = NAMES[self.dtype]
        return f"{self.kind}<{'x'.join(map(str, self.shape))}x{element}>" if self.shape else element

    def __str__(self):
        return self.name


def _join(values):
    return ", ".join(map(str, values))


def _types(values):
    return _join(value.type for value in values)


class Kernel:
    """Methods add the op of their name, and return its result."""

    def __init__(self, program, name, attributes):
        self.program, self.name, self.attributes = program, name, attributes
        self.arguments, self.lines = [], []

    def __str__(self):
        arguments = _join(f"{value}: {value.type}" for value in self.arguments)
        header = f"tile.kernel @{self.name}({arguments}) attributes {{{self.attributes}}} {{"
        return "\n".join([header, *self.lines, "}"])

    def _define(self, text, shape, dtype):
        result = self.program.new_value(shape, dtype)
        self.lines.append(f"{result} = {text.replace('RESULT', result.type)}")
        return result

    def program_id(self):
        return self._define("tile.program_id 0", (), INDEX)

    def pair(self, text):
        """For an op that gives two indices."""
        results = [self.program.new_value((), INDEX) for _ in range(2)]
        self.lines.append(f"{_join(results)} = {text}")
        return results

    # Memory

    def input(self, tensor):
        memory = self.program.new_value(tensor.shape, tensor.dtype, "memref")
        self.program.inputs[memory] = tensor
        self.arguments.append(memory)
        return memory

    def output(self, label, want, dtype=None, tolerance=0.0):
        """`tolerance` is a share of the largest magnitude in `want`."""
        memory = self.program.new_value(want.shape, dtype or want.dtype, "memref")
        self.program.outputs[memory] = (f"{self.name}: {label}", want, tolerance)
        self.arguments.append(memory)
        return memory

    def _window(self, memory, rank, at, valid, along=None):
        offsets = _join(map(self.index, at or [0] * len(memory.shape)))
        along = along or range(len(memory.shape))[-rank:]
        extents = f"valid [{_join(map(self.index, valid))}]" if valid else ""
        return f"{memory}[{offsets}] along [{_join(along)}] {extents}"

    def load(self, memory, shape=None, at=(), valid=(), along=None):
        shape = shape or memory.shape
        window = self._window(memory, len(shape), at, valid, along)
        return self._define(f"tile.load {window} : {memory.type} -> RESULT", shape, memory.dtype)

    def store(self, tile, memory, at=(), valid=(), op="store", along=None):
        window = self._window(memory, len(tile.shape), at, valid, along)
        self.lines.append(f"tile.{op} {tile}, {window} : {tile.type} -> {memory.type}")

    def element(self, memory, at):
        return self._define(
            f"memref.load {memory}[{self.index(at)}] : {memory.type}", (), memory.dtype
        )

    def tile(self, tensor):
        return self.load(self.input(tensor))

    def unknown(self, number):
        """An index that the compiler cannot see."""
        return self.cast("index_cast", self.element(self.input(torch.tensor([number])), 0), INDEX)

    def storable(self, value):
        """Scalars become vectors of 16, and truth values 0 or 1."""
        if value.dtype == torch.bool:
            value = self.cast("extui", value, torch.int32)
        return value if value.shape else self.splat(value, (16,))

    def expect(self, label, value, want, tolerance=0.0):
        value = self.storable(value)
        self.store(value, self.output(label, want.expand(value.shape), value.dtype, tolerance))

    # Arithmetic

    def constant(self, text, shape=(), dtype=F32):
        text = f"dense<{text}>" if shape else text
        return self._define(f"arith.constant {text} : RESULT", shape, dtype)

    def index(self, value):
        return value if isinstance(value, Value) else self.constant(value, (), INDEX)

    def apply(self, op, *operands, flags=""):
        first = operands[0]
        dtype = torch.bool if ".cmp" in op else first.dtype
        return self._define(f"{op} {_join(operands)} {flags} : {first.type}", first.shape, dtype)

    def cast(self, op, x, dtype):
        return self._define(f"arith.{op} {x} : {x.type} to RESULT", x.shape, dtype)

    def select(self, condition, a, b):
        text = f"arith.select {condition}, {a}, {b} : {condition.type}, RESULT"
        return self._define(text, a.shape, a.dtype)

    def splat(self, x, shape):
        return self._define(f"tile.splat {x} : RESULT", shape, x.dtype)

    def iota(self, size):
        return self._define("tile.iota : RESULT", (size,), torch.int32)

    def broadcast(self, x, axis, shape):
        return self._define(f"tile.broadcast {x} axis {axis} : {x.type} -> RESULT", shape, x.dtype)

    def transpose(self, x):
        return self._define(f"tile.transpose {x} : {x.type}", x.shape[::-1], x.dtype)

    def reduce(self, kind, x, axis, flags=""):
        shape = x.shape[:axis] + x.shape[axis + 1 :]
        return self._define(f"tile.reduce {kind} {x} axis {axis} {flags} : {x.type}", shape, F32)

    def dot(self, a, b, c=None):
        c = c or self.constant(0.0, (a.shape[0], b.shape[1]))
        return self._define(f"tile.dot {a}, {b}, {c} : {a.type}, {b.type} -> RESULT", c.shape, F32)

    def several(self, op, syntax, operands, shapes):
        """For an op that states all its types, and gives f32 tiles of these shapes."""
        results = [self.program.new_value(shape, F32) for shape in shapes]
        types = f"({_types(operands)}) -> ({_types(results)})"
        self.lines.append(f"{_join(results)} = {op} {syntax.format(*operands)} : {types}")
        return results

    # Control flow

    def loop(self, bounds, initial, body):
        """`body` takes the counter and the carried values, and returns the next ones."""
        first, end, step = map(self.index, bounds)
        counter = self.program.new_value((), INDEX)
        carried, results = (
            [self.program.new_value(x.shape, x.dtype) for x in initial] for _ in range(2)
        )
        header = f"scf.for {counter} = {first} to {end} step {step}"
        if initial:
            pairs = _join(f"{a} = {b}" for a, b in zip(carried, initial, strict=True))
            header = f"{_join(results)} = {header} iter_args({pairs}) -> ({_types(initial)})"
        self.lines.append(header + " {")
        following = body(counter, *carried)
        self.lines.append(
            f"scf.yield {_join(following)} : {_types(initial)} }}" if initial else "}"
        )
        return results

    @contextmanager
    def when(self, condition):
        self.lines.append(f"scf.if {condition} {{")
        yield
        self.lines.append("}")

    def otherwise(self):
        self.lines.append("} else {")

    def choose(self, condition, then, otherwise, flags=""):
        """A branch whose sides, which these functions build, give lists of tiles."""
        header = len(self.lines)
        for side, end in ((then, "} else {"), (otherwise, f"}} {flags}")):
            given = side()
            self.lines.append(f"scf.yield {_join(given)} : {_types(given)} {end}")
        results = [self.program.new_value(x.shape, x.dtype) for x in given]
        self.lines.insert(header, f"{_join(results)} = scf.if {condition} -> ({_types(given)}) {{")
        return results


class Program:
    def __init__(self):
        self.kernels, self.inputs, self.outputs = [], {}, {}
        self._count = 0

    def new_value(self, shape, dtype, kind="tensor"):
        self._count += 1
        return Value(f"%v{self._count}", tuple(shape), dtype, kind)

    def kernel(self, name, warps=4, stages=2, flags=(), programs=1):
        attributes = _join([f"warps = {warps} : i32", f"stages = {stages} : i32", *flags])
        kernel = Kernel(self, f"{name}_{warps}_warps_{len(self.kernels)}", attributes)
        self.kernels.append((kernel, programs))
        return kernel

    def __str__(self):
        def named(value):
            return f'{value.type} {{tile.name = "{value.name[1:]}"}}'

        arguments = _join(f"{value}: {named(value)}" for value in self.inputs)
        lines = [str(kernel) for kernel, _ in self.kernels]
        lines.append(f"func.func @main({arguments}) -> ({_join(map(named, self.outputs))}) {{")
        lines += [f"{value} = tile.workspace() : {value.type}" for value in self.outputs]
        for kernel, programs in self.kernels:
            name, arguments = kernel.name, kernel.arguments
            lines += [
                f"%{name} = arith.constant {programs} : index",
                f"tile.launch @{name} grid(%{name}) ({_join(arguments)}) : {_types(arguments)}",
            ]
        return "\n".join([*lines, f"return {_join(self.outputs)} : {_types(self.outputs)}", "}\n"])

    def check(self, gdn, device):
        inputs = {value.name[1:]: tensor for value, tensor in self.inputs.items()}
        results = gdn.run(str(self), inputs, device)
        wrong = []
        for value, (label, want, tolerance) in self.outputs.items():
            got = results[value.name[1:]]
            if got.is_floating_point():
                got, want = got.double(), want.double()
                margin = tolerance * want.nan_to_num(0, 0, 0).abs().max().item()
                right = got.isclose(want, rtol=0, atol=margin, equal_nan=True)
            else:
                right = got == want
            if not right.all():
                wrong.append(f"{label}: got {got[~right][:3]} for {want[~right][:3]}")
        assert not wrong, "\n".join(wrong)
