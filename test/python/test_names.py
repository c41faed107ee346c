"""A name in a program or a file never becomes code or a path, and any path may be given."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
import torch
from harness import EXAMPLES, TOOLS, assert_same_bits
from model_configs import LLAMA, count
from programs import BF16
from safetensors.torch import load, save

RMSNORM = (EXAMPLES / "tile_rmsnorm.mlir").read_text()
INPUTS = {"x": torch.linspace(-2, 2, 5 * 128).view(5, 128).to(BF16), "weight": torch.ones(128)}
#: It would leave a folder, end a string, a comment and a line of C++, and upset a formatter.
NAME = '../../MARK/"; */ }\n#error MARK {0} %s%n \\ \u00e9\0' + "x" * 300


def quote(name):
    return '"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'


def opt(gdn, text, *arguments, status=0):
    process = subprocess.run(
        [TOOLS / "gdn-opt", gdn.write_program(text), *arguments],
        cwd=gdn.folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert process.returncode == status, process.stderr
    return process


def rename(text, name):
    """Puts `name` into every symbol, string and location, and on every op."""
    text = re.sub(r'"(.*?)"', lambda match: quote(name + match[1]), text)
    # The one role whose name has a meaning.
    text = text.replace(quote(name + "load"), '"load"')
    text = re.sub(r"@(\w+)", lambda match: "@" + quote(name + match[1]), text)
    noted = f"{{my.note = {quote(name)}}} "
    text = re.sub(
        r"(arith\.(addf|mulf|muli) [^{\n]*?): ", lambda match: f"{match[1]}{noted}: ", text
    )
    place = f" loc({quote(name)}({quote(name)}:1:1))"
    return re.sub(r"(?m)^ +(%|tile\.[^k]).*[^{]$(?<!\))", lambda match: match[0] + place, text)


def without_symbols(code):
    """A CUDA kernel is named for profilers, by the letters and digits of its own name."""
    return re.sub(r"\bgdn(\d+)_[A-Za-z0-9_]{1,40}\(", r"kernel\1(", code)


# Names


@pytest.mark.parametrize(
    ("example", "flags"),
    [
        ("tile_rmsnorm", ["--target=cpu", "--emit=llvm"]),
        ("qwen35_mixer", ["--target=sm_80", "--emit=cuda"]),
        ("tile_matmul", ["--target=sm_90a", "--schedule=wgmma", "--emit=cuda"]),
    ],
)
def test_names_do_not_change_the_code(gdn, example, flags):
    # As tile IR, it has kernels, requirements and roles to rename.
    text = opt(gdn, EXAMPLES / f"{example}.mlir", *flags[:-1], "--emit=tile").stdout
    assert ("tile.roles" in text) == (example == "tile_matmul")
    plain, named = (opt(gdn, program, *flags).stdout for program in (text, rename(text, NAME)))
    assert without_symbols(named) == without_symbols(plain)


def test_names_stay_out_of_paths(gdn, device):
    want = gdn.run(RMSNORM, INPUTS, device)["y"]
    root, gdn.folder = gdn.folder, gdn.folder / "a/b/work"
    gdn.folder.mkdir(parents=True)
    gdn.env |= {"GDN_DUMP_DIR": "dump", "GDN_CACHE_DIR": "cache"}
    inputs = {NAME + name: tensor for name, tensor in INPUTS.items()}
    assert_same_bits(gdn.run(rename(RMSNORM, NAME), inputs, device)[NAME + "y"], want)
    assert gdn.report["program"] == NAME + "rmsnorm"

    expected = (
        r"(in|out)\.safetensors|program\.mlir|cache/[0-9a-f]{64}\.gdn"
        r"|dump/\w{64}-\w+-[0-9a-f]{12}/\d{3}-[\w-]+\.\w+"
    )
    files = [path for path in (root / "a").rglob("*") if path.is_file()]
    assert any(path.name.endswith((".cu", ".ll")) for path in files)
    for path in files:
        assert re.fullmatch(expected, str(path.relative_to(gdn.folder)), re.ASCII)


def test_a_requirements_message_is_no_format(gdn):
    check = 'tile.require ge %rows, %c32, "{0} {7} %s%n"\n  %blocks ='
    program = gdn.write_program(RMSNORM.replace("%blocks =", check))
    gdn.refuses(program, "--device=cpu", "--random", "--seq-lens=5", naming=["{0} {7} %s%n"])


@pytest.mark.parametrize(
    "fault",
    [
        'func.func @f(%a: i7 loc("other":1:1)) { return } loc("other":1:1)',
        'func.func @f() -> f32 { return loc("other":1:1) }',
    ],
    ids=["in a pass", "in the verifier"],
)
def test_the_file_of_a_location_is_not_opened(gdn, fault):
    (gdn.folder / "other").write_text("another file's line\n")
    program = gdn.write_program(fault)
    for message in (
        gdn("run", program, "--device=cpu", "--random", "--seq-lens=5", status=2).stderr,
        opt(gdn, fault, "--tile-print-launch-plan", status=2).stderr,
    ):
        assert "other:1:1: error: " in message
        assert "another file" not in message


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        (RMSNORM + 'emitc.verbatim "#error MARK"', "'emitc.verbatim' op cannot stand in"),
        (RMSNORM + "llvm.func @gdn_kernel_0() { llvm.return }", "'llvm.func' op cannot stand in"),
        (RMSNORM + "module { llvm.func @f() }", "'builtin.module' op cannot stand in"),
        (
            'module attributes {llvm.module_asm = [".incbin \\"other\\""]} '
            "{ func.func @f() { return } }",
            'cannot set "llvm.module_asm"',
        ),
        (
            RMSNORM.replace("%block =", 'emitc.verbatim "#error MARK"\n%block =', 1),
            "not among the ops that a kernel may hold",
        ),
    ],
    ids=["C++", "function", "module", "assembly", "C++ in a kernel"],
)
def test_a_program_cannot_bring_code_of_its_own(gdn, text, naming):
    gdn.refuses(
        gdn.write_program(text), "--device=cpu", "--random", "--seq-lens=5", naming=[naming]
    )
    assert naming in opt(gdn, text, "--emit=cuda", status=2).stderr


# Paths


@pytest.mark.parametrize(
    "name",
    [
        "Mod\u00e8les de l'\u00e9t\u00e9 \u6a21\u578b",
        "100% [a=b], {0} $x*",
        os.fsdecode(b"caf\xe9"),
    ],
    ids=["accents", "signs", "not UTF-8"],
)
def test_a_path_may_hold_anything(gdn, name):
    want = gdn.run(RMSNORM, INPUTS)["y"]
    folder = gdn.folder / name
    folder.mkdir()

    def write(suffix, content):
        (path := folder / f"{name}.{suffix}").write_bytes(content)
        return path

    program, output = write("mlir", RMSNORM.encode()), write("out", b"")
    with open(weight := write("npy", b""), "wb") as file:
        np.save(file, INPUTS["weight"].numpy())
    inputs = ["--inputs", write("in", save({"x": INPUTS["x"]})), "--input", f"weight={weight}"]
    gdn.env |= {"GDN_DUMP_DIR": str(folder / "dump"), "GDN_CACHE_DIR": str(folder / "cache")}
    for cache in "miss", "hit":
        report = gdn.json("run", program, "--device=cpu", *inputs, "--outputs", output)
        assert report["cache"] == cache
        assert_same_bits(load(output.read_bytes())["y"], want)
        # A dump would compile again.
        gdn.env.pop("GDN_DUMP_DIR", None)
    assert any((folder / "dump").glob("rmsnorm-*/*.ll"))
    assert len(gdn.json("cache", "list")["entries"]) == 1

    opt(gdn, program, "-o", output)
    assert "tile.kernel @rmsnorm_block" in output.read_text()

    (folder / "config.json").write_text(json.dumps(LLAMA))
    report = gdn.json("flops", folder, "--seq-lens-file", write("txt", b"5\n"))
    assert report == count(gdn, LLAMA, [5])
