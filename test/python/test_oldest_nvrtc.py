"""NVRTC 12.0, which scripts/test.sh keeps apart. The other tests use a later one."""

import subprocess
import sys

import conv_gradients
import delta_rule_gradients
import pytest
from harness import BUILD, EXAMPLES, ROOT
from hopper import HOPPER, use_wgmma
from programs import BF16
from sweeps import sweep

PACKAGES = ROOT / ".venv/oldest-nvrtc"
NVRTC = PACKAGES / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
MIXER = EXAMPLES / "qwen35_mixer.mlir"

pytestmark = pytest.mark.skipif(
    not NVRTC.exists(), reason="scripts/test.sh has not put NVRTC 12.0 into .venv/oldest-nvrtc"
)


@pytest.fixture
def oldest(gdn):
    gdn.env["GDN_NVRTC"] = str(NVRTC)
    gdn.assembles = True
    return gdn


@pytest.mark.parametrize(("target", "schedule"), [("sm_80", "mma"), ("sm_90a", "wgmma")])
def test_the_mixer_is_right(oldest, target, schedule):
    oldest("cache", "warm", MIXER, "--target", target, "--schedule", schedule)
    options = ["--device", f"emu:{target}", "--schedule", schedule]
    run = oldest("run", MIXER, "--random", "--seq-lens", 70, "--check", *options)
    assert run.stdout.count(", ok") == 2


@pytest.mark.parametrize("device", ["emu:sm_86", HOPPER])
@sweep(device=["emu:sm_86"])
def test_the_delta_rules_backward_is_right(oldest, device):
    inputs = delta_rule_gradients.backward_inputs(BF16, (70,), heads=(1, 1), sizes=(128, 128))
    delta_rule_gradients.check_backward(use_wgmma(oldest), inputs, device, qk_l2norm=True)


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@sweep(target=["sm_89"])
def test_the_other_operators_compile(oldest, target):
    backward = conv_gradients.backward_ir(conv_gradients.backward_inputs(BF16, (5,)), silu=True)
    programs = [EXAMPLES / "qwen35_decode.mlir", EXAMPLES / "attention.mlir"]
    oldest("cache", "warm", oldest.write_program(backward), *programs, "--target", target)


@pytest.mark.parametrize("target", ["sm_100", "sm_120"])
def test_a_later_target_is_refused(oldest, target):
    process = oldest("cache", "warm", MIXER, "--target", target, status=1)
    assert f"NVRTC 12.0 does not know {target}" in process.stderr and "12.8" in process.stderr


def test_it_gives_way_to_one_that_knows_every_target(gdn):
    gdn.env |= {"GDN_NVRTC": "", "CUDA_HOME": str(gdn.folder)}
    (gdn.folder / "lib64").symlink_to(NVRTC.parent)
    gdn("cache", "warm", EXAMPLES / "tile_rmsnorm.mlir", "--target", "sm_120")


@pytest.mark.skipif(not BUILD.is_dir(), reason="needs the mock driver of the checkout's build")
def test_the_wheels_tools_find_it_on_pythons_path_for_a_driver_of_cuda_12(gdn):
    # A gdnjit/ that holds the tools, in a folder with no NVRTC.
    (gdn.folder / "gdnjit").symlink_to(BUILD)
    (gdn.folder / "tools.py").write_text((ROOT / "python/_gdnjit_tools.py").read_text())
    code = f"import sys, tools; sys.path.append({str(PACKAGES)!r}); tools.gdn()"
    run = ["run", EXAMPLES / "tile_rmsnorm.mlir", "--random", "--seq-lens", "5"]
    mock = {"GDN_MOCK_GPUS": "80", "GDN_MOCK_VERSION": "12000", "GDN_NVRTC": ""}
    env = gdn.env | mock | {"LD_LIBRARY_PATH": str(BUILD / "unit/mock")}
    command = [sys.executable, "-c", code, *run, "--device", "cuda"]
    assert "cuda:0" in subprocess.check_output(command, cwd=gdn.folder, env=env, text=True)
