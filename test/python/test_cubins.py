"""How ptxas assigns registers around `setmaxnreg` and `wgmma`, which the emulator cannot see.

A group that asks for registers which its block does not have waits for ever, and a warp faults on
one that it has given away. ptxas before 13.3 is also known to touch those of a running product.
"""

import re
import subprocess
from typing import NamedTuple

import pytest
import triton
from delta_rule_gradients import backward_ir
from hopper import emit
from programs import BF16, delta_rule_ir, without
from sweeps import sweep
from test_delta_rule import FUSED
from test_roles import add_round_trip, roles
from test_segments import UPSTREAM
from test_wgmma import qwen_inputs
from tile_programs import Program

INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/ +(@\S+ )?([\w.]+)(.*?);")


class Warp(NamedTuple):
    #: How many registers it owns.
    count: int
    #: For each running group of products, and then the open one: accumulators, left operands.
    groups: tuple = ((frozenset(), frozenset()),)

    def run(self, opcode, operands):
        """Checks one instruction, and gives the warp after it."""
        # A short vector is aligned, so its first register stands for it.
        named = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        if opcode.startswith("USETMAXREG"):
            count = int(operands.split()[-1], 16)
            assert count <= self.count if "DEALLOC" in opcode else count >= self.count
            return self._replace(count=count)
        if opcode.startswith("WARPGROUP.DEPBAR"):
            return self._replace(groups=self.groups[-1 - int(operands.split()[-1], 16) :])
        assert max(named, default=0) < self.count
        if opcode.startswith("HGMMA"):
            return self.start_product(opcode, operands)
        written = {int(number) for number in re.findall(r"^ *R(\d+)", operands)}
        for sums, left in self.groups:
            assert sums.isdisjoint(named)
            assert left.isdisjoint(written)
        return self

    def start_product(self, opcode, operands):
        *running, (sums, left) = self.groups
        # ptxas spells an empty group as a product into RZ.
        if match := re.match(r" *R(\d+), (?:R(\d+))?", operands):
            first, columns = int(match[1]), int(re.match(r"HGMMA\.64x(\d+)x", opcode)[1])
            sums |= set(range(first, first + columns // 2))
            left |= {int(match[2]) + i for i in range(4) if match[2]}
            assert max(sums) < self.count
        opened = Warp(0).groups if "gsb" in operands else ()
        return self._replace(groups=(*running, (sums, left), *opened))


def follow_all_paths(name, text, registers):
    code, labels = [], {}
    for line in text.splitlines():
        if label := re.fullmatch(r"(\S+):", line):
            labels[label[1]] = len(code)
        elif instruction := INSTRUCTION.search(line):
            code.append(instruction.groups())
    pending, seen = [(0, Warp(registers))], set()
    while pending:
        if (state := pending.pop()) in seen:
            continue
        seen.add(state)
        position, warp = state
        guard, opcode, operands = code[position]
        try:
            warp = warp.run(opcode, operands)
        except AssertionError as error:
            raise AssertionError(f"{name}: {opcode}{operands}") from error
        family = opcode.partition(".")[0]
        if family in ("BRA", "CALL"):
            pending.append((labels[re.search(r"`\((.*)\)", operands)[1]], warp))
        if guard or family not in ("BRA", "EXIT", "RET") or (family == "BRA" and "," in operands):
            pending.append((position + 1, warp))
    unreached = set(range(len(code))) - {position for position, _ in seen}
    assert {code[position][1] for position in unreached} <= {"NOP", "BRA"}, name


def check_registers(gdn, program):
    """Returns how many kernels have roles with registers of their own, and ptxas's report."""
    cubin = gdn.folder / "kernels.cubin"
    log = emit(gdn, program, "cubin", "wgmma", "--resource-usage", "-o", cubin).stderr
    source = emit(gdn, program, "cuda").stdout
    command = [triton.knobs.nvidia.nvdisasm.path, "--print-code", "--no-dataflow", cubin]
    listing = subprocess.check_output(command, text=True)
    kernels = re.findall(r"^\.text\.(\w+):(.*?)(?=^//-|\Z)", listing, re.M | re.S)
    kernels = [(name, text) for name, text in kernels if "USETMAXREG" in text]
    for name, text in kernels:
        used = int(re.search(rf"'{name}'.*?Used (\d+) registers", log, re.S)[1])
        threads = int(re.search(rf"__launch_bounds__\((\d+), 1\) void {name}\(", source)[1])
        registers = -(-used // 8) * 8
        # The compiler has shared out this many among the roles.
        assert registers >= min(2**16 // threads, 255) // 8 * 8, name
        follow_all_paths(name, text, registers)
    return len(kernels), log


@pytest.mark.parametrize(
    "culprit",
    ["MOV R40, R0", "FADD R0, R31, R1", "MOV R11, R0", "USETMAXREG.DEALLOC.CTAPOOL 0x30"],
)
def test_the_check_finds_each_kind_of_fault(culprit):
    def follow(line):
        code = ["HGMMA.64x16x16.F32.BF16 R24, R8, gdesc[UR4], R24, gsb0", line]
        code += ["WARPGROUP.DEPBAR.LE gsb0, 0x0", "MOV R8, R24", "EXIT"]
        follow_all_paths("kernel", "\n".join(f"/*0000*/ {text} ;" for text in code), 40)

    follow("MOV R39, R11")
    with pytest.raises(AssertionError, match=culprit):
        follow(culprit)


def test_small_kernels_start_with_all_that_their_roles_share(gdn):
    program = Program()
    splits = [
        [("main", 4, 256), ("other", 4, 24)],
        [("main", 4, 232), ("other", 4, 232), ("load", 1, 40)],
        [("main", 8, 176), ("other", 4, 128), ("load", 1, 32)],
        [("main", 16, 112), ("other", 4, 32)],
    ]
    for split in splits:
        add_round_trip(program.kernel("round_trip", flags=[roles(*split)]))
    assert check_registers(gdn, str(program))[0] == len(splits)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("mode", ["det", "det, segment = 4096"])
@sweep(mode=["det"])
def test_the_roles_of_the_delta_rule_keep_to_their_registers(gdn, direction, mode):
    inputs = qwen_inputs(BF16, [1])
    if direction == "forward":
        program = delta_rule_ir(without(inputs, *UPSTREAM), mode=mode, **FUSED)
    else:
        program = backward_ir(inputs, mode=mode, **FUSED)
    kernels, log = check_registers(gdn, program)
    assert kernels > 0
    assert set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
    assert "serialized" not in log
