"""The forms in which programs and tensors arrive, and how results are written."""

import io
import json
import os
import resource
import signal
import stat
import struct
import subprocess
import tempfile

import numpy as np
import pytest
import torch
from harness import TOOLS, assert_same_bits
from programs import BF16, F32, conv_inputs, conv_ir, without
from safetensors.torch import load, save, save_file

INPUTS = without(conv_inputs(F32, (3, 4), channels=6), "initial_state")
PROGRAM = conv_ir(INPUTS)
FILES = ["program.mlir", "--device", "cpu", "--inputs", "in.safetensors"]


@pytest.fixture
def want(gdn):
    """Leaves program.mlir and in.safetensors in the folder."""
    return gdn.check_conv(INPUTS, "cpu")["y"]


def run(gdn, *arguments):
    (gdn.folder / "out.safetensors").unlink(missing_ok=True)
    gdn("run", *arguments, "--outputs", "out.safetensors")
    return gdn.read_outputs()["y"]


# Programs


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
def test_program_text_as_editors_save_it(gdn, want, encoding, newline):
    text = "// Caf\N{LATIN SMALL LETTER E WITH ACUTE}\n" + PROGRAM.rstrip()
    (gdn.folder / "program.mlir").write_text(text, encoding, newline=newline)
    assert_same_bits(run(gdn, *FILES, "--check"), want)
    assert print_ir((gdn.folder / "program.mlir").read_bytes()) == print_ir(PROGRAM.encode())


def print_ir(content, *flags):
    return subprocess.check_output([TOOLS / "gdn-opt", *flags], input=content, timeout=600)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (PROGRAM.encode("utf-16-le"), "UTF-16 with a byte-order mark"),
        (PROGRAM.encode("utf-32"), "not text in UTF-8"),
        (PROGRAM.encode("utf-16")[:-1], "starts as UTF-16, but is cut short"),
    ],
    ids=["no mark", "utf-32", "cut"],
)
def test_text_that_cannot_be_decoded(gdn, content, words):
    (gdn.folder / "program.mlir").write_bytes(content)
    gdn.refuses("program.mlir", "--random", "--seq-lens", 5, naming=["program.mlir: ", words])


def test_only_gdn_opt_reads_bytecode(gdn):
    bytecode = print_ir(PROGRAM.encode(), "--emit-bytecode")
    assert print_ir(bytecode) == print_ir(PROGRAM.encode())
    (gdn.folder / "program.mlir").write_bytes(bytecode)
    gdn.refuses("program.mlir", "--random", "--seq-lens", 5, naming=["MLIR bytecode"])


# .npy


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"], ids=["little", "big"])
def test_npy_in_every_form(gdn, want, version, order, byte_order):
    flags = []
    for name, tensor in INPUTS.items():
        array = tensor.numpy()
        array = array.astype(array.dtype.newbyteorder(byte_order), order=order)
        (gdn.folder / f"{name}.npy").write_bytes(npy(array, version))
        flags += ["--input", f"{name}={name}.npy"]
    assert_same_bits(run(gdn, "program.mlir", "--device", "cpu", *flags), want)


def test_npy_in_fortran_order_with_three_long_axes(gdn):
    inputs = conv_inputs(F32, (3, 3), packed=False, channels=6)
    want = gdn.check_conv(inputs, "cpu")["y"]
    np.save(gdn.folder / "x.npy", np.asfortranarray(inputs["x"].numpy()))
    gdn.write_inputs(inputs | {"x": torch.zeros(1)})
    assert_same_bits(run(gdn, *FILES, "--input", "x=x.npy"), want)


def test_npy_holds_bf16_as_two_raw_bytes(gdn):
    inputs = conv_inputs(BF16, (3, 4))
    want = gdn.check_conv(inputs, "cpu")["y"]
    np.save(gdn.folder / "x.npy", inputs["x"].view(torch.int16).numpy().view("V2"))
    gdn.write_inputs(without(inputs, "x"))
    assert_same_bits(run(gdn, *FILES, "--input", "x=x.npy"), want)


@pytest.mark.parametrize(
    ("shape", "dtype"), [("(1, 7, 6)", "float32"), ("(1L, 7L, 6L)", "=f4"), ("( 1 ,7,\n6, )", "<f")]
)
def test_npy_headers_of_other_writers(gdn, want, shape, dtype):
    header = f'{{"shape": {shape}, "fortran_order": False, "descr": "{dtype}"}}'
    (gdn.folder / "x.npy").write_bytes(npy_with_header(header) + INPUTS["x"].numpy().tobytes())
    assert_same_bits(run(gdn, *FILES, "--input", "x=x.npy"), want)


