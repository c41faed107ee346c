"""Compares the verifier's verdict on random kernels with running them.

Usage: random_kernels.py SEED COUNT. The kernels store through random index
arithmetic, loops, branches and spans. Each is run for many arguments and edges,
and none that stores twice to one element may be accepted.
"""

import itertools
import operator
import random
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

Values = dict[str, int]
GRID = (5, 2)
PIECE = 4
EDGES = [[0, 0, 3, 4, 13, 13], [0, 5, 6, 6, 8, 17], [0, 1, 2, 3, 4, 5], [0, 8, 16, 24, 32, 40]]


def unsigned(x: int) -> int:
    return x % 2**64


def truncate(a: int, b: int) -> int:
    return a // b if a >= 0 else -(-a // b)


BINARY: dict[str, Callable[[int, int], int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "minsi": min,
    "maxsi": max,
    "minui": lambda a, b: min(a, b, key=unsigned),
    "maxui": lambda a, b: max(a, b, key=unsigned),
    "xori": operator.xor,
}
# These take a positive constant on the right.
BY_CONSTANT: dict[str, Callable[[int, int], int]] = {
    "divsi": truncate,
    "remsi": lambda a, b: a - b * truncate(a, b),
    "remui": lambda a, b: unsigned(a) % b,
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "shli": operator.lshift,
    "shrsi": operator.rshift,
    "andi": operator.and_,
}
COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sge": operator.ge,
    "ugt": lambda a, b: unsigned(a) > unsigned(b),
    "ule": lambda a, b: unsigned(a) <= unsigned(b),
}
CONSTANTS = {f"%c{n}": n for n in range(5)}
IDS = ["%id", "%id1", "%span", "%piece", "%start", "%length", "%n"]


