"""The rest of the package: programs from text, FLOPs, the cache and imports."""

import json
import logging
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import recurrence
import torch
from harness import BUILD, EXAMPLES, assert_same_bits, relative_error
from judge import RECURRENT, rule
from programs import BF16, F32, conv_inputs, conv_ir, delta_rule_inputs, recurrent_ir, without

import gdnjit
from gdnjit import TensorSpec

CALL = """
x, weight = torch.ones(1, 5, 8), torch.ones(8, 4)
assert gdnjit.det.causal_conv1d_det(x, weight)[0][0, :, 0].tolist() == [1, 2, 3, 4, 4]
"""


needs_build = pytest.mark.skipif(
    not BUILD.is_dir(), reason="needs the checkout's build, and gdnjit comes from a wheel"
)


def python(code, **env):
    process = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, cwd="/", capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process


def test_a_program_from_text(backend):
    inputs = conv_inputs(F32, (5, 9), channels=8)
    program = gdnjit.compile(conv_ir(inputs, silu=True))
    assert program.inputs[0] == TensorSpec("x", F32, (None, None, 8), False, False)
    assert [spec.name for spec in program.results] == ["y", "final_state"]
    y, state = program(inputs["x"], **without(inputs, "x"))
    want = recurrence.conv(**inputs, silu=True)
    assert relative_error(y, want["y"]) < 1e-6
    assert_same_bits(state, want["final_state"].float())
    if backend != "cuda":
        assert program.cost(**inputs)["model_flops"] == 2 * 4 * 8 * 14


def test_a_program_is_first_loaded_on_the_current_gpu_if_that_can_be_used(monkeypatch):
    text, asked = (EXAMPLES / "tile_rmsnorm.mlir").read_text(), []
    library = gdnjit._native.library
    for_the_cpu = library.compile(text, "cpu", "")

    def record(text, device, schedule):
        asked.append(device)
        return for_the_cpu

    monkeypatch.setattr(library, "compile", record)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 99)
    gdnjit.compile(text)
    monkeypatch.setattr(library, "check_device", lambda name: None)
    gdnjit.compile(text)
    assert asked == ["auto", "cuda:99"]


def test_a_program_with_a_scalar_and_a_pool():
    inputs = delta_rule_inputs(BF16, (3, 2))
    o, state = rule(RECURRENT, scale=0.25)(**inputs)
    inputs["pool"] = inputs.pop("initial_state")
    inputs["scale"] = 0.25
    program = gdnjit.compile(recurrent_ir(inputs), device="cpu")
    version = inputs["pool"]._version
    assert_same_bits(program(**inputs), o)
    assert_same_bits(inputs["pool"], state)
    assert inputs["pool"]._version > version
    with pytest.raises(TypeError, match="'scale' must be a number"):
        program(**inputs | {"scale": None})


def test_bad_programs_and_bad_calls():
    with pytest.raises(ValueError, match="<string>:2:"):
        gdnjit.compile("\nfunc.func @f(")
    with pytest.raises(TypeError, match="'ir_text'"):
        gdnjit.compile(EXAMPLES / "tile_rmsnorm.mlir")
    text = (EXAMPLES / "tile_rmsnorm.mlir").read_text()
    with pytest.raises(ValueError, match="tpu"):
        gdnjit.compile(text, device="tpu")

    program = gdnjit.compile(text)
    x, weight = torch.ones(3, 128, dtype=BF16), torch.ones(128)
    for error, name, arguments, keywords in (
        (TypeError, "weight", [x], {}),
        (TypeError, "x", [x, weight], {"x": x}),
        (TypeError, "bias", [x, weight], {"bias": x}),
        (TypeError, "weight", [x, 1.0], {}),
        (ValueError, "x", [x.float(), weight], {}),
        (ValueError, "x", [x[:, 1:], weight], {}),
        (ValueError, "weight", [x, weight.to("meta")], {}),
    ):
        with pytest.raises(error, match=f"'{name}'"):
            program(*arguments, **keywords)
    y = program(x, weight.requires_grad_())
    assert torch.equal(y, x)
    with pytest.raises(RuntimeError, match="'rmsnorm' has no gradient"):
        y.sum().backward()


def test_other_threads_run_during_a_call_of_the_library():
    text = conv_ir(conv_inputs(F32, (5,), channels=13))
    started, steps = threading.Event(), []
    other = threading.Thread(target=lambda: started.wait() and steps.append("other"))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(600)
    try:
        other.start()
        started.set()
        gdnjit.compile(text, device="cpu")
        steps.append("compiled")
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert steps == ["other", "compiled"]


