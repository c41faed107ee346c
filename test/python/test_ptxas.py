"""A compile for the emulator stops at the PTX. That PTX is a GPU's, and ptxas takes it.

test/Target/Cuda has ptxas take the forwards on every target, test_cubins.py and test_spills.py
those of wgmma, and test_tile_ops.py and test_roles.py each tile op in each type.
"""

import subprocess

import pytest
from harness import BUILD, EXAMPLES, GPU_TARGETS
from sweeps import sweep
from test_nondet import DET
from test_oldest_nvrtc import NVRTC as OLDEST
from test_spills import EXTRA

MATMUL = EXAMPLES / "tile_matmul.mlir"


def assemble(gdn, program, *options):
    """Gives the PTX that ptxas has made a cubin of."""
    command = [BUILD / "bin/gdn-opt", gdn.write_program(program), "--emit=ptx", "--resource-usage"]
    process = subprocess.run(
        [*command, *options], cwd=gdn.folder, env=gdn.env, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stderr.count(" registers") >= process.stdout.count(".entry") > 0
    return process.stdout


@pytest.mark.parametrize(
    ("program", "target", "schedule", "nvrtc"),
    [
        *((MATMUL, target, "mma", None) for target in GPU_TARGETS),
        *((MATMUL, "sm_90a", "wgmma", nvrtc) for nvrtc in (OLDEST, EXTRA)),
        (EXAMPLES / "qwen35_mixer.mlir", "sm_90a", "wgmma", None),
    ],
    ids=[*GPU_TARGETS, "oldest", "extra", "mixer"],
)
def test_the_emulator_gets_the_ptx_of_the_cubin(gdn, program, target, schedule, nvrtc):
    if nvrtc:
        if not nvrtc.exists():
            pytest.skip("scripts/test.sh has not put this NVRTC into .venv")
        gdn.env["GDN_NVRTC"] = str(nvrtc)
    gdn.env |= {"GDN_CACHE_DIR": "cache", "GDN_DUMP_DIR": "dump"}
    gdn("cache", "warm", program, f"--device=emu:{target}", f"--schedule={schedule}")
    (dumped,) = gdn.folder.glob("dump/*/*.ptx")
    assert dumped.read_text() == assemble(
        gdn, program, f"--target={target}", f"--schedule={schedule}"
    )


def test_the_emulators_entry_has_no_cubin_and_never_reaches_a_gpu(gdn):
    mock = {"LD_LIBRARY_PATH": str(BUILD / "unit/mock"), "GDN_MOCK_GPUS": "80"}
    gdn.env |= mock | {"GDN_CACHE_DIR": str(gdn.folder / "cache")}

    def run(device):
        return gdn.json("run", MATMUL, "--random", "--seq-lens=5", "--device", device)["cache"]

    def list_cubins():
        return sorted(b"\x7fELF" in path.read_bytes() for path in gdn.folder.glob("cache/*"))

    assert ([run("emu:sm_80"), run("emu:sm_80")], list_cubins()) == (["miss", "hit"], [False])
    assert ([run("cuda"), run("cuda")], list_cubins()) == (["miss", "hit"], [False, True])


# test_nondet.py assembles these for sm_80. The backward has the kernels of the segments' stages.
@pytest.mark.parametrize("target", GPU_TARGETS[1:])
@pytest.mark.parametrize("name", ["conv-backward", "rule-backward", "qwen35_decode", "attention"])
@sweep(target=["sm_86", "sm_89", "sm_100"])
@sweep(target=["sm_90a"], name=["rule-backward"])  # As in test_spills.py.
def test_it_takes_the_other_kernels_on_every_target(gdn, name, target):
    assemble(gdn, DET[name], f"--target={target}")