@dataclass
class Kernel:
    """A loop whose body computes indices and stores, as text and as steps."""

    rng: random.Random
    names: list[str] = field(default_factory=lambda: [*CONSTANTS, *IDS])
    lines: list[str] = field(default_factory=list)
    steps: dict[str, Callable[[Values], int]] = field(default_factory=dict)
    stores: list[tuple[str, str, str, str, str]] = field(default_factory=list)

    def pick(self) -> str:
        return self.rng.choice(self.names)

    def define(self, text: str, step: Callable[[Values], int]) -> str:
        name = f"%v{len(self.steps)}"
        self.lines.append(f"{name} = arith.{text} : index")
        self.steps[name] = step
        return name

    def binary(self, op: str, a: str, b: str) -> str:
        function = (BINARY | BY_CONSTANT)[op]
        return self.define(f"{op} {a}, {b}", lambda v: function(v[a], v[b]))

    def condition(self) -> str:
        op, a, b = self.rng.choice(list(COMPARISONS)), self.pick(), self.pick()
        return self.define(f"cmpi {op}, {a}, {b}", lambda v: COMPARISONS[op](v[a], v[b]))

    def mutate(self, a: str) -> str:
        """Mostly leaves `a` alone, so that kernels stay near correct ones."""
        b, kind = self.pick(), self.rng.randrange(12)
        if kind == 0:
            c = self.condition()
            return self.define(f"select {c}, {a}, {b}", lambda v: v[a] if v[c] else v[b])
        if kind == 1:
            return self.binary(self.rng.choice(list(BY_CONSTANT)), a, f"%c{self.rng.randint(1, 4)}")
        return self.binary(self.rng.choice(list(BINARY)), a, b) if kind == 2 else a

    def mutant(self, op: str, a: str, b: str) -> str:
        return self.mutate(self.binary(op, a, b))

    def add_store(self, packed: bool) -> None:
        if packed:
            position = self.mutant("muli", "%piece", "%c4")
            column = self.mutant("addi", "%start", position)
            valid = self.mutant("minsi", self.mutant("subi", "%length", position), "%c4")
        else:
            valid = self.rng.choice(["%c3", "%n"])
            column = self.mutant("muli", self.mutate("%id"), valid)
        row = self.mutant("addi", self.mutant("muli", "%i", "%c2"), "%id1")
        plane, guard = self.mutate(f"%c{len(self.stores)}"), self.condition()
        self.stores.append((guard, plane, row, column, valid))
        self.lines.append(
            f"scf.if {guard} {{ tile.store %t, %o[{plane}, {row}, {column}] along [2] "
            f"valid [{valid}] : tensor<16xf32> -> memref<?x?x?xf32> }}"
        )

    def text(self) -> str:
        constants = " ".join(
            f"{name} = arith.constant {n} : index" for name, n in CONSTANTS.items()
        )
        return f"""tile.kernel @k(%edges: memref<?xi64>, %o: memref<?x?x?xf32>, %n: index) {{
          {constants} %t = arith.constant dense<0.0> : tensor<16xf32>
          %id = tile.program_id 0 %id1 = tile.program_id 1
          %span, %piece = tile.find_piece %edges[%id] size {PIECE} : memref<?xi64>
          %start, %length = tile.span %edges[%span] : memref<?xi64>
          scf.for %i = %c0 to %c2 step %c1 {{ {" ".join(self.lines)} }}
        }}
        func.func @host(%edges: memref<?xi64>, %o: memref<?x?x?xf32>, %n: index) {{
          %x = arith.constant {GRID[0]} : index %y = arith.constant {GRID[1]} : index
          tile.launch @k grid(%x, %y) (%edges, %o, %n) : memref<?xi64>, memref<?x?x?xf32>, index
          return
        }}"""

    def run(self, edges: list[int], n: int) -> Iterator[tuple[int, int, int]]:
        firsts = [edge // PIECE + span for span, edge in enumerate(edges[:-1])]
        for x, y, i in itertools.product(range(GRID[0]), range(GRID[1]), range(2)):
            span = max(s for s, first in enumerate(firsts) if first <= x)
            ids = [x, y, span, x - firsts[span], edges[span], edges[span + 1] - edges[span], n]
            v = CONSTANTS | dict(zip(IDS, ids, strict=True)) | {"%i": i}
            for name, step in self.steps.items():
                v[name] = step(v)
            for guard, plane, row, column, valid in self.stores:
                for k in range(min(v[valid], 16) if v[guard] else 0):
                    yield v[plane], v[row], v[column] + k

    def races(self) -> bool:
        runs = (list(self.run(edges, n)) for edges in EDGES for n in (-2, 0, 1, 3, 5))
        return any(len(set(stored)) < len(stored) for stored in runs)


def main() -> None:
    rng = random.Random(int(sys.argv[1]))
    kernels = [Kernel(rng) for _ in range(int(sys.argv[2]))]
    for kernel in kernels:
        packed = rng.random() < 0.5
        for _ in range(rng.randint(1, 2)):
            kernel.add_store(packed)

    source = "\n// -----\n".join(k.text().replace("@k", f"@k{n}") for n, k in enumerate(kernels))
    command = ["gdn-opt", "--split-input-file", "--tile-verify-determinism"]
    run = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    refused = {int(n) for n in re.findall(r"determinism rule 2: .* of @k(\d+)", run.stderr)}
    crashed = run.returncode < 0
    if crashed or run.stderr.count("error:") != len(refused):
        sys.exit(f"gdn-opt failed for another reason:\n{run.stderr}")
    accepted = set(range(len(kernels))) - refused
    racing = {n for n, kernel in enumerate(kernels) if kernel.races()}
    if unsound := accepted & racing:
        sys.exit(f"accepted a race:\n{kernels[min(unsound)].text()}")
    if min(len(accepted), len(racing)) < len(kernels) / 5:
        sys.exit(f"too one-sided: {len(accepted)} accepted and {len(racing)} racing")
    print(f"{len(accepted)} accepted, {len(racing)} racing, {len(refused - racing)} unproved")


if __name__ == "__main__":
    main()
