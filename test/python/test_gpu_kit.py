"""The GPU kit, packed and unpacked: its rehearsal of the main job, and how it takes faults."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import BUILD, ROOT
from sweeps import sweep

pytestmark = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").exists(), reason="needs the checkout's configured build"
)

# The first head of the delta rule's output is 3% too large on the emulator.
WRONG_RESULT = """
def launch(function, emulator, arguments, results, launch=launch):
    launch(function, emulator, arguments, results)
    results = [result for result in results if result is not None]
    if emulator.startswith("emu") and len(results) == 1 and results[0].dim() == 4:
        results[0][:, :, 0] *= 1.03
"""

# Only what is planted to hang may run into a time-out, however slow the machine is.
FAULTY_STAGES = """
from dataclasses import replace

def shell(name, script, schedule=None, **options):
    return Stage(name, [Command(["sh", "-c", script])], schedule, **{"patience": 100} | options)

Planner.list_stages = lambda self: [
    shell("hangs", "sleep 1000 & echo $! > child; echo walking; wait", "wgmma", patience=0.2),
    shell("after a hang", "test -e last", "wgmma"),
    shell("crashes", "echo falling; kill -SEGV $$"),
    shell("has no tool", "echo Device not supported; exit 9", refusal="not supported"),
    replace(self.make_pytest_stage("tests", "mma", ["test/python/planted.py"], 1, 1), patience=100),
    shell("last", "touch last"),
]
"""
FAULTY_TESTS = """
import os, signal, time, pytest

pytestmark = pytest.mark.gpu

def test_hangs():
    time.sleep(1000)

def test_is_interrupted():
    if not os.path.exists("interrupted"):
        open("interrupted", "w").close()
        os.kill(int(os.environ["KIT_PROCESS"]), signal.SIGTERM)
        time.sleep(1000)
"""


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    subprocess.run([ROOT / "scripts/gpu-kit.sh", "--no-build", "--output", folder], check=True)
    return folder / "gdnjit-gpu-kit.tar.gz"


class Kit:
    def __init__(self, archive, folder, cache):
        (folder / "some where").mkdir()
        subprocess.run(["tar", "xf", archive, "-C", folder / "some where"], check=True)
        self.root, self.out = folder / "some where/gdnjit-gpu-kit", folder / "out"
        cache.mkdir(exist_ok=True)
        (self.root / ".cache").symlink_to(cache)

    def run(self, *options, status, device="emu:sm_90a"):
        """Gives the stages by name."""
        command = ["sh", "-c", 'KIT_PROCESS=$$ exec "$@"', "sh", self.root / "run", *options]
        command += ["--out", self.out.name, *(["--device", device] if device else [])]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
        env = {name: value for name, value in env.items() if not name.startswith("PYTEST_")}
        self.process = subprocess.run(
            command, cwd=self.out.parent, env=env, capture_output=True, text=True
        )
        assert self.process.returncode == status, self.process.stdout + self.process.stderr
        assert len(list(self.out.iterdir())) <= 8
        return {s["name"]: s for s in json.loads((self.out / "report.json").read_text())["stages"]}

    def append(self, file, text):
        with (self.root / file).open("a") as stream:
            stream.write(text)


@pytest.fixture
def kit(archive, tmp_path, session_cache):
    return Kit(archive, tmp_path, session_cache)


def having(stages, status):
    return [name for name, stage in stages.items() if stage["status"] == status]


@sweep(schedule=["mma"])
@pytest.mark.parametrize("schedule", ["mma", "wgmma"])
def test_a_rehearsal_passes_the_main_job_and_finds_a_wrong_result(kit, schedule):
    job = f"main job {schedule}"
    assert having(kit.run(device=None, status=1), "failed") == ["set-up"]
    assert "sees no GPU" in kit.process.stderr

    stages = kit.run("--minutes=60", "--only", job, "tensor maps", status=0)
    assert having(stages, "passed") == ["compile", job, "tensor maps"]
    assert stages[job]["reason"] == "3 passed"
    assert {"ncu", "time FLA"} <= set(having(stages, "skipped"))
    assert "doctor mma" in having(stages, "pending")

    kit.append(".venv/gdnjit/gdnjit/_launch.py", WRONG_RESULT)
    later = kit.run("--minutes=60", "--only", job, "time gdnjit wgmma$", status=1)
    assert later[job] == stages[job]
    assert having(later, "failed") == ["time gdnjit wgmma"]
    summary = (kit.out / "summary.md").read_text()
    assert "Nothing here ran on a GPU" in summary and "wrong: its error is" in summary
    assert (kit.out / "chart.png").stat().st_size > 5000

    assert kit.run(device="emu:sm_80", status=1) == later
    assert "Give another --out" in kit.process.stderr


def test_stages_that_hang_or_crash_are_reported_and_the_others_run(kit):
    kit.append("kit/stages.py", FAULTY_STAGES)
    kit.append("test/python/planted.py", FAULTY_TESTS)
    stages = kit.run("--timeout=5", status=1)
    assert having(stages, "failed") == ["hangs", "crashes"]
    assert having(stages, "pending") == ["after a hang", "tests", "last"]
    assert having(stages, "skipped") == ["compile", "has no tool"]
    assert "hung" in stages["hangs"]["reason"] and "crashed" in stages["crashes"]["reason"]
    child = Path("/proc", (kit.root / "child").read_text().strip(), "cmdline")
    assert not (child.exists() and child.read_text())

    stages = kit.run("--timeout=5", status=1)
    assert having(stages, "passed") == ["after a hang", "last"]
    assert stages["tests"]["reason"] == "1 failed, 1 passed"
    summary = (kit.out / "summary.md").read_text()
    assert all(words in summary for words in ("walking", "falling", "test_hangs"))