@needs_build
def test_tensors_on_a_gpu_choose_it_and_its_current_stream(tmp_path):
    env = {"LD_LIBRARY_PATH": str(BUILD / "unit/mock"), "GDN_MOCK_GPUS": "75,86"}
    env["GDN_CACHE_DIR"] = str(tmp_path)
    script = Path(__file__).with_name("call_on_mock_gpu.py")
    command = [sys.executable, script, BUILD / "lib/libgdn_python.so"]
    output = subprocess.check_output(command, env=os.environ | env, text=True)
    assert output == "[1.0, 2.0, 3.0, 4.0, 4.0]\n"


def test_a_compile_is_logged(caplog):
    with caplog.at_level(logging.INFO, "gdnjit"):
        gdnjit.compile(conv_ir(conv_inputs(F32, (5,), channels=14)), device="cpu")
    assert "miss" in caplog.text


class TestFlops:
    CONFIG = {  # noqa: RUF012
        "model_type": "llama",
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_hidden_layers": 2,
        "vocab_size": 100,
    }

    def test_every_form_of_a_config_gives_what_the_command_gives(self, gdn, tmp_path):
        from transformers import AutoConfig

        path = tmp_path / "config.json"
        path.write_text(json.dumps(self.CONFIG))
        step = ["--batch", 4, "--step-time", 0.5, "--gpus", 2, "--gpu", "H100", "--bidirectional"]
        want = gdn.json("flops", path, "--seq-lens", "30,7", *step)
        assert want["forward"]["attention_core"] == 2 * 4 * 64 * (30**2 + 7**2)
        options = {"batch": 4, "step_time": 0.5, "gpus": 2, "gpu": "H100", "bidirectional": True}
        for config in (path, str(tmp_path), self.CONFIG, AutoConfig.from_pretrained(tmp_path)):
            assert gdnjit.flops(config, [[30, 7]], **options) == want

    def test_rows_and_images(self):
        from transformers import Qwen3_5Config

        def total(*arguments, **keywords):
            return gdnjit.flops(Qwen3_5Config(), *arguments, **keywords)["training_total"]

        first, second = total(torch.tensor([300, 7]), images=["64x96"]), total((50,))
        assert first == total([300, 7], [(64, 96)]) > total([300, 7], ["64x96"], freeze="vision")
        assert first > total([300, 7])
        assert total([[300, 7], torch.tensor([50])], [[(64, 96)], []]) == first + second

    def test_bad_input(self, tmp_path):
        for error, name, arguments, keywords in (
            (TypeError, "config", [3, [1]], {}),
            (FileNotFoundError, "config.json", [tmp_path, [1]], {}),
            (ValueError, "model_type", [{}, [1]], {}),
            (TypeError, "seq_lens", [self.CONFIG, 5], {}),
            (TypeError, "seq_lens", [self.CONFIG, [1.5]], {}),
            (ValueError, "seq_lens", [self.CONFIG, [2**64]], {}),
            (ValueError, "-1", [self.CONFIG, [-1]], {}),
            (ValueError, "images", [self.CONFIG, [1], ["big"]], {}),
            (ValueError, "images", [self.CONFIG, [1], (64, 96)], {}),
            (ValueError, "images", [self.CONFIG, [[1], [2]], [[]]], {}),
            (ValueError, "step_time", [self.CONFIG, [1]], {"step_time": 0}),
        ):
            with pytest.raises(error, match=name):
                gdnjit.flops(*arguments, **keywords)


@pytest.mark.parametrize("order", ["gdnjit, triton", "triton, gdnjit"])
def test_the_package_works_beside_tritons_llvm(order, tmp_path):
    (tmp_path / "kernel.py").write_text("""
import triton, triton.language as tl
@triton.jit
def fill(x):
    tl.store(x, 1.0)
source = triton.compiler.ASTSource(fill, {"x": "*fp32"})
ptx = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 80, 32)).asm["ptx"]
""")
    steps = {"gdnjit": "import torch, gdnjit" + CALL, "triton": "import kernel"}
    code = "\n".join(steps[name] for name in order.split(", "))
    code += "\nassert '.entry fill' in kernel.ptx and not torch.cuda.is_initialized()"
    code = f"import sys; sys.path.append({str(tmp_path)!r})\nimport {order}\n{code}"
    python(code, GDN_CACHE_DIR=str(tmp_path / "gdn"), TRITON_CACHE_DIR=str(tmp_path / "triton"))
