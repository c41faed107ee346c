"""Bad input gets a message that names the cause, and an earlier output file stays as it was."""

import re

import pytest
import torch
from harness import EXAMPLES
from programs import BF16, boundaries, conv_inputs, conv_ir, delta_rule_inputs, delta_rule_ir

MIXER = EXAMPLES / "qwen35_mixer.mlir"
RANDOM = ["--random", "--seq-lens", "5"]


def refuses_inputs(gdn, program, inputs, naming, device="cpu"):
    arguments = [gdn.write_program(program), "--inputs", gdn.write_inputs(inputs)]
    process = gdn.refuses(*arguments, "--device", device, naming=naming)
    assert "run " not in process.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Usage: gdn"),
        (["walk"], "no command 'walk'"),
        (["run"], "no program"),
        (["run", MIXER], "no inputs"),
        (["run", MIXER, MIXER, *RANDOM], "one program at a time"),
        (["run", MIXER, *RANDOM, "--chek"], "--chek"),
        (["run", MIXER, *RANDOM, "--che"], "--che"),
        (["run", MIXER, *RANDOM, "--device"], "--device"),
        (["run", MIXER, *RANDOM, "--device", "tpu"], "tpu"),
        (["run", MIXER, *RANDOM, "--device", "emu:sm_70"], "sm_70"),
        (["run", MIXER, *RANDOM, "--device", "cpu", "--schedule", "fast"], "fast"),
        (["run", MIXER, *RANDOM, "--threads", "0"], "--threads"),
        (["run", MIXER, *RANDOM, "--threads=-1"], "--threads"),
        (["run", MIXER, *RANDOM, "--seed", "1.5"], "--seed"),
        (["run", MIXER, *RANDOM, "--cache-mode", "on"], "--cache-mode"),
        (["run", MIXER, *RANDOM, "--inputs", "in.safetensors"], "cannot be combined"),
        (["run", MIXER, *RANDOM, "--repeats", "3"], "--repeats"),
        (["run", MIXER, "--random"], "--seq-lens"),
        (["run", MIXER, "--inputs", "in.safetensors", "--seq-lens", "5"], "go with --random"),
        (["run", MIXER, "--input", "x.npy"], "NAME=X.npy"),
        (["bench", MIXER, *RANDOM, "--repeats", "0"], "--repeats"),
        (["cache"], "list, verify, clear or warm"),
        (["cache", "purge"], "purge"),
        (["cache", "warm"], "FILE.mlir"),
        (["cache", "warm", MIXER, "--target", "sm_75"], "sm_75"),
        (["cache", "clear", "--target", "cpu"], "whole cache"),
        (["doctor", "--device", "tpu"], "tpu"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_usage(gdn, arguments, words):
    assert words in gdn(*arguments, status=2).stderr


@pytest.mark.parametrize("lengths", ["-1", "5,", ",5", "5,,6", "2k", "1e3", "9" * 30, ""])
def test_malformed_lengths(gdn, lengths):
    gdn.refuses(MIXER, "--random", "--seq-lens", lengths, naming=["--seq-lens"])


def test_lengths_that_a_batch_cannot_have(gdn):
    program = gdn.write_program(conv_ir(conv_inputs(BF16, [1], packed=False)))
    gdn.refuses(program, "--random", "--seq-lens", "5,6", naming=["lengths must be equal"])


def test_lengths_beyond_any_memory(gdn):
    gdn.refuses(MIXER, "--random", "--seq-lens", 2**40, status=1, naming=["out of memory"])


@pytest.mark.parametrize(
    ("change", "naming"),
    [
        (lambda text: "", ["program.mlir"]),
        (lambda text: "\0\1\2", ["program.mlir"]),
        (lambda text: text[: len(text) // 2], ["program.mlir:"]),
        (lambda text: text.replace("{silu}", "{sliu}"), ["program.mlir:", "sliu"]),
        (lambda text: text.replace("6144x4x", "6144x9x"), ["program.mlir:", "width", "9"]),
        (lambda text: text.replace("xbf16", "xf64"), ["program.mlir:", "f64"]),
        (lambda text: text.replace("tensor<16xf32>", "tensor<8xf32>"), ["'a_log'", "16"]),
        (lambda text: text.replace("gdn.causal_conv1d", "gdn.conv"), ["gdn.conv"]),
    ],
    ids=["empty", "binary", "cut", "option", "width", "dtype", "shape", "op"],
)
def test_malformed_ir(gdn, change, naming):
    gdn.refuses(gdn.write_program(change(MIXER.read_text())), *RANDOM, naming=naming)


@pytest.mark.parametrize("path", ["absent", "."])
def test_a_file_that_cannot_be_read(gdn, path):
    gdn.refuses(path, *RANDOM, naming=[f"cannot read {path}"])
    gdn.refuses(MIXER, "--inputs", path, naming=[f"cannot read {path}"])
    gdn.refuses(MIXER, "--input", f"x={path}", naming=[f"cannot read {path}"])


def test_a_tile_program_has_no_reference(gdn):
    gdn.refuses(EXAMPLES / "tile_matmul.mlir", *RANDOM, "--check", naming=["no reference"])


def test_a_missing_tensor(gdn):
    inputs = delta_rule_inputs(BF16, [8])
    program = delta_rule_ir(inputs)
    inputs["b"] = inputs.pop("beta")
    refuses_inputs(gdn, program, inputs, ["missing input 'beta'", "in.safetensors holds 'b', "])


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("q", lambda t: t.float(), "f32, but the program takes [?, ?, 1, 32] bf16; --cast"),
        ("g", lambda t: t.to(torch.int8), "I8"),
        ("cu_seqlens", lambda t: t.float(), "[3] f32"),
        ("cu_seqlens", lambda t: t[None], "[1, 3] i32"),
        ("k", lambda t: t[0], "[40, 1, 32] bf16"),
        ("v", lambda t: t[..., :16], "[1, 40, 2, 16] bf16"),
        ("g", lambda t: t.mT, "[1, 2, 40] f32"),
        ("k", lambda t: t[:, :39], "39"),
        ("beta", lambda t: t.repeat(2, 1, 1), "2"),
        ("initial_state", lambda t: t[:1], "1"),
    ],
)
def test_a_wrong_type_or_shape(gdn, name, change, words):
    inputs = delta_rule_inputs(BF16, (10, 30))
    changed = inputs | {name: change(inputs[name])}
    refuses_inputs(gdn, delta_rule_ir(inputs), changed, [f"'{name}'", words])


def test_boundaries_with_a_batch_of_two(gdn):
    inputs = delta_rule_inputs(BF16, (20, 20), packed=False) | {"cu_seqlens": boundaries(10, 10)}
    refuses_inputs(gdn, delta_rule_ir(inputs), inputs, ["cu_seqlens", "2"])


@pytest.mark.parametrize("operator", ["conv", "delta_rule"])
@pytest.mark.parametrize(
    ("edges", "words"),
    [
        ([0, 30, 65], "65"),
        ([8, 30, 64], "8"),
        ([0, 40, 20], "20"),
        ([0, -1, 64], "-1"),
        ([0, 30, 2**32 + 64], str(2**32 + 64)),
        ([], ""),
    ],
    ids=["too far", "late start", "decreasing", "negative", "wraps as i32", "no entries"],
)
def test_bad_boundaries(gdn, device, operator, edges, words):
    make_inputs, make_ir = {
        "conv": (conv_inputs, conv_ir),
        "delta_rule": (delta_rule_inputs, delta_rule_ir),
    }[operator]
    inputs = make_inputs(BF16, (30, 34)) | {"cu_seqlens": torch.tensor(edges, dtype=torch.int64)}
    refuses_inputs(gdn, make_ir(inputs), inputs, ["cu_seqlens", words], device)


def test_two_results_with_one_name(gdn):
    program = gdn.write_program(MIXER.read_text().replace('"final_state"', '"o"'))
    gdn.refuses(program, *RANDOM, naming=["'o'"])


def test_no_gpu(gdn):
    gdn.env["CUDA_VISIBLE_DEVICES"] = ""
    for command in (["run", MIXER, *RANDOM], ["doctor"]):
        assert re.search("driver|GPU", gdn(*command, "--device", "cuda", status=1).stderr)


def test_no_nvrtc(gdn):
    gdn.env["GDN_NVRTC"] = str(gdn.folder / "absent.so")
    gdn.refuses(MIXER, *RANDOM, "--device", "emu:sm_80", status=1, naming=["NVRTC", "absent.so"])
    assert "absent.so" in gdn("doctor", "--device", "emu:sm_80", status=1).stdout
    gdn("run", MIXER, *RANDOM, "--device", "cpu", "--check")