def test_cast_rounds_as_torch_does(gdn):
    wide = conv_inputs(F32, (3, 4))
    narrow = {name: t.to(BF16) if t.is_floating_point() else t for name, t in wide.items()}
    want = gdn.check_conv(narrow, "cpu")["y"]
    gdn.write_inputs(wide | {"x": wide["x"].double(), "cu_seqlens": wide["cu_seqlens"].long()})
    gdn.refuses(*FILES, naming=["'x' in in.safetensors", "f64", "--cast"])
    assert_same_bits(run(gdn, *FILES, "--cast"), want)

    gdn.write_inputs(narrow | {"cu_seqlens": torch.tensor([0, 3, 2**32 + 7])})
    gdn.refuses(*FILES, "--cast", naming=["'cu_seqlens'", "4294967303", "does not fit i32"])


X_NPY = npy(INPUTS["x"].numpy())


def npy_with_header(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *((X_NPY[:length], "cut short") for length in (0, 3, 6, 7, 9, 10, 60, 128, -1)),
        (X_NPY + b"\0", "168 bytes, but 169 follow"),
        (X_NPY.replace(b"(1, 7, 6)", b"(1, 9, 6)"), "cut short"),
        (X_NPY.replace(b"(1, 7, 6)", b"(1,-7, 6)"), "'shape'"),
        (X_NPY.replace(b"NUMPY\1", b"NUMPY\4"), "version is 4"),
        (X_NPY.replace(b"False", b"Maybe"), "fortran_order"),
        (X_NPY.replace(b"{", b"["), "not a dictionary"),
        (npy_with_header("{'descr': '<f4'"), "not a dictionary"),
        (npy_with_header("{'descr': '<f4'}"), "needs 'descr', 'fortran_order' and 'shape'"),
        (
            npy_with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({2**62}, 4)}}"),
            "too large",
        ),
        (npy(np.zeros(3, "i1")), "'|i1'"),
        (npy(np.zeros(3, "f4,f4")), "structured"),
        (npy(np.array([None])), "'|O'"),
        (b"PK\3\4 and so on", "zip archive"),
        (b"0.5,0.25\n", "not a .npy file"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_bad_npy(gdn, content, words):
    gdn.write_program(PROGRAM)
    gdn.write_inputs(INPUTS)
    (gdn.folder / "x.npy").write_bytes(content)
    gdn.refuses(*FILES, "--input", "x=x.npy", naming=["x.npy: ", words])


def test_input_must_name_each_argument_once(gdn, want):
    (gdn.folder / "x.npy").write_bytes(X_NPY)
    gdn.refuses(*FILES, "--input", "X=x.npy", naming=["'X'", "takes 'x', 'weight'"])
    gdn.refuses(*FILES, "--input", "x=x.npy", "--input", "x=x.npy", naming=["'x' twice"])
    gdn.refuses("program.mlir", "--input", "x=x.npy", naming=["missing input 'weight', 'bias'"])


# safetensors

SAVED = save(INPUTS)
HEADER_END = 8 + struct.unpack("<Q", SAVED[:8])[0]
HEADER, DATA = json.loads(SAVED[8:HEADER_END]), SAVED[HEADER_END:]
X_BEGIN, X_END = HEADER["x"]["data_offsets"]


def with_header(text, data=DATA):
    return struct.pack("<Q", len(text.encode())) + text.encode() + data


def with_x(**fields):
    return with_header(json.dumps(HEADER | {"x": HEADER["x"] | fields}))


def test_safetensors_may_hold_more_than_is_needed(gdn, want):
    others = {"mask": torch.ones(3, dtype=torch.bool), "none": torch.ones(0), '[{"' * 40: want}
    save_file(INPUTS | others, gdn.folder / "in.safetensors", metadata={"format": "pt"})
    assert_same_bits(run(gdn, *FILES), want)


def test_tensors_may_come_through_a_pipe(gdn, want):
    for content, flags in (SAVED, ["--inputs=-"]), (X_NPY, [*FILES[3:], "--input=x=/dev/stdin"]):
        (gdn.folder / "out.safetensors").unlink()
        command = [TOOLS / "gdn", "run", *FILES[:3], *flags, "--outputs=out.safetensors"]
        subprocess.run(command, input=content, cwd=gdn.folder, env=gdn.env, check=True)
        assert_same_bits(gdn.read_outputs()["y"], want)


def test_safetensors_with_unaligned_data(gdn, want):
    text = json.dumps(HEADER, indent=1)
    (gdn.folder / "in.safetensors").write_bytes(with_header(text.ljust(len(text) | 1)))
    assert_same_bits(run(gdn, *FILES), want)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        *((SAVED[:length], "cut short") for length in (0, 7, 8, 50, HEADER_END, -1)),
        (SAVED + b"\0", "belong to no tensor"),
        (b"\xff" * 8 + SAVED[8:], f"claims {2**64 - 1} bytes"),
        (with_header("{"), "not JSON"),
        (with_header(json.dumps(HEADER)[:-1] + ",}"), "no entry starts at byte"),
        (with_header(json.dumps(HEADER) * 2), "not JSON"),
        (
            with_header(json.dumps(HEADER).replace('"bias"', '"\\u0078"')),
            "two tensors are named 'x'",
        ),
        (with_header("[]"), "not a JSON object"),
        (with_header("[" * 1_000_000), "nested too deeply"),
        (with_header('{"x": 3}'), "'x' no dtype"),
        (with_x(shape=[1, 8, 6]), "'x' is [1, 8, 6] F32, which takes 192 bytes"),
        (with_x(shape=[1, -7, -6]), "shape of 'x'"),
        (with_x(shape=[2**62, 4, 42]), "too large"),
        (with_x(dtype="F16"), "takes 84 bytes"),
        (with_x(dtype="F31"), "'x' has the dtype F31"),
        (with_x(data_offsets=[X_END, X_BEGIN]), "data_offsets of 'x'"),
        (with_x(data_offsets=[X_BEGIN]), "data_offsets of 'x'"),
        (with_x(data_offsets=[X_BEGIN - 4, X_END - 4]), "overlap"),
        (with_x(data_offsets=[2**62, 2**62 + 168]), "belong to no tensor"),
        (X_NPY, "a .npy file"),
        (b"version https:", "Git LFS"),
        (b"PK\3\4 and so on", "zip archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_bad_safetensors(gdn, content, words):
    gdn.write_program(PROGRAM)
    (gdn.folder / "in.safetensors").write_bytes(content)
    gdn.refuses(*FILES, naming=["in.safetensors: ", words])


# Outputs


@pytest.mark.parametrize("path", ["in.safetensors", "./program.mlir", "link"])
def test_outputs_may_not_replace_an_input(gdn, want, path):
    (gdn.folder / "link").symlink_to("in.safetensors")
    before = (gdn.folder / path).read_bytes()
    assert "would replace the input" in gdn("run", *FILES, "--outputs", path, status=2).stderr
    assert (gdn.folder / path).read_bytes() == before


@pytest.mark.parametrize("path", ["absent/out.safetensors", ".", ""])
def test_an_impossible_output_is_refused_before_the_run(gdn, want, path):
    process = gdn("run", *FILES, "--outputs", path, status=2)
    assert f"cannot write {path}" in process.stderr
    assert process.stdout == ""


def test_a_write_that_fails_halfway_leaves_the_old_file(gdn, want):
    def limit_file_size():
        # With the signal ignored, a write past the limit fails as on a full disk.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    before = {path: path.read_bytes() for path in gdn.folder.iterdir()}
    process = gdn(
        "run", *FILES, "--outputs", "out.safetensors", status=1, preexec_fn=limit_file_size
    )
    assert "cannot write out.safetensors: File too large" in process.stderr
    assert {path: path.read_bytes() for path in gdn.folder.iterdir()} == before


def test_a_link_stays_a_link_and_a_file_keeps_its_mode(gdn, want):
    target = gdn.folder / "private"
    target.touch(0o600)
    (gdn.folder / "link").symlink_to(target)
    gdn("run", *FILES, "--outputs", "link")
    assert (gdn.folder / "link").is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert_same_bits(load(target.read_bytes())["y"], want)


def test_a_link_to_a_file_that_is_yet_to_be_made(gdn, want):
    (gdn.folder / "link").symlink_to("new")
    gdn("run", *FILES, "--outputs", "link")
    assert (gdn.folder / "link").is_symlink()
    assert_same_bits(load((gdn.folder / "new").read_bytes())["y"], want)


def test_a_link_to_a_file_without_a_name(gdn, want):
    """Such is /dev/stdout, where a job's output goes to a temporary file."""
    with tempfile.TemporaryFile() as file:
        (gdn.folder / "link").symlink_to(f"/proc/self/fd/{file.fileno()}")
        gdn("run", *FILES, "--outputs", "link", pass_fds=[file.fileno()])
        assert (gdn.folder / "link").is_symlink()
        assert_same_bits(load(file.read())["y"], want)


def test_outputs_may_go_into_a_pipe(gdn, want):
    pipe = gdn.folder / "pipe"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        gdn("run", *FILES, "--outputs", pipe)
        assert_same_bits(load(reader.read())["y"], want)
    assert pipe.is_fifo()
