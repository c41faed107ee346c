"""Runs the `gdn` command as a user would, and judges what it gives."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import recurrence
import torch
from programs import BF16, F16, F32, conv_ir, delta_rule_ir
from safetensors.torch import load, save_file

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
#: Without a build, the tools are those that the wheel has installed.
TOOLS = BUILD / "bin" if BUILD.is_dir() else Path(sys.executable).parent
EXAMPLES = ROOT / "examples"
GPU_TARGETS = ("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120")

#: Of RMS(result - reference) / RMS(reference), by the type of the inputs.
LIMITS = {F32: 1e-4, F16: 0.005, BF16: 0.01}
each_dtype = pytest.mark.parametrize("dtype", [BF16, F16, F32], ids=["bf16", "f16", "f32"])


def relative_error(got, want):
    assert got.shape == want.shape
    assert got.isfinite().all(), f"{(~got.isfinite()).sum()} values are NaN or infinite"
    return ((got.double() - want.double()).norm() / want.double().norm().clamp_min(1e-30)).item()


def assert_same_bits(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    bits = {2: torch.int16, 4: torch.int32}[got.element_size()]
    differing = (got.view(bits) != want.view(bits)).sum().item()
    assert differing == 0, f"{differing} of {got.numel()} values differ"


def assert_all_same_bits(got, want):
    assert got.keys() == want.keys()
    for name in want:
        assert_same_bits(got[name], want[name])


class Gdn:
    def __init__(self, folder, cache, assembles=False):
        self.folder = folder
        #: Whether `run` has ptxas take each program that it emulates.
        self.assembles = assembles
        ignored = ("GDN_DUMP_DIR", "GDN_NUM_THREADS")
        self.env = {name: value for name, value in os.environ.items() if name not in ignored}
        self.env["GDN_CACHE_DIR"] = str(cache)
        #: The JSON that the last `run` printed.
        self.report = None

    def __call__(self, *arguments, status=0, **popen):
        process = subprocess.run(
            [TOOLS / "gdn", *map(str, arguments)],
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            **popen,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).stdout)

    def write_program(self, program):
        """Takes IR text or a path."""
        if isinstance(program, Path):
            return program
        (self.folder / "program.mlir").write_text(program)
        return "program.mlir"

    def write_inputs(self, inputs):
        dense = {n: t.clone(memory_format=torch.contiguous_format) for n, t in inputs.items()}
        save_file(dense, self.folder / "in.safetensors")
        return "in.safetensors"

    def read_outputs(self):
        return load((self.folder / "out.safetensors").read_bytes())

    def run(self, program, inputs, device="cpu", flags=()):
        files = ["--inputs", self.write_inputs(inputs), "--outputs", "out.safetensors"]
        program = self.write_program(program)
        if self.assembles and device.startswith("emu:"):
            schedule = flags[flags.index("--schedule") + 1] if "--schedule" in flags else "auto"
            target = device.removeprefix("emu:")
            self("cache", "warm", program, "--target", target, "--schedule", schedule)
        self.report = self.json("run", program, "--device", device, *files, *flags)
        return self.read_outputs()

    def check(self, program, inputs, want, limit, device="cpu"):
        """The results must match `want`, and `--check` must find the very same error."""
        got = self.run(program, inputs, device, ["--check"])
        assert got.keys() == want.keys()
        for name in want:
            error = relative_error(got[name], want[name])
            assert error <= limit, name
            found = self.report["check"]["results"][name]["error"]
            assert found == pytest.approx(error, rel=1e-4, abs=1e-12), name
        return got

    def check_delta_rule(self, inputs, device, **options):
        want = _expect(recurrence.delta_rule, inputs, options)
        limit = LIMITS[inputs["v"].dtype]
        return self.check(delta_rule_ir(inputs, **options), inputs, want, limit, device)

    def check_conv(self, inputs, device, **options):
        want = _expect(recurrence.conv, inputs, options)
        limit = LIMITS[inputs["x"].dtype]
        return self.check(conv_ir(inputs, **options), inputs, want, limit, device)

    def refuses(self, *arguments, naming, status=2):
        """`gdn run` must fail with these words, and leave an earlier output file as it was."""
        output = self.folder / "out.safetensors"
        output.write_bytes(b"earlier results")
        before = sorted(self.folder.iterdir())
        process = self("run", *arguments, "--outputs", output.name, status=status)
        for words in naming:
            assert words in process.stderr
        assert output.read_bytes() == b"earlier results"
        assert sorted(self.folder.iterdir()) == before
        return process


def _expect(operator, inputs, options):
    """Leaves out the options that change the program but not the mathematics."""
    mathematical = {
        n: v for n, v in options.items() if n not in ("final_state", "mode", "schedule")
    }
    want = operator(**inputs, **mathematical)
    if not options.get("final_state", True):
        del want["final_state"]
    return want
